/* A free and a malloc of 64 bytes, with 1,000 live blocks; it knows nothing of mpool. */
#include "measure.h"

#define LIVE 1000

static void *volatile live[LIVE];

static void churn(void *unused, size_t steps)
{
    (void)unused;
    for (size_t i = 0; i < steps; i++) {
        free(live[i * 7 % LIVE]);
        live[i * 7 % LIVE] = malloc(64);
    }
}

int main(void)
{
    printf("ns %.2f\n", median_ns(churn, NULL, 1000000));
    return 0;
}

#include "util/callout.h"

#include "util/compiler.h"
#include "util/os.h"

#define PATIENCE_MS 250

static MPOOL_THREAD_LOCAL mpool_callout_t *innermost;

void mpool_callout_begin(mpool_callout_t *callout, const atomic_uint *counter, unsigned carried)
{
    *callout = (mpool_callout_t){.counter = counter, .carried = carried, .outer = innermost};
    innermost = callout;
}

void mpool_callout_end(const mpool_callout_t *callout)
{
    innermost = callout->outer;
}

unsigned mpool_callout_share(const atomic_uint *counter)
{
    unsigned own = 0;
    for (const mpool_callout_t *callout = innermost; callout; callout = callout->outer)
        own += callout->counter == counter ? callout->carried : 0;
    return own;
}

bool mpool_others_in_transit(const atomic_uint *in_transit)
{
    return *in_transit > mpool_callout_share(in_transit);
}

void mpool_await_others(const atomic_uint *in_transit)
{
    if (!innermost) {
        mpool_await_all(in_transit);
        return;
    }
    uint64_t start = mpool_os_milliseconds() - innermost->waited_ms;
    for (unsigned rounds = 0;
         mpool_others_in_transit(in_transit) && innermost->waited_ms < PATIENCE_MS;) {
        mpool_os_back_off(&rounds);
        innermost->waited_ms = mpool_os_milliseconds() - start;
    }
}

void mpool_await_all(const atomic_uint *in_transit)
{
    for (unsigned rounds = 0; *in_transit;)
        mpool_os_back_off(&rounds);
}

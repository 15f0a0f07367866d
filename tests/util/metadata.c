/* mpool's own memory for records, and the hash table that lives in it. */
#include "util/metadata.h"
#include "../support/harness.h"
#include "util/hash.h"

TEST(records_are_zeroed_aligned_and_apart)
{
    static struct {
        unsigned char *bytes;
        size_t size;
    } records[3000];
    uint64_t random = 1;
    for (int step = 0; step < 60000; step++) {
        int index = (int)(next_random(&random) % COUNT_OF(records));
        for (size_t i = 0; i < records[index].size; i++)
            EQUAL(records[index].bytes[i], index % 255 + 1);
        mpool_metadata_free(records[index].bytes);
        size_t size = records[index].size = random_size(&random, step % 50 ? 10 : 17);
        unsigned char *bytes = records[index].bytes = mpool_metadata_alloc(size);
        REQUIRE(bytes && (uintptr_t)bytes % MPOOL_CACHE_LINE == 0);
        REQUIRE(bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
        memset(bytes, index % 255 + 1, size);
    }
}

TEST(a_table_finds_each_of_equal_keys_as_it_grows)
{
    static mpool_hash_link_t links[3000];
    mpool_hash_t table = {0};
    for (int i = 0; i < COUNT_OF(links); i++)
        REQUIRE(mpool_hash_add(&table, &links[i], (uint64_t)i / 3 * 4096));
    for (int i = 0; i < COUNT_OF(links); i += 3)
        mpool_hash_remove(&table, &links[i]);
    for (int i = 0; i < COUNT_OF(links); i += 3) {
        long sum = 0;
        for (mpool_hash_link_t *at = NULL;
             (at = mpool_hash_find(&table, (uint64_t)i / 3 * 4096, at));)
            sum += at - links;
        EQUAL(sum, 2 * i + 3);
    }
    mpool_hash_clear(&table);
}

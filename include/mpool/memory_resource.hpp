/* A std::pmr::memory_resource over a pool, for C++17. It is all in this header. */
#ifndef MPOOL_MEMORY_RESOURCE_HPP
#define MPOOL_MEMORY_RESOURCE_HPP

#include <memory_resource>
#include <mpool/mpool.h>
#include <new>

/* Not `namespace mpool`, which would clash with the C header's `struct mpool`. */

/** It doesn't own the pool, whose memory the CPU must be able to touch for a container. */
class mpool_memory_resource final : public std::pmr::memory_resource
{
  public:
    /** A null pool is the default pool. */
    explicit mpool_memory_resource(mpool_t *pool = nullptr) noexcept : pool_(pool)
    {
    }

    mpool_t *pool() const noexcept
    {
        return pool_;
    }

  private:
    /** Throws std::bad_alloc; mpool_last_error() says why. */
    void *do_allocate(std::size_t bytes, std::size_t alignment) override
    {
        void *block = mpool_alloc(pool_, bytes ? bytes : 1, alignment, 0);
        if (!block)
            throw std::bad_alloc();
        return block;
    }

    void do_deallocate(void *block, std::size_t, std::size_t) override
    {
        mpool_free(pool_, block);
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override
    {
        const auto *same = dynamic_cast<const mpool_memory_resource *>(&other);
        return same && same->pool_ == pool_;
    }

    mpool_t *pool_;
};

#endif

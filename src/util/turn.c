#include "util/turn.h"

static mpool_list_t turns = MPOOL_LIST_INIT(turns); /* under MPOOL_LOCK_TURNS */

static void forget_turns(mpool_mutex_t *unused)
{
    (void)unused;
    mpool_list_init(&turns);
}

static bool join(mpool_turn_t *turn, bool regardless)
{
    bool others = false;
    bool own = false;
    mpool_lock(MPOOL_LOCK_TURNS);
    MPOOL_LIST_EACH (at, &turns) {
        const mpool_turn_t *running = MPOOL_CONTAINER_OF(at, mpool_turn_t, link);
        others |= running->subject == turn->subject;
        own |= running->subject == turn->subject && pthread_equal(running->thread, turn->thread);
    }
    bool joins = regardless || own || !others;
    if (joins)
        mpool_list_append(&turns, &turn->link);
    mpool_unlock(MPOOL_LOCK_TURNS);
    return joins;
}

static bool join_if_free(const void *turn)
{
    return join((mpool_turn_t *)turn, false);
}

void mpool_turn_begin(mpool_turn_t *turn, uint64_t subject)
{
    MPOOL_ASSERT_UNLOCKED();
    mpool_after_fork(MPOOL_LOCK_TURNS, forget_turns);
    *turn = (mpool_turn_t){.subject = subject, .thread = pthread_self()};
    if (!mpool_wait(join_if_free, turn, MPOOL_PATIENCE))
        join(turn, true);
}

void mpool_turn_end(mpool_turn_t *turn)
{
    mpool_lock(MPOOL_LOCK_TURNS);
    mpool_list_remove(&turn->link);
    mpool_unlock(MPOOL_LOCK_TURNS);
    mpool_signal();
}

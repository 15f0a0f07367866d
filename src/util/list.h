/* A circular, intrusive, doubly linked list. */
#ifndef MPOOL_UTIL_LIST_H
#define MPOOL_UTIL_LIST_H

#include "util/compiler.h"

typedef struct mpool_list {
    struct mpool_list *prev, *next;
} mpool_list_t;

#define MPOOL_LIST_INIT(head)                                                                      \
    {                                                                                              \
        &(head), &(head)                                                                           \
    }

/* The body may unlink `at`. */
#define MPOOL_LIST_EACH(at, head)                                                                  \
    for (mpool_list_t * (at) = (head)->next, *at##_next = (at)->next; (at) != (head);              \
         (at) = at##_next, at##_next = (at)->next)

static inline void mpool_list_init(mpool_list_t *head)
{
    head->prev = head->next = head;
}

static inline bool mpool_list_is_empty(const mpool_list_t *head)
{
    return head->next == head;
}

static inline void mpool_list_append(mpool_list_t *head, mpool_list_t *link)
{
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}

static inline void mpool_list_remove(mpool_list_t *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
}

#endif

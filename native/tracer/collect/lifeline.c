#include "tracer/collect/lifeline.h"

#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(TRACER_HAS_GONE == FUTEX_OWNER_DIED, "the kernel writes it");

static struct robust_list *link_of(struct arena *arena) {
    return (struct robust_list *)arena - 1;
}

static void register_with_kernel(struct robust_list_head *head) {
    head->list.next = &head->list;
    head->futex_offset = sizeof(struct robust_list) + offsetof(struct arena, lifeline);
    syscall(SYS_set_robust_list, head, sizeof *head);
}

void tie_lifeline(struct lifelines *lifelines, struct arena *arena) {
    struct robust_list *start = &lifelines->head.list;
    if (start->next == NULL) {
        register_with_kernel(&lifelines->head);
    }
    link_of(arena)->next = start->next;
    STORE(start->next, link_of(arena));
    STORE(arena->lifeline, getpid());
}

void cut_lifeline(struct lifelines *lifelines, struct arena *arena) {
    STORE(arena->lifeline, TRACER_HAS_GONE);
    struct robust_list *before = &lifelines->head.list;
    while (before->next != link_of(arena)) {
        before = before->next;
    }
    STORE(before->next, link_of(arena)->next);
}

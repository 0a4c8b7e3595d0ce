/* Have a stopped process map the hook's code, an arena and the hook's stacks, and unmap them again. */
#ifndef PATCH_SET_UP_H
#define PATCH_SET_UP_H

#include "tracer/collect/region.h"
#include "tracer/patch/plans.h"
#include "tracer/patch/survey.h"
#include "tracer/target/inject.h"

struct set_up {
    int error; /* if it is not 0, what follows the next is empty */
    bool is_code_forbidden;
    word code;
    word arena;
    struct hook_stacks stacks;
    struct region *region; /* the caller's, to release */
};

/* `threads` is how many the process has already. */
struct set_up map_hook(const struct context *context, struct injection *injection, const struct plan *plan,
                       size_t threads);

/* No thread may be able to come to it again. False if any of it stays. */
bool unmap_hook(struct injection *injection, const struct leftover *leftover);

#endif

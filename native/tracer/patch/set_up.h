/* Have a stopped process map the hook's code and a new arena, in the place of an earlier trace's where it can. */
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
    struct region *region; /* the caller's, to release */
};

/* `reusable` may be NULL. */
struct set_up map_hook(const struct context *context, struct injection *injection, const struct plan *plan,
                       const struct leftover *reusable);

#endif

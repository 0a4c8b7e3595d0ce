#include "tracer/features.h"

#include "tracer/callers/feature.h"
#include "tracer/callers/holding.h"
#include "tracer/counting/feature.h"
#include "tracer/hooking/feature.h"
#include "tracer/timeline/hidden_vdso.h"
#include "tracer/timeline/syscalls.h"
#include "tracer/timeline/vsyscalls.h"
#include "tracer/unseen/cgroups.h"
#include "tracer/unseen/children.h"
#include "tracer/uring/feature.h"
#include "tracer/warp/feature.h"

/* Handlers are called in this order. Whatever records an event comes before the counting, which closes a task's
 * accounts, and that before the hooking, which gives up the memory that holds them. */
static const struct feature *const all_features[] = {
    &holding_feature, &hidden_vdso_feature, &syscalls_feature, &vsyscalls_feature, &uring_feature, &counting_feature,
    &hooking_feature, &callers_feature,     &cgroups_feature,  &children_feature,  &warp_feature,
};

_Static_assert(LENGTH_OF(all_features) <= MOST_FEATURES, "a session has room for them all");

struct features choose_features(const struct settings *settings) {
    struct features chosen = {0};
    size_t count = 0;
    for (size_t i = 0; i < LENGTH_OF(all_features); i++) {
        if (all_features[i]->is_wanted == NULL || all_features[i]->is_wanted(settings)) {
            chosen.list[count] = all_features[i];
            count++;
        }
    }
    return chosen;
}

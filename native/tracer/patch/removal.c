#include "tracer/patch/removal.h"

#include <stdlib.h>

#include "tracer/patch/patches.h"
#include "tracer/patch/set_up.h"
#include "tracer/target/remote.h"

struct removal {
    struct patcher *patcher;
    struct tracee *tracee;
    const struct installed_hook *hook;
    struct survey survey;
    bool keeps_earlier_hooks;
};

static bool unmap_hooks(const struct removal *removal, struct injection *injection) {
    bool is_unmapped = true;
    for (u32 i = 0; i < removal->survey.leftover_count; i++) {
        const struct leftover *leftover = &removal->survey.leftovers[i];
        if (leftover->code == removal->hook->placement.code || !removal->keeps_earlier_hooks) {
            is_unmapped &= unmap_hook(injection, leftover);
        }
    }
    return is_unmapped;
}

/* The process may have installed a seccomp filter since the set-up. */
static bool give_mappings_back(const struct removal *removal) {
    struct guard *guard = &removal->patcher->guard;
    struct registers registers;
    if (!read_registers(removal->tracee->tid, &registers)) {
        return false;
    }
    struct clearance clearance = clear_way(guard, removal->tracee, registers.abi, RISK_NEVER);
    if (clearance.problem != PROBLEM_NONE) {
        return false;
    }
    struct injection injection;
    bool has_begun = begin_injection(&injection, removal->tracee, removal->survey.vdso + removal->survey.vdso_size);
    bool is_unmapped = has_begun && unmap_hooks(removal, &injection);
    /* In this order: the injection's end can restart a syscall of the program's, which its filter must see. */
    end_clearance(guard, removal->tracee, clearance);
    if (has_begun) {
        end_injection(&injection);
    }
    return is_unmapped;
}

/* The thunks are the same for both, but for the hook's address. */
static bool hand_thunks_to_earlier_hook(const struct removal *removal, struct live_vdso vdso) {
    for (u32 i = 0; i < removal->survey.leftover_count; i++) {
        if (removal->survey.leftovers[i].code == removal->hook->earlier_code) {
            return write_thunks(removal->survey.leftovers[i].copy, vdso);
        }
    }
    return false;
}

/* After the patches. */
static enum problem remove_the_rest(struct removal *removal, const u8 *code, struct thread_list threads) {
    int tid = removal->tracee->tid;
    struct live_vdso vdso = {.tid = tid, .start = removal->survey.vdso};
    removal->keeps_earlier_hooks =
        removal->hook->earlier_code != 0 && use_of_earlier_hooks(tid, &removal->survey, threads) != USE_NONE;
    if (removal->keeps_earlier_hooks) {
        if (hand_thunks_to_earlier_hook(removal, vdso)) {
            give_mappings_back(removal);
        }
        return PROBLEM_HOOK_STAYS;
    }
    if (!remove_thunks(code, vdso)) {
        return PROBLEM_NOT_RESTORED;
    }
    if (threads.count == 0 || !give_mappings_back(removal)) {
        return PROBLEM_MAPPINGS_STAY;
    }
    return PROBLEM_NONE;
}

enum problem remove_hook(struct patcher *patcher, struct tracee *tracee, struct installed_hook *hook,
                         struct thread_list threads) {
    struct placement *placement = &hook->placement;
    /* Without a vDSO there is nothing to restore, and no place for an injection's stub either. */
    if (!follow_vdso(tracee->tid, placement)) {
        if (is_readable(tracee->tid, placement->code)) {
            return PROBLEM_MAPPINGS_STAY;
        }
        return PROBLEM_NOT_RESTORED;
    }
    u8 *code = relocate_code(placement->plan, placement->code);
    enum problem problem = PROBLEM_HOOK_STAYS;
    if (!remove_patches(code, (struct live_vdso){.tid = tracee->tid, .start = placement->vdso})) {
        problem = PROBLEM_NOT_RESTORED;
    } else if (!hook->must_keep_thunks) {
        struct removal removal = {.patcher = patcher, .tracee = tracee, .hook = hook};
        if (take_survey(tracee->tid, &removal.survey) == PROBLEM_NONE) {
            problem = remove_the_rest(&removal, code, threads);
        }
        forget_survey(&removal.survey);
    }
    free(code);
    return problem;
}

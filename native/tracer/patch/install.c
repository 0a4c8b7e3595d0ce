#include "tracer/patch/install.h"

#include <errno.h>
#include <stdlib.h>

#include "tracer/patch/move_out.h"
#include "tracer/patch/set_up.h"
#include "tracer/target/remote.h"

struct patcher new_patcher(struct context *context, long ptrace_options) {
    return (struct patcher){
        .context = context,
        .plans = {.link = &context->link},
        .guard = new_guard(context, ptrace_options),
    };
}

void plan_ahead(struct patcher *patcher, int tid) {
    struct survey survey;
    if (take_survey(tid, &survey) == PROBLEM_NONE) {
        plan_for(&patcher->plans, survey.image, survey.vdso_size);
    }
    forget_survey(&survey);
}

static struct installed_hook refused(struct trouble trouble) {
    return (struct installed_hook){.trouble = trouble};
}

static struct hook_settings settings_for_hook(const struct settings *settings, const struct set_up *set_up, u32 slot) {
    struct hook_settings result = {
        .arena = set_up->arena,
        .space = slot,
        .mode = settings->mode,
        .watched = settings->watched,
        .slot_mask = set_up->region->slot_room - 1,
    };
    if (has_fsgsbase()) {
        result.mode |= MODE_FSGSBASE;
    }
    if (has_bit(settings->watched, FUNCTION_CLOCK_GETTIME) && !(settings->mode & MODES_THAT_WRAP)) {
        result.quick_clocks = COMMON_CLOCKS;
    }
    return result;
}

static u32 covered_functions(const struct plan *plan) {
    const struct hook_layout *layout = &((const struct config *)plan->code)->layout;
    u32 hooked = 0;
    for (u32 function = 0; function < FUNCTION_COUNT; function++) {
        if (layout->real[function] != 0) {
            hooked |= 1U << function;
        }
    }
    return hooked & ~layout->blind;
}

static bool apply_patches(int tid, const struct plan *plan, const struct placement *placement) {
    u8 *code = relocate_code(plan, placement->vdso, placement->code);
    const struct hook_layout *layout = &((const struct config *)code)->layout;
    const struct patch *patches = (const struct patch *)(code + layout->patches);
    bool is_applied = true;
    for (u32 i = 0; is_applied && i < layout->patch_count; i++) {
        is_applied = poke(tid, placement->vdso + patches[i].offset, patches[i].after, patches[i].size);
    }
    free(code);
    return is_applied;
}

/* The patches come last: from then on the hook can run. */
static struct installed_hook switch_on(const struct patcher *patcher, const struct install_request *request,
                                       const struct survey *survey, const struct plan *plan, struct set_up set_up) {
    int tid = request->tracee->tid;
    struct installed_hook hook = {
        .placement = {.vdso = survey->vdso, .vdso_size = survey->vdso_size, .code = set_up.code},
        .region = set_up.region,
        .slot = assign_counter_slot(set_up.region, 0, request->tracee->pid, 0),
        .covered = covered_functions(plan),
    };
    struct hook_settings settings = settings_for_hook(&patcher->context->settings, &set_up, hook.slot);
    if (poke(tid, set_up.code + offsetof(struct config, settings), &settings, sizeof settings)) {
        for (size_t i = 0; i < request->tid_count; i++) {
            move_out_of_patches(request->tids[i], plan, &hook.placement, &survey->maps);
        }
        if (apply_patches(tid, plan, &hook.placement)) {
            return hook;
        }
    }
    int error = errno;
    restore_vdso(tid, &hook.placement);
    release_region(set_up.region);
    return refused((struct trouble){.problem = PROBLEM_SET_UP_FAILED, .error = error});
}

static void undo_killed_traces(int tid, const struct survey *survey) {
    for (u32 i = 0; i < survey->leftover_count; i++) {
        struct placement old = {
            .vdso = survey->vdso, .vdso_size = survey->vdso_size, .code = survey->leftovers[i].code};
        restore_vdso(tid, &old);
    }
}

static struct installed_hook hook_surveyed(struct patcher *patcher, const struct install_request *request,
                                           const struct survey *survey) {
    struct tracee *tracee = request->tracee;
    undo_killed_traces(tracee->tid, survey);
    const struct plan *plan = plan_for(&patcher->plans, survey->image, survey->vdso_size);
    struct registers registers;
    read_registers(tracee->tid, &registers);
    if (!plan->can_hook || !registers.is_understood) {
        return refused((struct trouble){.problem = PROBLEM_NO_PLAN, .plan = plan->number});
    }
    struct clearance clearance = clear_way(&patcher->guard, tracee, registers.abi);
    if (clearance.problem != PROBLEM_NONE) {
        return refused((struct trouble){.problem = clearance.problem});
    }
    struct injection injection;
    if (!begin_injection(&injection, tracee, survey->vdso + survey->vdso_size)) {
        end_clearance(&patcher->guard, tracee, clearance);
        return refused((struct trouble){.problem = PROBLEM_SET_UP_FAILED, .error = errno});
    }
    struct set_up set_up = map_hook(patcher->context, &injection, survey, plan);
    /* In this order: the injection's end can restart a syscall of the program's, which its filter must see. */
    end_clearance(&patcher->guard, tracee, clearance);
    end_injection(&injection);
    if (set_up.error != 0) {
        return refused((struct trouble){.problem = PROBLEM_SET_UP_FAILED, .error = set_up.error});
    }
    struct installed_hook hook = switch_on(patcher, request, survey, plan, set_up);
    if (hook.trouble.problem == PROBLEM_NONE && patcher->last_told != plan) {
        struct hooked_message message = {.plan = plan->number};
        link_tell(&patcher->context->link, MESSAGE_HOOKED, &message, sizeof message);
        patcher->last_told = plan;
    }
    return hook;
}

struct installed_hook install_hook(struct patcher *patcher, const struct install_request *request) {
    struct survey survey;
    struct installed_hook hook = refused((struct trouble){.problem = take_survey(request->tracee->tid, &survey)});
    if (hook.trouble.problem == PROBLEM_NONE) {
        hook = hook_surveyed(patcher, request, &survey);
    }
    forget_survey(&survey);
    return hook;
}

bool renumber_space(int tid, const struct placement *placement, u32 slot) {
    return poke(tid, placement->code + offsetof(struct config, settings.space), &slot, sizeof slot);
}

#include "tracer/patch/install.h"

#include <errno.h>
#include <stdlib.h>

#include "tracer/patch/patches.h"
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
        .nonce = new_nonce(),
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
    const struct hook_layout *layout = &config_of(plan->code)->layout;
    u32 hooked = 0;
    for (u32 function = 0; function < FUNCTION_COUNT; function++) {
        if (layout->real[function] != 0) {
            hooked |= 1U << function;
        }
    }
    return hooked & ~layout->blind;
}

/* All that is known of an address space when it is about to be hooked. */
struct site {
    struct tracee *tracee;
    int pid;
    const struct survey *survey;
    const struct plan *plan;
    const struct occupants *occupants;
};

/* The thunks come before the detours that lead into them, and the patches last: from then on the hook can run. */
static bool write_changes(const struct site *site, struct installed_hook *hook) {
    struct live_vdso vdso = {.tid = site->tracee->tid, .start = site->survey->vdso};
    u8 *code = relocate_code(site->plan, hook->placement.code);
    bool is_written = write_hook_settings(vdso.tid, &hook->placement) && write_thunks(code, vdso);
    if (is_written) {
        hook->must_keep_thunks = !take_detours(site->occupants, vdso.start, &hook->detours);
        is_written = write_patches(code, vdso);
    }
    int error = errno;
    if (!is_written) {
        remove_patches(code, vdso);
    }
    free(code);
    errno = error;
    return is_written;
}

static struct installed_hook switch_on(const struct patcher *patcher, const struct site *site, struct set_up set_up) {
    struct installed_hook hook = {
        .region = set_up.region,
        .slot = assign_counter_slot(set_up.region, 0, site->pid, 0),
        .covered = covered_functions(site->plan),
        .follows_killed_trace = is_anyone_inside(site->occupants),
    };
    hook.placement = (struct placement){
        .plan = site->plan,
        .vdso = site->survey->vdso,
        .vdso_size = site->survey->vdso_size,
        .code = set_up.code,
        .settings = settings_for_hook(&patcher->context->settings, &set_up, hook.slot),
    };
    if (write_changes(site, &hook)) {
        return hook;
    }
    struct trouble trouble = {.problem = PROBLEM_SET_UP_FAILED, .error = errno};
    release_region(set_up.region);
    return refused(trouble);
}

static bool has_same_code(const struct leftover *leftover, const struct plan *plan) {
    return config_of(leftover->copy)->layout.identity == config_of(plan->code)->layout.identity;
}

/* Nothing of an earlier trace must reach this one, so its mappings serve again only if nobody is in them. */
static const struct leftover *find_reusable(const struct context *context, const struct site *site) {
    for (u32 i = 0; i < site->survey->leftover_count; i++) {
        const struct leftover *leftover = &site->survey->leftovers[i];
        if (!site->occupants->is_in_leftover[i] && has_same_code(leftover, site->plan) &&
            leftover->arena_size >= region_size(context)) {
            return leftover;
        }
    }
    return NULL;
}

/* Thunks that a thread is in can only be replaced by their like. Returns false if others are in the way. */
static bool undo_killed_traces(const struct site *site) {
    struct live_vdso vdso = {.tid = site->tracee->tid, .start = site->survey->vdso};
    bool is_occupied = is_anyone_inside(site->occupants);
    bool is_clear = true;
    for (u32 i = 0; i < site->survey->leftover_count; i++) {
        remove_patches(site->survey->leftovers[i].copy, vdso);
    }
    for (u32 i = 0; i < site->survey->leftover_count; i++) {
        const struct leftover *leftover = &site->survey->leftovers[i];
        if (!is_occupied) {
            remove_thunks(leftover->copy, vdso);
        } else if (leftover->is_current && !has_same_code(leftover, site->plan)) {
            is_clear = false;
        }
    }
    return is_clear;
}

static struct installed_hook set_up_and_switch_on(struct patcher *patcher, const struct site *site, enum abi abi) {
    struct clearance clearance = clear_way(&patcher->guard, site->tracee, abi, RISK_IF_FORCED);
    if (clearance.problem != PROBLEM_NONE) {
        return refused((struct trouble){.problem = clearance.problem});
    }
    struct injection injection;
    if (!begin_injection(&injection, site->tracee, site->survey->vdso + site->survey->vdso_size)) {
        struct trouble trouble = {.problem = PROBLEM_SET_UP_FAILED, .error = errno};
        end_clearance(&patcher->guard, site->tracee, clearance);
        return refused(trouble);
    }
    struct set_up set_up = map_hook(patcher->context, &injection, site->plan, find_reusable(patcher->context, site));
    /* In this order: the injection's end can restart a syscall of the program's, which its filter must see. */
    end_clearance(&patcher->guard, site->tracee, clearance);
    end_injection(&injection);
    if (set_up.is_code_forbidden) {
        return refused((struct trouble){.problem = PROBLEM_NO_EXECUTABLE_MEMORY});
    }
    if (set_up.region == NULL) {
        return refused((struct trouble){.problem = PROBLEM_SET_UP_FAILED, .error = set_up.error});
    }
    return switch_on(patcher, site, set_up);
}

static void tell_plan_once(struct patcher *patcher, const struct plan *plan) {
    if (patcher->last_told != plan) {
        struct hooked_message message = {.plan = plan->number};
        link_tell(&patcher->context->link, MESSAGE_HOOKED, &message, sizeof message);
        patcher->last_told = plan;
    }
}

static struct installed_hook hook_surveyed(struct patcher *patcher, const struct install_request *request,
                                           const struct survey *survey) {
    const struct plan *plan = plan_for(&patcher->plans, survey->image, survey->vdso_size);
    struct registers registers;
    read_registers(request->tracee->tid, &registers);
    if (!plan->can_hook || !registers.is_understood) {
        return refused((struct trouble){.problem = PROBLEM_NO_PLAN, .plan = plan->number});
    }
    struct occupants occupants = find_occupants(request->threads, survey, plan);
    struct site site = {
        .tracee = request->tracee, .pid = request->pid, .survey = survey, .plan = plan, .occupants = &occupants};
    /* What still looks like a short stack after many tries is a thread asleep in a syscall, or a dead signal frame. */
    bool needs_more_stack = occupants.has_short_stack && has_mode(patcher->context, MODES_THAT_WRAP);
    bool should_wait = request->can_try_again && (needs_more_stack || has_handler_over_patch(&occupants));
    struct installed_hook hook = {.trouble.problem = PROBLEM_UNSTOPPABLE, .should_try_again = true};
    if (undo_killed_traces(&site) && !should_wait) {
        hook = set_up_and_switch_on(patcher, &site, registers.abi);
    }
    if (hook.region != NULL) {
        tell_plan_once(patcher, plan);
    }
    forget_occupants(&occupants);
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

/* The child has copies of the frames of its parent's other threads, which a new nonce makes void. */
bool renumber_space(int tid, struct installed_hook *hook) {
    hook->placement.settings.space = hook->slot;
    hook->placement.settings.nonce = new_nonce();
    return write_hook_settings(tid, &hook->placement);
}

static bool is_earlier_hook_in_use(int tid, const struct installed_hook *hook, struct thread_list threads) {
    struct survey survey;
    bool is_in_use = true;
    if (take_survey(tid, &survey) == PROBLEM_NONE) {
        struct occupants occupants = find_occupants(threads, &survey, hook->placement.plan);
        is_in_use = is_anyone_inside(&occupants);
        forget_occupants(&occupants);
    }
    forget_survey(&survey);
    return is_in_use;
}

static bool are_thunks_needed(int tid, const struct installed_hook *hook, struct thread_list threads) {
    return hook->must_keep_thunks || (hook->follows_killed_trace && is_earlier_hook_in_use(tid, hook, threads));
}

bool remove_hook(int tid, struct installed_hook *hook, struct thread_list threads) {
    struct placement *placement = &hook->placement;
    if (!follow_vdso(tid, placement)) {
        return is_readable(tid, placement->code); /* then the vDSO has truly gone */
    }
    struct live_vdso vdso = {.tid = tid, .start = placement->vdso};
    u8 *code = relocate_code(placement->plan, placement->code);
    bool is_restored = remove_patches(code, vdso);
    if (is_restored) {
        undo_detours(tid, vdso.start, &hook->detours);
    }
    if (is_restored && !are_thunks_needed(tid, hook, threads)) {
        is_restored = remove_thunks(code, vdso);
        remove_abandoned_stub(tid, vdso.start + placement->vdso_size);
        placement->settings.nonce = 0;
        write_hook_settings(tid, placement);
    }
    free(code);
    return is_restored;
}

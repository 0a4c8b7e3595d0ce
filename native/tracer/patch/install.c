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
        .copies = set_up->region->remote_copies,
        .copies_size = set_up->region->copies_size,
        .stacks = set_up->stacks,
        .space = slot,
        .mode = set_up->region->mode,
        .watched = settings->watched,
        .slot_mask = set_up->region->slot_room - 1,
        .warped_clocks = settings->warp.clocks,
        .has_seed = settings->warp.has_seed,
        .nonce = new_nonce(),
    };
    if (has_fsgsbase()) {
        result.mode |= MODE_FSGSBASE;
    }
    bool may_count_quickly = !(settings->mode & MODES_THAT_WRAP) || settings->mode == MODE_CALLER;
    if (has_bit(settings->watched, FUNCTION_CLOCK_GETTIME) && may_count_quickly) {
        result.quick_clocks = COMMON_CLOCKS;
    }
    u32 named = 0;
    for (u32 i = 0; i < settings->filter.clock_count; i++) {
        if (settings->filter.clocks[i] < 0) {
            result.named_clocks[named] = settings->filter.clocks[i];
            named++;
        }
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
    struct thread_list threads;
    const struct survey *survey;
    const struct plan *plan;
    const struct leftover *in_use; /* the current one, if earlier hooks have to stay; else NULL */
};

/* The patches come last: from then on the hook can run. */
static bool write_changes(const struct site *site, const struct installed_hook *hook) {
    struct live_vdso vdso = {.tid = site->tracee->tid, .start = site->survey->vdso};
    u8 *code = relocate_code(site->plan, hook->placement.code);
    bool is_written =
        write_hook_settings(vdso.tid, &hook->placement) && write_thunks(code, vdso) && write_patches(code, vdso);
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
    };
    if (site->in_use != NULL) {
        hook.earlier_code = site->in_use->code;
    }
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
    for (u32 i = 0; site->in_use == NULL && i < site->survey->leftover_count; i++) {
        unmap_hook(&injection, &site->survey->leftovers[i]);
    }
    struct set_up set_up = map_hook(patcher->context, &injection, site->plan, site->threads.count);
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

/* A call that is under way has no mark, so the hook's search for one at its fallback would run off such a stack. */
static bool is_in_call_on_short_stack(const struct site *site) {
    for (size_t i = 0; i < site->threads.count; i++) {
        struct registers registers;
        if (read_registers(site->threads.tids[i], &registers) &&
            program_counter(&registers) - site->survey->vdso < site->survey->vdso_size &&
            !is_readable(site->threads.tids[i], stack_pointer(&registers) + FURTHEST_MARK)) {
            return true;
        }
    }
    return false;
}

static bool has_same_code(const struct leftover *leftover, const struct plan *plan) {
    return config_of(leftover->copy)->layout.identity == config_of(plan->code)->layout.identity;
}

/* A thread that is stopped in an old stub can make our syscalls from it, but nothing else may come back to it. */
static bool is_stub_in_the_way(const struct site *site, bool can_try_again) {
    int tid = site->tracee->tid;
    enum use use = use_of_abandoned_stub(tid, site->survey, site->threads);
    if (use == USE_NONE) {
        remove_abandoned_stub(tid, site->survey->vdso + site->survey->vdso_size);
        return false;
    }
    return can_try_again || use_of_abandoned_stub(tid, site->survey, (struct thread_list){&tid, 1}) != USE_BY_CALL;
}

/* Remove as much of killed tracers' hooks as no thread needs. Returns why ours cannot be put in just now, if so. */
static enum problem undo_killed_traces(struct site *site, bool can_try_again) {
    const struct survey *survey = site->survey;
    struct live_vdso vdso = {.tid = site->tracee->tid, .start = survey->vdso};
    for (u32 i = 0; i < survey->leftover_count; i++) {
        remove_patches(survey->leftovers[i].copy, vdso);
    }
    enum use use = use_of_earlier_hooks(vdso.tid, survey, site->threads);
    const struct leftover *current = current_leftover(survey);
    if (use != USE_NONE) {
        site->in_use = current;
    } else if (current != NULL) {
        remove_thunks(current->copy, vdso);
    }
    /* Thunks that are in use can only be replaced by their like. */
    bool are_thunks_in_the_way = site->in_use != NULL && !has_same_code(site->in_use, site->plan);
    if (are_thunks_in_the_way || (use == USE_BY_CALL && can_try_again) || is_stub_in_the_way(site, can_try_again)) {
        return PROBLEM_OLD_CODE_IN_USE;
    }
    return PROBLEM_NONE;
}

static struct installed_hook hook_surveyed(struct patcher *patcher, const struct install_request *request,
                                           const struct survey *survey) {
    const struct plan *plan = plan_for(&patcher->plans, survey->image, survey->vdso_size);
    struct registers registers;
    read_registers(request->tracee->tid, &registers);
    if (!plan->can_hook || !registers.is_understood) {
        return refused((struct trouble){.problem = PROBLEM_NO_PLAN, .plan = plan->number});
    }
    struct site site = {
        .tracee = request->tracee, .pid = request->pid, .threads = request->threads, .survey = survey, .plan = plan};
    enum problem problem = undo_killed_traces(&site, request->can_try_again);
    /* What still looks like a short stack after many tries is a thread that is asleep in a syscall. */
    if (request->can_try_again && has_mode(patcher->context, MODES_THAT_WRAP) && is_in_call_on_short_stack(&site)) {
        problem = PROBLEM_UNSTOPPABLE;
    }
    if (problem != PROBLEM_NONE) {
        return (struct installed_hook){.trouble.problem = problem, .should_try_again = true};
    }
    struct installed_hook hook = set_up_and_switch_on(patcher, &site, registers.abi);
    if (hook.region != NULL) {
        tell_plan_once(patcher, plan);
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

/* The child has copies of the marks and claims of its parent's other threads, which a new nonce makes void. */
bool renumber_space(int tid, struct installed_hook *hook) {
    hook->placement.settings.space = hook->slot;
    hook->placement.settings.nonce = new_nonce();
    return write_hook_settings(tid, &hook->placement);
}

#include "tracer/callers/priming.h"

#include <elf.h>

#include "common/proc.h"
#include "tracer/collect/interpreters.h"
#include "tracer/target/maps.h"

/* The process stands still meanwhile. Any further thread loses the callers of its first few calls. */
enum { MOST_THREADS_PRIMED = 256 };

/* How far below its top a stack is taken to be the thread's own, if its mapping reaches so far. */
enum { PRIMED_STACK_PAGES = 256 };

static struct order *last_description(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct order)};
    return state_of_feature(session->states, &key);
}

bool take_description(struct session *session, struct order order) {
    if (order.kind != ORDER_KIND_DESCRIBE) {
        return false;
    }
    *last_description(session) = order;
    return true;
}

/* This reads no memory, since that would make an older kernel grow the main thread's stack. */
static void prime_stack(const struct task *task, const struct maps *maps) {
    word top = task->own_stack_top;
    const struct mapping *mapping = mapping_at(maps, top - 1);
    if (top == 0 || mapping == NULL || !mapping->is_readable || page_of(top) < mapping->start) {
        return;
    }
    word pages = (page_of(top) - mapping->start) / SMALLEST_PAGE;
    if (pages > PRIMED_STACK_PAGES) {
        pages = PRIMED_STACK_PAGES;
    }
    STORE(task->space->hook.region->arena->slots[task->slot].own_stack, own_stack_of(top, (u32)pages));
}

static void prime_python(struct session *session, const struct task *task, const struct process_description *known) {
    struct region *region = task->space->hook.region;
    struct inquiry inquiry = {.context = &session->context, .region = region, .tid = task->tracee.tid};
    struct python_thread thread = {
        .space = task->space->hook.slot, .thread_pointer = task->thread_pointer, .is_running = true};
    study_interpreter(&inquiry, known->interpreter, thread, &known->layout);
    const struct interpreter *interpreter = interpreter_if_readable(region->arena, known->interpreter);
    if (interpreter == NULL) {
        return;
    }
    word state = state_of_thread(task->tracee.tid, task->thread_pointer, interpreter);
    if (state != 0) {
        answer_for_page(&inquiry, state + interpreter->layout.state_thread_id);
    }
}

/* After an exec the description's addresses mean nothing, and the hook would fault at them. */
static bool is_still_true(const struct process_description *known, int tid) {
    return known->loader_base == auxv_value(tid, AT_BASE) && known->entry_point == auxv_value(tid, AT_ENTRY) &&
           known->random_bytes_address == auxv_value(tid, AT_RANDOM);
}

void prime_space(struct session *session, struct task *task) {
    const struct space *space = task->space;
    const struct order *order = last_description(session);
    if (!is_hooked(space) || order->pid != task->tracee.pid) {
        return;
    }
    static const struct process_description unknown;
    const struct process_description *known = &order->description;
    if (!is_still_true(known, task->tracee.tid)) {
        known = &unknown;
    }
    space->hook.region->arena->walk_slots[space->hook.slot].loader_count_address = known->loader_count_address;
    struct maps maps = read_maps(task->tracee.tid);
    u32 primed = 0;
    FOR_EACH_TASK (each, &session->tasks) {
        if (each->space != space || each->slot == 0 || primed == MOST_THREADS_PRIMED) {
            continue;
        }
        primed++;
        prime_stack(each, &maps);
        if (known->interpreter != 0 && each->thread_pointer != 0) {
            prime_python(session, each, known);
        }
    }
    free_maps(&maps);
}

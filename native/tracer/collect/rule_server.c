#include "tracer/collect/rule_server.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/collect/copy_walk.h"
#include "tracer/collect/outside_walk.h"
#include "tracer/collect/requests.h"
#include "tracer/target/remote.h"

/* The hook cannot wake us, so we poll. Each poll takes a CPU from the program, so the pauses grow while nothing
 * happens. They are shorter if a thread may be waiting. */
enum { QUICK_POLLS = 200, QUICK_PAUSE = 20 * MICROSECOND, SLOW_PAUSE = 300 * MICROSECOND };
enum { SLOW_POLLS = 10, SLOWEST_PAUSE = 2 * MILLISECOND };

struct served_region {
    struct served_region *next;
    struct region *region;
    bool is_in_hand; /* the server works on it without the lock, and is the one to delete it */
    bool is_over;
    /* The server's own: */
    struct question_cursor cursor;
    bool has_incomplete_request;
};

static bool has_work(const struct served_region *served) {
    const struct region *region = served->region;
    bool has_requests =
        LOAD(region->arena->requests_made) != served->cursor.requests_done || served->has_incomplete_request;
    return is_intact(region) && (has_requests || has_new_questions(region, &served->cursor));
}

static struct inquiry inquiry_through(struct rule_server *server, struct served_region *served, u32 tid) {
    return (struct inquiry){
        .context = server->context,
        .region = served->region,
        .tid = thread_to_look_at(served->region, tid),
        .cursor = &served->cursor,
    };
}

static u32 walk_live_stack(const struct inquiry *inquiry, const struct walk_request *request) {
    struct walk_start start = {
        .space = request->space,
        .may_ask = true,
        .is_32_bit = request->word_size == sizeof(u32),
        .address = request->return_address,
        .stack_pointer = request->stack_pointer,
        .frame_pointer = request->frame_pointer,
        .thread_pointer = request->thread_pointer,
    };
    struct origin origin = walk_from_outside(inquiry, &start);
    if (has_mode(inquiry->context, MODE_CALLER)) {
        return origin.caller;
    }
    return origin.stack;
}

/* Meanwhile the request may have been given up, abandoned or settled, and its place used again. */
static void deliver_answer(struct rule_server *server, struct served_region *served, u32 place, u32 ticket,
                           const struct walk_request *answered) {
    struct arena *arena = served->region->arena;
    struct walk_request *request = &arena->request_table.requests[place];
    pthread_mutex_lock(&server->lock);
    bool is_the_same = !served->is_over && LOAD(arena->request_table.tickets[place]) == ticket &&
                       LOAD(request->state) == answered->state;
    if (is_the_same && answered->state == REQUEST_IS_DEFERRED) {
        settle_request(served->region, place, answered->answer);
    } else if (is_the_same) {
        request->answer = answered->answer;
        SWAP_IF(request->state, REQUEST_IS_AWAITED, REQUEST_IS_ANSWERED);
    }
    pthread_mutex_unlock(&server->lock);
    __atomic_add_fetch(&arena->answers, 1, __ATOMIC_RELEASE);
    if (answered->state == REQUEST_IS_AWAITED && LOAD(request->hold) == HOLD_IS_COMING) {
        wake_main_thread();
    }
}

static void serve_request(struct rule_server *server, struct served_region *served, u32 place, u32 ticket) {
    struct region *region = served->region;
    const struct walk_request *shared = &region->arena->request_table.requests[place];
    u32 state = LOAD(shared->state);
    if (state == REQUEST_IS_DEFERRED && !is_complete(region, shared)) {
        served->has_incomplete_request = true;
        return;
    }
    if (state != REQUEST_IS_DEFERRED && state != REQUEST_IS_AWAITED) {
        return;
    }
    struct walk_request request = *shared;
    request.state = state;
    struct inquiry inquiry = inquiry_through(server, served, request.tid);
    if (!is_readable(inquiry.tid, region->remote_arena)) {
        inquiry = inquiry_through(server, served, request.pid); /* the thread may have ended before its process */
    }
    extend_own_stack(&region->arena->slots[request.slot % SLOT_ROOM], inquiry.tid, request.stack_pointer);
    if (state == REQUEST_IS_AWAITED) {
        request.answer = walk_live_stack(&inquiry, &request);
    } else if (has_mode(server->context, MODE_STACK)) {
        /* The caller's few rules are asked for in any case, and those of the rest only if there is time. */
        walk_copy(&inquiry, &request, place, ticket, WALK_TO_CALLER);
        request.answer = walk_copy(&inquiry, &request, place, ticket, WALK_WHOLE_STACK);
    } else {
        request.answer = walk_copy(&inquiry, &request, place, ticket, WALK_TO_CALLER);
    }
    deliver_answer(server, served, place, ticket, &request);
}

static void serve_region(struct rule_server *server, struct served_region *served) {
    const struct arena *arena = served->region->arena;
    const struct inquiry inquiry = inquiry_through(server, served, 0);
    u32 requests_made = LOAD(arena->requests_made);
    served->has_incomplete_request = false;
    for (u32 place = 0; place < request_room(served->region) && !LOAD(served->is_over); place++) {
        u32 ticket = LOAD(arena->request_table.tickets[place]);
        if (ticket != 0) {
            serve_request(server, served, place, ticket);
        }
    }
    served->cursor.requests_done = requests_made;
    answer_new_questions(&inquiry);
}

/* Under the lock. */
static void delete_served(struct rule_server *server, struct served_region *served) {
    struct served_region **link = &server->served;
    while (*link != served) {
        link = &(*link)->next;
    }
    *link = served->next;
    release_region(served->region);
    free(served);
}

/* Returns whether there was anything to do. */
static bool serve_all(struct rule_server *server) {
    bool was_busy = false;
    pthread_mutex_lock(&server->lock);
    struct served_region *next = NULL;
    for (struct served_region *served = server->served; served != NULL; served = next) {
        if (has_work(served)) {
            was_busy = true;
            served->is_in_hand = true;
            pthread_mutex_unlock(&server->lock);
            serve_region(server, served);
            pthread_mutex_lock(&server->lock);
            served->is_in_hand = false;
        }
        next = served->next;
        if (served->is_over) {
            delete_served(server, served);
        }
    }
    pthread_mutex_unlock(&server->lock);
    __atomic_add_fetch(&server->rounds, 1, __ATOMIC_RELEASE);
    return was_busy;
}

static u64 pause_after(const struct rule_server *server, u64 idle_polls) {
    bool may_be_awaited = server->context->settings.awaits_walks;
    if (idle_polls < QUICK_POLLS && may_be_awaited) {
        return QUICK_PAUSE;
    }
    if (idle_polls < SLOW_POLLS || may_be_awaited) {
        return SLOW_PAUSE;
    }
    return SLOWEST_PAUSE;
}

static void *serve(void *argument) {
    struct rule_server *server = argument;
    u64 idle_polls = 0;
    prctl(PR_SET_TIMERSLACK, MICROSECOND); /* of this thread: by default each pause would be 50 microseconds longer */
    while (!LOAD(server->context->link.is_broken)) {
        idle_polls++;
        if (serve_all(server)) {
            idle_polls = 0;
        }
        pause_for(pause_after(server, idle_polls));
    }
    return NULL;
}

void start_rule_server(struct rule_server *server, struct context *context) {
    server->context = context;
    server->served = NULL;
    pthread_mutex_init(&server->lock, NULL);
    start_thread(context, serve, server);
}

void start_serving(struct rule_server *server, struct region *region) {
    struct served_region *served = allocate(sizeof *served);
    hold_region(region);
    served->region = region;
    pthread_mutex_lock(&server->lock);
    served->next = server->served;
    server->served = served;
    pthread_mutex_unlock(&server->lock);
}

static bool has_had_requests(const struct region *region) {
    return is_intact(region) && LOAD(region->arena->requests_made) != 0;
}

static void settle_all(struct region *region) {
    const struct request_table *table = &region->arena->request_table;
    for (u32 place = 0; has_had_requests(region) && place < request_room(region); place++) {
        if (LOAD(table->tickets[place]) != 0 && LOAD(table->requests[place].state) == REQUEST_IS_DEFERRED) {
            settle_request(region, place, table->requests[place].found);
        }
    }
}

void stop_serving(struct rule_server *server, struct region *region) {
    pthread_mutex_lock(&server->lock);
    struct served_region *served = server->served;
    while (served->region != region) {
        served = served->next;
    }
    STORE(served->is_over, true);
    settle_all(region);
    if (!served->is_in_hand) {
        delete_served(server, served);
    }
    pthread_mutex_unlock(&server->lock);
}

void abandon_request(struct rule_server *server, struct region *region, const struct hook_frame *frame) {
    struct request_table *table = &region->arena->request_table;
    u32 place = frame->request_place % REQUEST_ROOM;
    pthread_mutex_lock(&server->lock);
    if (LOAD(table->tickets[place]) == frame->request_ticket) {
        free_request(table, place);
    }
    pthread_mutex_unlock(&server->lock);
}

void visit_requests(struct rule_server *server, request_visitor *visit, void *argument) {
    pthread_mutex_lock(&server->lock);
    for (const struct served_region *served = server->served; served != NULL; served = served->next) {
        struct region *region = served->region;
        struct request_table *table = &region->arena->request_table;
        u32 room = 0;
        if (!served->is_over && has_had_requests(region)) {
            room = request_room(region);
        }
        for (u32 place = 0; place < room; place++) {
            if (LOAD(table->tickets[place]) != 0) {
                visit(region, &table->requests[place], argument);
            }
        }
    }
    pthread_mutex_unlock(&server->lock);
}

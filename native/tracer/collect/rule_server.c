#include "tracer/collect/rule_server.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/collect/copy_walk.h"
#include "tracer/collect/outside_walk.h"
#include "tracer/collect/requests.h"
#include "tracer/target/remote.h"

/* The hook cannot wake us, so we poll: quickly while a thread may be waiting, and questions keep coming. */
enum { QUICK_POLLS = 200, QUICK_PAUSE = 20 * MICROSECOND, SLOW_PAUSE = 300 * MICROSECOND };

struct served_region {
    struct served_region *next;
    struct region *region;
    bool is_in_hand; /* the server works on it without the lock, and is the one to delete it */
    bool is_over;
    /* The server's own: */
    u32 answered;       /* every rule up to this one */
    u32 questions_seen; /* the arena's counts, when it last looked */
    u32 requests_seen;
    bool has_incomplete_request;
};

static bool has_questions(const struct served_region *served) {
    return LOAD(served->region->arena->questions_asked) != served->questions_seen;
}

static bool has_requests(const struct served_region *served) {
    return LOAD(served->region->arena->requests_made) != served->requests_seen || served->has_incomplete_request;
}

static struct inquiry inquiry_through(struct rule_server *server, struct region *region, u32 tid) {
    struct inquiry inquiry = {.context = server->context, .region = region, .tid = (int)tid};
    if (tid == 0) {
        inquiry.tid = region->program.pid; /* the hook could not tell */
    }
    return inquiry;
}

static void answer_questions(struct rule_server *server, struct served_region *served) {
    struct arena *arena = served->region->arena;
    served->questions_seen = LOAD(arena->questions_asked);
    u32 used = LOAD(arena->rules_used);
    for (u32 place = served->answered + 1; place <= used && place < RULE_ROOM && !LOAD(served->is_over); place++) {
        struct rule *rule = &arena->rule_table.rules[place];
        /* A rule for Python code is answered by the walk that has added it. */
        if (LOAD(rule->state) == RULE_STATE_ASKED && rule->topic != RULE_TOPIC_CODE) {
            struct inquiry inquiry = inquiry_through(server, served->region, rule->tid);
            answer_rule(&inquiry, rule);
        }
        if (LOAD(rule->state) == RULE_STATE_ANSWERED && place == served->answered + 1) {
            served->answered = place;
        }
    }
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
    struct inquiry inquiry = inquiry_through(server, region, request.tid);
    if (!is_readable(inquiry.tid, region->remote_arena)) {
        inquiry = inquiry_through(server, region, request.pid); /* the thread may have ended before its process */
    }
    extend_own_stack(&region->arena->slots[request.slot % SLOT_ROOM], inquiry.tid, request.stack_pointer);
    if (state == REQUEST_IS_AWAITED) {
        request.answer = walk_live_stack(&inquiry, &request);
    } else {
        request.answer = walk_copy(&inquiry, &request, place, ticket);
    }
    deliver_answer(server, served, place, ticket, &request);
}

/* The hook's own questions go first, since each holds up the calls that are being made now. */
static void serve_region(struct rule_server *server, struct served_region *served) {
    const struct arena *arena = served->region->arena;
    answer_questions(server, served);
    served->requests_seen = LOAD(arena->requests_made);
    served->has_incomplete_request = false;
    for (u32 place = 0; place < request_room(served->region) && !LOAD(served->is_over); place++) {
        u32 ticket = LOAD(arena->request_table.tickets[place]);
        if (ticket != 0 && has_questions(served)) {
            answer_questions(server, served);
        }
        if (ticket != 0) {
            serve_request(server, served, place, ticket);
        }
    }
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
        if (is_intact(served->region) && (has_questions(served) || has_requests(served))) {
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

static void *serve(void *argument) {
    struct rule_server *server = argument;
    int quick_polls_left = 0;
    prctl(PR_SET_TIMERSLACK, MICROSECOND); /* of this thread: by default each pause would be 50 microseconds longer */
    while (!LOAD(server->context->link.is_broken)) {
        if (serve_all(server) && server->context->settings.awaits_walks) {
            quick_polls_left = QUICK_POLLS;
        }
        if (quick_polls_left > 0) {
            quick_polls_left--;
            pause_for(QUICK_PAUSE);
        } else {
            pause_for(SLOW_PAUSE);
        }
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

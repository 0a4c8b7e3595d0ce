#include "tracer/collect/rule_server.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/collect/outside_walk.h"
#include "tracer/target/remote.h"

/* The hook cannot wake us, so we poll: quickly while questions keep coming. */
enum { QUICK_POLLS = 200, QUICK_PAUSE = 20 * MICROSECOND, SLOW_PAUSE = 300 * MICROSECOND };

struct served_region {
    struct served_region *next;
    struct region *region;
    u32 answered; /* every rule up to this one */
};

/* Whether there was a question. A rule that has been taken but not yet asked is looked at again next time. */
static bool answer_all(struct context *context, struct served_region *served) {
    struct arena *arena = served->region->arena;
    u32 used = LOAD(arena->rules_used);
    bool was_asked = false;
    for (u32 place = served->answered + 1; place <= used && place < RULE_ROOM && is_intact(served->region); place++) {
        struct rule *rule = &arena->rule_table.rules[place];
        if (LOAD(rule->state) == RULE_STATE_ASKED) {
            answer_rule(context, served->region, rule);
            was_asked = true;
        }
        if (rule->state == RULE_STATE_ANSWERED && place == served->answered + 1) {
            served->answered = place;
        }
    }
    return was_asked;
}

/* So that the hook can walk this part of the stack itself next time. A guard page ends a thread's stack. */
static void extend_own_stack(struct slot *slot, int tid, word stack_pointer) {
    u64 known = LOAD(slot->own_stack);
    word top = own_stack_top(known);
    if (stack_pointer >= top || top - stack_pointer >= (word)(MOST_OWN_STACK_PAGES - 1) * SMALLEST_PAGE) {
        return;
    }
    u64 extended = known;
    while (own_stack_bottom(extended) >= stack_pointer && is_readable(tid, own_stack_bottom(extended) - 1)) {
        extended++;
    }
    SWAP_IF(slot->own_stack, known, extended);
}

static void serve_walk_request(struct context *context, struct region *region, struct walk_request *shared,
                               u32 number) {
    struct walk_request request = *shared;
    struct walk_start start = {
        .tid = thread_to_look_at(region, request.tid),
        .space = request.space,
        .is_32_bit = request.word_size == sizeof(u32),
        .address = request.return_address,
        .stack_pointer = request.stack_pointer,
        .frame_pointer = request.frame_pointer,
        .thread_pointer = request.thread_pointer,
    };
    extend_own_stack(&region->arena->slots[request.slot % SLOT_ROOM], start.tid, start.stack_pointer);
    struct origin origin = walk_from_outside(context, region, &start);
    if (has_mode(context, MODE_CALLER)) {
        shared->answer = origin.caller;
    } else {
        shared->answer = origin.stack;
    }
    STORE(shared->answered, number);
    __atomic_add_fetch(&region->arena->answers, 1, __ATOMIC_RELEASE);
}

/* Whether there was one. */
static bool serve_walk_requests(struct context *context, struct region *region) {
    struct arena *arena = region->arena;
    bool was_asked = false;
    for (u32 i = 0; i < WALK_REQUEST_ROOM && LOAD(arena->walks_requested) != 0 && is_intact(region); i++) {
        struct walk_request *request = &arena->rule_table.walk_requests[i];
        u32 number = LOAD(request->asked);
        if (number != request->answered) {
            serve_walk_request(context, region, request, number);
            was_asked = true;
        }
    }
    return was_asked;
}

static void *serve(void *argument) {
    struct rule_server *server = argument;
    int quick_polls_left = QUICK_POLLS;
    prctl(PR_SET_TIMERSLACK, MICROSECOND); /* of this thread: by default each pause would be 50 microseconds longer */
    while (!LOAD(server->context->link.is_broken)) {
        pthread_mutex_lock(&server->lock);
        for (struct served_region *served = server->served; served != NULL; served = served->next) {
            bool was_asked = answer_all(server->context, served);
            if (serve_walk_requests(server->context, served->region) || was_asked) {
                quick_polls_left = QUICK_POLLS;
            }
        }
        pthread_mutex_unlock(&server->lock);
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
    served->region = region;
    pthread_mutex_lock(&server->lock);
    served->next = server->served;
    server->served = served;
    pthread_mutex_unlock(&server->lock);
}

void stop_serving(struct rule_server *server, const struct region *region) {
    pthread_mutex_lock(&server->lock);
    for (struct served_region **link = &server->served; *link != NULL; link = &(*link)->next) {
        struct served_region *served = *link;
        if (served->region == region) {
            *link = served->next;
            free(served);
            break;
        }
    }
    pthread_mutex_unlock(&server->lock);
}

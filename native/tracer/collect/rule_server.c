#include "tracer/collect/rule_server.h"

#include <stdlib.h>

#include "tracer/base/clock.h"
#include "tracer/base/memory.h"
#include "tracer/target/remote.h"

/* The hook cannot wake us, so we poll: quickly while questions keep coming. */
enum { QUICK_POLLS = 200, QUICK_PAUSE = 20 * MICROSECOND, SLOW_PAUSE = 300 * MICROSECOND };

struct served_region {
    struct served_region *next;
    struct region *region;
    u32 answered; /* every rule up to this one */
};

static struct step ask_python(struct context *context, int tid, u64 return_address) {
    struct step step = {.frame = FRAME_LOST, .flags = STEP_IS_UNKNOWN};
    struct step_message question = {.return_address = return_address, .tid = tid};
    link_ask_into(&context->link, MESSAGE_STEP, &question, sizeof question, (struct bytes){&step, sizeof step});
    return step;
}

static void answer(struct context *context, const struct region *region, struct rule *rule) {
    int tid = (int)rule->tid;
    if (tid == 0) {
        tid = region->program.pid;
    }
    if (rule->topic == RULE_TOPIC_PAGE) {
        rule->page_is_readable = is_readable(tid, rule->address);
    } else {
        rule->step = ask_python(context, tid, rule->address);
    }
    STORE(rule->state, RULE_STATE_ANSWERED);
    region->arena->answers++;
}

/* Whether there was a question. A rule that has been taken but not yet asked is looked at again next time. */
static bool answer_all(struct context *context, struct served_region *served) {
    struct arena *arena = served->region->arena;
    u32 used = LOAD(arena->rules_used);
    bool was_asked = false;
    for (u32 place = served->answered + 1; place <= used && place < RULE_ROOM && is_intact(served->region); place++) {
        struct rule *rule = &arena->rule_table.rules[place];
        if (LOAD(rule->state) == RULE_STATE_ASKED) {
            answer(context, served->region, rule);
            was_asked = true;
        }
        if (rule->state == RULE_STATE_ANSWERED && place == served->answered + 1) {
            served->answered = place;
        }
    }
    return was_asked;
}

static void *serve(void *argument) {
    struct rule_server *server = argument;
    int quick_polls_left = QUICK_POLLS;
    while (!LOAD(server->context->link.is_broken)) {
        pthread_mutex_lock(&server->lock);
        for (struct served_region *served = server->served; served != NULL; served = served->next) {
            if (answer_all(server->context, served)) {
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
    region->arena->is_listening = true;
    pthread_mutex_lock(&server->lock);
    served->next = server->served;
    server->served = served;
    pthread_mutex_unlock(&server->lock);
}

void stop_serving(struct rule_server *server, const struct region *region) {
    region->arena->is_listening = false;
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

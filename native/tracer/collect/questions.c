#include "tracer/collect/questions.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "protocol/tables.h"
#include "tracer/target/remote.h"

/* A process that is not dumpable cannot be read, now or later, so its questions are answered as well as they can be. */
static bool has_left_region(const struct inquiry *inquiry) {
    const struct region *region = inquiry->region;
    u32 serial = 0;
    if (peek(inquiry->tid, region->remote_arena + offsetof(struct arena, serial), &serial, sizeof serial)) {
        return serial != region->serial;
    }
    return errno != EPERM && errno != EACCES;
}

static struct step work_out_step(const struct inquiry *inquiry, u64 address) {
    struct context *context = inquiry->context;
    int tid = inquiry->tid;
    struct step step = {.frame = FRAME_LOST, .flags = STEP_IS_UNKNOWN};
    struct step_message question = {.return_address = address, .tid = tid, .serial = inquiry->region->serial};
    link_ask_into(&context->link, MESSAGE_STEP, &question, sizeof question, (struct bytes){&step, sizeof step});
    if ((step.flags & STEP_HAS_CODE) && !peek(tid, address - sizeof step.code, &step.code, sizeof step.code)) {
        step.flags &= ~(u32)STEP_HAS_CODE;
    }
    return step;
}

/* The thread has not waited, so it may have replaced the code that it has asked about. */
static bool has_other_code_now(const struct inquiry *inquiry, const struct rule *rule) {
    if (rule->view & VIEW_IS_OF_CODE) {
        u32 code = (u32)peek_integer(inquiry->tid, rule->address - sizeof code, sizeof code);
        return (code | VIEW_IS_OF_CODE) != rule->view;
    }
    struct library_view view = inquiry->region->arena->rule_table.views[rule->view % VIEW_ROOM];
    return rule->view != 0 && view.number == rule->view &&
           (u32)peek_integer(inquiry->tid, view.loader_count_address, sizeof view.loads) != view.loads;
}

static void mark_answered(struct arena *arena, struct rule *rule) {
    STORE(rule->state, RULE_STATE_ANSWERED);
    __atomic_add_fetch(&arena->answers, 1, __ATOMIC_RELEASE);
}

static bool drop_question(struct rule *rule) {
    SWAP_IF(rule->state, RULE_STATE_ASKED, RULE_STATE_EMPTY);
    return false;
}

bool answer_rule(const struct inquiry *inquiry, struct rule *rule) {
    if (has_left_region(inquiry)) {
        return drop_question(rule);
    }
    if (rule->topic == RULE_TOPIC_PAGE) {
        rule->page_is_readable = is_readable(inquiry->tid, rule->address);
    } else {
        struct step step = work_out_step(inquiry, rule->address);
        /* Python may have looked at another program, or at none. */
        if (has_left_region(inquiry) || has_other_code_now(inquiry, rule)) {
            return drop_question(rule);
        }
        rule->step = step;
    }
    mark_answered(inquiry->region->arena, rule);
    return true;
}

bool has_new_questions(const struct region *region, const struct question_cursor *cursor) {
    return LOAD(region->arena->questions_asked) != cursor->questions_seen;
}

bool is_falling_behind(const struct inquiry *inquiry) {
    enum { MOST_REQUESTS_WAITING = 16 };
    u32 waiting = LOAD(inquiry->region->arena->requests_made) - inquiry->cursor->requests_done;
    return waiting > MOST_REQUESTS_WAITING && !has_mode(inquiry->context, MODE_LOG);
}

int thread_to_look_at(const struct region *region, u32 tid) {
    if (tid == 0) {
        return region->program.pid;
    }
    return (int)tid;
}

void answer_new_questions(const struct inquiry *inquiry) {
    const struct region *region = inquiry->region;
    struct question_cursor *cursor = inquiry->cursor;
    if (!has_new_questions(region, cursor)) {
        return;
    }
    cursor->questions_seen = LOAD(region->arena->questions_asked);
    u32 used = LOAD(region->arena->rules_used);
    for (u32 place = cursor->answered + 1; place <= used && place < RULE_ROOM && !LOAD(region->is_closed); place++) {
        struct rule *rule = &region->arena->rule_table.rules[place];
        /* A rule for Python code is answered by the walk that has added it. */
        if (LOAD(rule->state) == RULE_STATE_ASKED && rule->topic != RULE_TOPIC_CODE) {
            struct inquiry through_asker = *inquiry;
            through_asker.tid = thread_to_look_at(region, rule->tid);
            answer_rule(&through_asker, rule);
        }
        if (LOAD(rule->state) == RULE_STATE_ANSWERED && place == cursor->answered + 1) {
            cursor->answered = place;
        }
    }
}

static struct step ask_about_code(struct context *context, u32 interpreter, const struct code_place *place) {
    const struct code_message head = {
        .interpreter = interpreter,
        .instruction = place->instruction,
        .first_line = place->first_line,
        .name_size = place->name.size,
        .name_width = place->name.width,
        .file_size = place->file.size,
        .file_width = place->file.width,
        .lines_size = place->lines.size,
    };
    size_t size = sizeof head + place->name.size + place->file.size + place->lines.size;
    u8 *question = allocate(size);
    u8 *end = mempcpy(question, &head, sizeof head);
    end = mempcpy(end, (const void *)place->name.start, place->name.size);
    end = mempcpy(end, (const void *)place->file.start, place->file.size);
    memcpy(end, (const void *)place->lines.start, place->lines.size);
    struct step step = {.frame = FRAME_LOST};
    link_ask_into(&context->link, MESSAGE_CODE, question, size, (struct bytes){&step, sizeof step});
    free(question);
    return step;
}

const struct step *answer_for_code(const struct inquiry *inquiry, u32 interpreter, u64 digest,
                                   const struct code_place *place) {
    struct arena *arena = inquiry->region->arena;
    struct rule *rule = rule_for(arena, RULE_TOPIC_CODE, digest, (u32)place->instruction, inquiry->tid);
    if (rule == NULL) {
        return NULL;
    }
    if (LOAD(rule->state) != RULE_STATE_ANSWERED) {
        rule->step = ask_about_code(inquiry->context, interpreter, place);
        mark_answered(arena, rule);
    }
    return &rule->step;
}

void answer_for_page(const struct inquiry *inquiry, word address) {
    struct rule *rule = rule_for(inquiry->region->arena, RULE_TOPIC_PAGE, page_of(address), 0, inquiry->tid);
    if (rule != NULL && LOAD(rule->state) != RULE_STATE_ANSWERED) {
        answer_rule(inquiry, rule);
    }
}

void extend_own_stack(struct slot *slot, int tid, word address) {
    u64 known = LOAD(slot->own_stack);
    if (!may_be_on_own_stack(known, address)) {
        return;
    }
    u64 extended = known;
    while (own_stack_bottom(extended) >= address && is_readable(tid, own_stack_bottom(extended) - 1)) {
        extended++;
    }
    SWAP_IF(slot->own_stack, known, extended);
}

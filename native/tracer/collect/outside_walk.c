#include "tracer/collect/outside_walk.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "protocol/callers.h"
#include "protocol/code_digest.h"
#include "tracer/collect/interpreters.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

struct walk_outside {
    struct walk walk;
    struct context *context;
    struct region *region;
    u32 word_size;
    word address_mask;
    word thread_pointer;
    word page; /* that `bytes` holds; 0 for none */
    u8 bytes[SMALLEST_PAGE];
};

int thread_to_look_at(const struct region *region, u32 tid) {
    if (tid == 0) {
        return region->program.pid;
    }
    return (int)tid;
}

static struct step work_out_step(struct context *context, int tid, u64 address) {
    struct step step = {.frame = FRAME_LOST, .flags = STEP_IS_UNKNOWN};
    struct step_message question = {.return_address = address, .tid = tid};
    link_ask_into(&context->link, MESSAGE_STEP, &question, sizeof question, (struct bytes){&step, sizeof step});
    if ((step.flags & STEP_HAS_CODE) && !peek(tid, address - sizeof step.code, &step.code, sizeof step.code)) {
        step.flags &= ~(u32)STEP_HAS_CODE;
    }
    return step;
}

void answer_rule(struct context *context, const struct region *region, struct rule *rule) {
    if (rule->topic == RULE_TOPIC_CODE) {
        return; /* the walk that has added it answers it */
    }
    int tid = thread_to_look_at(region, rule->tid);
    if (rule->topic == RULE_TOPIC_PAGE) {
        rule->page_is_readable = is_readable(tid, rule->address);
    } else {
        rule->step = work_out_step(context, tid, rule->address);
    }
    STORE(rule->state, RULE_STATE_ANSWERED);
    __atomic_add_fetch(&region->arena->answers, 1, __ATOMIC_RELEASE);
}

static bool await_answer(struct walk *walk, struct rule *rule) {
    const struct walk_outside *outside = (struct walk_outside *)walk;
    answer_rule(outside->context, outside->region, rule);
    return true;
}

static bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value) {
    struct walk_outside *outside = (struct walk_outside *)walk;
    (void)is_vouched_for;
    if (address % outside->word_size != 0 || page_of(address) == 0) {
        return false;
    }
    if (page_of(address) != outside->page) {
        outside->page = 0;
        if (peek_some((int)walk->tid, page_of(address), outside->bytes, SMALLEST_PAGE) != SMALLEST_PAGE) {
            return false;
        }
        outside->page = page_of(address);
    }
    *value = 0;
    memcpy(value, outside->bytes + (address - outside->page), outside->word_size);
    return true;
}

static u32 read_lasting_u32(struct walk *walk, word address) {
    return (u32)peek_integer((int)walk->tid, address, sizeof(u32));
}

static word without_signature(const struct walk *walk, word address) {
    return address & ((const struct walk_outside *)walk)->address_mask;
}

static const struct interpreter *readable_interpreter(struct walk *walk, u32 number) {
    const struct walk_outside *outside = (struct walk_outside *)walk;
    if (outside->thread_pointer == 0) {
        return NULL;
    }
    struct python_thread thread = {
        .tid = (int)walk->tid,
        .thread_pointer = outside->thread_pointer,
        .is_interrupted = (walk->flags_seen & STEP_IS_SIGNAL_FRAME) != 0,
    };
    return study_interpreter(outside->context, walk->arena, number, thread);
}

static word libc_thread_pointer(struct walk *walk) {
    return ((const struct walk_outside *)walk)->thread_pointer;
}

static bool may_follow(struct walk *walk, word pointer) {
    (void)walk;
    (void)pointer;
    return true;
}

static u64 read_live_word(struct walk *walk, word address) {
    word value = 0;
    read_stack_word(walk, address, true, &value);
    return value;
}

/* From the process into `room`, where the text then lies. Returns the next aligned place, or NULL. */
static u8 *copy_text(const struct walk *walk, struct text *text, u8 *room) {
    if (room == NULL || peek_some((int)walk->tid, text->start, room, text->size) != text->size) {
        return NULL;
    }
    text->start = (word)room;
    return room + (text->size / sizeof(u64) + 1) * sizeof(u64);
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

static const struct step *step_for_copy(struct walk *walk, u32 interpreter, const struct code_place *copy) {
    word digest = digest_of_code(interpreter, copy);
    struct rule *rule = rule_for(walk->arena, RULE_TOPIC_CODE, digest, (u32)copy->instruction, walk->tid);
    if (rule == NULL) {
        return NULL;
    }
    if (LOAD(rule->state) != RULE_STATE_ANSWERED) {
        rule->step = ask_about_code(((struct walk_outside *)walk)->context, interpreter, copy);
        STORE(rule->state, RULE_STATE_ANSWERED);
        __atomic_add_fetch(&walk->arena->answers, 1, __ATOMIC_RELEASE);
    }
    return &rule->step;
}

/* The key and the answer come from one copy, so they agree even if the thread has given up and freed the code. */
static const struct step *step_for_code(struct walk *walk, u32 interpreter, const struct code_place *place) {
    enum { PADDING = 3 * sizeof(u64) };
    struct code_place copy = *place;
    u8 *room = allocate((size_t)copy.name.size + copy.file.size + copy.lines.size + PADDING);
    u8 *next = copy_text(walk, &copy.name, room);
    next = copy_text(walk, &copy.file, next);
    const struct step *step = NULL;
    if (copy_text(walk, &copy.lines, next) != NULL) {
        step = step_for_copy(walk, interpreter, &copy);
    }
    free(room);
    return step;
}

struct origin walk_from_outside(struct context *context, struct region *region, const struct walk_start *start) {
    struct walk_outside outside = {
        .context = context,
        .region = region,
        .word_size = sizeof(u64),
        .address_mask = code_address_mask(start->tid),
        .thread_pointer = start->thread_pointer,
    };
    if (start->is_32_bit) {
        outside.word_size = sizeof(u32);
    }
    outside.walk = (struct walk){
        .arena = region->arena,
        .space = start->space,
        .tid = start->tid,
        .address = start->address & outside.address_mask,
        .link = start->link,
        .bases = {[BASE_STACK_POINTER] = start->stack_pointer, [BASE_FRAME_POINTER] = start->frame_pointer},
        .will_return = true,
    };
    if (has_mode(context, MODE_STACK)) {
        return (struct origin){.stack = walk_whole_stack(&outside.walk)};
    }
    u32 skipped = STEP_IS_WRAPPER;
    if (start->is_syscall) {
        skipped |= STEP_IS_SYSTEM;
    }
    return (struct origin){.caller = walk_to_caller(&outside.walk, skipped)};
}

#include "tracer/collect/outside_walk.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "protocol/code_digest.h"
#include "protocol/cpython_walk.h"
#include "tracer/collect/interpreters.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"
/* After the functions that it needs. */
#include "protocol/callers.h"

struct walk_outside {
    struct walk walk;
    const struct inquiry *inquiry;
    bool may_ask;
    u32 word_size;
    word address_mask;
    word thread_pointer;
    word page; /* that `bytes` holds; 0 for none */
    u8 bytes[SMALLEST_PAGE];
};

/* Without leave to ask, the rule server will answer the question, for the walks that follow. */
static bool await_answer(struct walk *walk, struct rule *rule) {
    const struct walk_outside *outside = (struct walk_outside *)walk;
    if (outside->may_ask && answer_rule(outside->inquiry, rule)) {
        return true;
    }
    walk->is_cut_short = true;
    return false;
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

static u32 read_loader_count(struct walk *walk, word address) {
    walk->arena->walk_slots[walk->space % SLOT_ROOM].loader_count_address = address;
    return read_lasting_u32(walk, address);
}

static word without_signature(const struct walk *walk, word address) {
    return address & ((const struct walk_outside *)walk)->address_mask;
}

static const struct interpreter *readable_interpreter(struct walk *walk, u32 number) {
    const struct walk_outside *outside = (struct walk_outside *)walk;
    if (outside->thread_pointer == 0) {
        return NULL;
    }
    if (outside->may_ask && !(walk->flags_seen & STEP_IS_SIGNAL_FRAME)) {
        struct python_thread thread = {.space = walk->space, .thread_pointer = outside->thread_pointer};
        study_interpreter(outside->inquiry, number, thread, NULL);
    } else if (!outside->may_ask && !is_studied(walk->arena, number)) {
        walk->is_cut_short = true;
    }
    return interpreter_if_readable(walk->arena, number);
}

static word libc_thread_pointer(struct walk *walk) {
    return ((const struct walk_outside *)walk)->thread_pointer;
}

static bool may_follow(struct walk *walk, word pointer) {
    answer_for_page(((const struct walk_outside *)walk)->inquiry, pointer);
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

static const struct step *step_for_copy(struct walk *walk, u32 interpreter, const struct code_place *copy) {
    const struct walk_outside *outside = (struct walk_outside *)walk;
    word digest = digest_of_code(interpreter, copy);
    if (outside->may_ask) {
        return answer_for_code(outside->inquiry, interpreter, digest, copy);
    }
    const struct rule *rule = answered_rule(walk->arena, RULE_TOPIC_CODE, digest, (u32)copy->instruction);
    if (rule == NULL) {
        walk->is_cut_short = true;
        return NULL;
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

struct origin walk_from_outside(const struct inquiry *inquiry, const struct walk_start *start) {
    struct walk_outside outside = {
        .inquiry = inquiry,
        .may_ask = start->may_ask,
        .word_size = sizeof(u64),
        .address_mask = code_address_mask(inquiry->tid),
        .thread_pointer = start->thread_pointer,
    };
    if (start->is_32_bit) {
        outside.word_size = sizeof(u32);
    }
    outside.walk = (struct walk){
        .arena = inquiry->region->arena,
        .space = start->space,
        .tid = inquiry->tid,
        .address = start->address & outside.address_mask,
        .link = start->link,
        .bases = {[BASE_STACK_POINTER] = start->stack_pointer, [BASE_FRAME_POINTER] = start->frame_pointer},
        .will_return = true,
    };
    if (has_mode(inquiry->context, MODE_STACK)) {
        return (struct origin){.stack = walk_whole_stack(&outside.walk)};
    }
    u32 skipped = STEP_IS_WRAPPER;
    if (start->is_syscall) {
        skipped |= STEP_IS_SYSTEM;
    }
    return (struct origin){.caller = walk_to_caller(&outside.walk, skipped)};
}

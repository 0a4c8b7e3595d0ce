#include "tracer/collect/outside_walk.h"

#include <string.h>

#include "protocol/walk.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

struct walk_outside {
    struct walk walk;
    struct context *context;
    struct region *region;
    u32 word_size;
    word address_mask;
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

struct origin walk_from_outside(struct context *context, struct region *region, const struct walk_start *start) {
    struct walk_outside outside = {
        .context = context,
        .region = region,
        .word_size = sizeof(u64),
        .address_mask = code_address_mask(start->tid),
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

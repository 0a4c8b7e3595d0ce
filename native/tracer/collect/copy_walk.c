#include "tracer/collect/copy_walk.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "protocol/code_digest.h"
#include "protocol/walk.h"
#include "tracer/collect/interpreters.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

struct walk_of_copy {
    struct walk walk;
    const struct inquiry *inquiry;
    const struct walk_request *request;
    const struct walk_copy *copy;
    enum walk_goal goal;
    word address_mask;
    bool has_other_libraries; /* than the thread had at its call, or that cannot be ruled out */
};

static struct walk_of_copy *whole(struct walk *walk) {
    return (struct walk_of_copy *)walk;
}

static bool cut_short(struct walk *walk) {
    walk->is_cut_short = true;
    return false;
}

/* This question waits its turn. So one deep stack does not hold up the callers of the calls that are being made now. */
static bool await_answer(struct walk *walk, struct rule *rule) {
    const struct inquiry *inquiry = whole(walk)->inquiry;
    if (whole(walk)->goal == WALK_WHOLE_STACK && is_falling_behind(inquiry)) {
        return cut_short(walk);
    }
    answer_new_questions(inquiry);
    return LOAD(rule->state) == RULE_STATE_ANSWERED || answer_rule(inquiry, rule) || cut_short(walk);
}

static bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value) {
    const struct walk_copy *copy = whole(walk)->copy;
    u32 word_size = whole(walk)->request->word_size;
    word offset = address - whole(walk)->request->stack_pointer;
    (void)is_vouched_for;
    if (offset >= copy->stack_size || copy->stack_size - offset < word_size) {
        return cut_short(walk);
    }
    *value = 0;
    memcpy(value, copy->bytes + copy->python_size + offset, word_size);
    return true;
}

static u32 read_lasting_u32(struct walk *walk, word address) {
    return (u32)peek_integer((int)walk->tid, address, sizeof(u32));
}

static u32 read_loader_count(struct walk *walk, word address) {
    const struct walk_copy *copy = whole(walk)->copy;
    u32 loads = read_lasting_u32(walk, address);
    walk->arena->walk_slots[walk->space % SLOT_ROOM].loader_count_address = address;
    whole(walk)->has_other_libraries |= !copy->has_loads || copy->loads != loads;
    return loads;
}

static word without_signature(const struct walk *walk, word address) {
    return address & ((const struct walk_of_copy *)walk)->address_mask;
}

/* What follows is protocol/cpython_walk.h's interface, over the copied frames. */
struct python_walk {
    word frame; /* the next struct copied_frame; 0 if there is none */
};

static const struct copied_frame *frame_of(const struct python_walk *python) {
    return (const struct copied_frame *)python->frame;
}

/* The program can overwrite a copy, so each frame is checked to lie within it. */
static void go_to_frame(struct walk *walk, struct python_walk *python, size_t offset) {
    const struct walk_copy *copy = whole(walk)->copy;
    const struct copied_frame *frame = (const struct copied_frame *)(copy->bytes + offset);
    bool is_whole = offset + sizeof *frame <= copy->python_size && frame->size >= sizeof *frame &&
                    frame->size % sizeof(u64) == 0 && offset + frame->size <= copy->python_size;
    python->frame = 0;
    if (is_whole) {
        python->frame = (word)frame;
    } else if (!copy->has_all_python_frames) {
        cut_short(walk);
    }
}

static bool start_python_walk(struct walk *walk, u32 number, struct python_walk *python) {
    const struct walk_request *request = whole(walk)->request;
    python->frame = 0;
    if (whole(walk)->copy->interpreter == number) {
        go_to_frame(walk, python, 0);
        return python->frame != 0;
    }
    /* It is too late for this call, but the hook can copy the frames of the next. */
    struct python_thread thread = {.space = walk->space, .thread_pointer = request->thread_pointer, .is_running = true};
    if (thread.thread_pointer != 0) {
        study_interpreter(whole(walk)->inquiry, number, thread, NULL);
    }
    bool is_unreadable = is_studied(walk->arena, number) && interpreter_if_readable(walk->arena, number) == NULL;
    if (!is_unreadable && request->word_size == sizeof(u64)) {
        cut_short(walk);
    }
    return false;
}

static bool is_at_entry_frame(struct walk *walk, const struct python_walk *python) {
    (void)walk;
    return frame_of(python)->is_entry_frame;
}

/* False if the frame has no texts. */
static bool find_texts(const struct copied_frame *frame, struct code_place *place) {
    word name = (word)(frame + 1);
    word file = name + padded_size(frame->name_size);
    word lines = file + padded_size(frame->file_size);
    *place = (struct code_place){
        .name = {.start = name, .size = frame->name_size, .width = frame->name_width},
        .file = {.start = file, .size = frame->file_size, .width = frame->file_width},
        .lines = {.start = lines, .size = frame->lines_size, .width = 1},
        .first_line = frame->first_line,
        .instruction = frame->instruction,
    };
    word end = lines;
    if (frame->lines_address == 0) {
        end += padded_size(frame->lines_size);
    }
    return frame->size > sizeof *frame && frame->lines_size <= LONGEST_LINE_TABLE && end <= (word)frame + frame->size;
}

/* The digest shows that the texts are those of the call. The code may have been freed since, or the copy reused. */
static const struct step *ask_about_frame(struct walk *walk, const struct copied_frame *frame,
                                          struct code_place place) {
    const struct inquiry *inquiry = whole(walk)->inquiry;
    u32 interpreter = whole(walk)->copy->interpreter;
    u8 *lines = NULL;
    if (frame->lines_address != 0) {
        lines = allocate(place.lines.size + sizeof(u64));
        peek_some(inquiry->tid, frame->lines_address, lines, place.lines.size);
        place.lines.start = (word)lines;
    }
    const struct step *step = NULL;
    if (digest_of_code(interpreter, &place) == frame->digest) {
        step = answer_for_code(inquiry, interpreter, frame->digest, &place);
    } else {
        cut_short(walk);
    }
    free(lines);
    return step;
}

static const struct step *python_step(struct walk *walk, const struct python_walk *python) {
    const struct copied_frame *frame = frame_of(python);
    if (frame->digest == 0) {
        return NULL;
    }
    const struct rule *rule = answered_rule(walk->arena, RULE_TOPIC_CODE, frame->digest, (u32)frame->instruction);
    if (rule != NULL) {
        return &rule->step;
    }
    struct code_place place;
    if (!find_texts(frame, &place)) {
        cut_short(walk);
        return NULL;
    }
    return ask_about_frame(walk, frame, place);
}

static bool leave_python_frame(struct walk *walk, struct python_walk *python) {
    const struct copied_frame *frame = frame_of(python);
    go_to_frame(walk, python, (const u8 *)frame - whole(walk)->copy->bytes + frame->size);
    return frame->ends_activation;
}

static word anchor_of_activation(struct walk *walk, const struct python_walk *python) {
    (void)walk;
    if (python->frame == 0) {
        return 0;
    }
    return frame_of(python)->anchor;
}

#include "protocol/callers.h"

/* The header first, so that no page is touched that the hook has not. False if it is not this request's copy. */
static bool fetch_copy(const struct inquiry *inquiry, u32 place, u32 ticket, struct walk_copy *copy) {
    size_t size = size_of_copy(inquiry->region->mode);
    word address = inquiry->region->remote_copies + place * size;
    if (!peek(inquiry->tid, address, copy, sizeof *copy) || copy->ticket != ticket) {
        return false;
    }
    size_t used = (size_t)copy->python_size + copy->stack_size;
    return used <= size - sizeof *copy && peek(inquiry->tid, address + sizeof *copy, copy->bytes, used);
}

u32 walk_copy(const struct inquiry *inquiry, const struct walk_request *request, u32 place, u32 ticket,
              enum walk_goal goal) {
    u64 room[COPY_FOR_STACK / sizeof(u64)];
    struct walk_copy *copy = (struct walk_copy *)room;
    bool is_sound = request->word_size == sizeof(u32) || request->word_size == sizeof(u64);
    if (!is_sound || !fetch_copy(inquiry, place, ticket, copy)) {
        return request->found;
    }
    struct walk_of_copy walking = {.inquiry = inquiry,
                                   .request = request,
                                   .copy = copy,
                                   .goal = goal,
                                   .address_mask = code_address_mask(inquiry->tid)};
    walking.walk = (struct walk){
        .arena = inquiry->region->arena,
        .space = request->space,
        .tid = inquiry->tid,
        .address = request->return_address,
        .bases = {[BASE_STACK_POINTER] = request->stack_pointer, [BASE_FRAME_POINTER] = request->frame_pointer},
        .will_return = true,
    };
    u32 answer = 0;
    if (goal == WALK_WHOLE_STACK) {
        answer = walk_whole_stack(&walking.walk);
    } else {
        answer = walk_to_caller(&walking.walk, STEP_IS_WRAPPER);
    }
    if (walking.has_other_libraries) {
        return request->found;
    }
    return answer;
}

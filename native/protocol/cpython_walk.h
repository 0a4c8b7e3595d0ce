/* Read the Python frames of the thread that is being walked.
 *
 * That is safe without the GIL: only the thread itself changes its frames, and each keeps its code object alive.
 * Whoever includes this defines the functions that it declares. */
#ifndef PROTOCOL_CPYTHON_WALK_H
#define PROTOCOL_CPYTHON_WALK_H

#include "protocol/walk.h"

struct python_walk {
    const struct interpreter *interpreter;
    word frame;   /* the next one to take; 0 if there is none */
    word c_frame; /* of that frame's activation, in a version that has them */
};

/* NULL if this walk cannot read it. */
static const struct interpreter *readable_interpreter(struct walk *walk, u32 number);

/* Only once a frame of an interpreter has been met, which shows that libc has set the thread up. */
static word libc_thread_pointer(struct walk *walk);

/* For a pointer that may be anything. */
static bool may_follow(struct walk *walk, word pointer);

/* An aligned word that libc or the interpreter keeps alive; 0 if it cannot be read. */
static u64 read_live_word(struct walk *walk, word address);

/* NULL if it has none. */
static const struct step *step_for_code(struct walk *walk, u32 interpreter, const struct code_place *place);

/* A narrower member is in the low bits of this. */
ALWAYS_INLINE u64 read_member(struct walk *walk, word object, u32 offset) {
    enum { BITS_PER_BYTE = 8 };
    u32 within_word = offset % sizeof(u64);
    return read_live_word(walk, object + offset - within_word) >> (within_word * BITS_PER_BYTE);
}

ALWAYS_INLINE word read_pointer(struct walk *walk, word object, u32 offset) {
    return (word)read_live_word(walk, object + offset);
}

/* A thread's id is the address of libc's block for it, which lies at the thread pointer or just below. */
ALWAYS_INLINE bool is_own_state(struct walk *walk, const struct cpython_layout *layout, word state) {
    if (state == 0 || state % sizeof(u64) != 0 || !may_follow(walk, state + layout->state_thread_id)) {
        return false;
    }
    return libc_thread_pointer(walk) - read_pointer(walk, state, layout->state_thread_id) < SMALLEST_PAGE;
}

ALWAYS_INLINE void start_at_state(struct walk *walk, struct python_walk *python, word state) {
    const struct cpython_layout *layout = &python->interpreter->layout;
    python->c_frame = 0;
    if (layout->state_c_frame != 0) {
        python->c_frame = read_pointer(walk, state, layout->state_c_frame);
    }
    if (layout->state_frame != 0) {
        python->frame = read_pointer(walk, state, layout->state_frame);
    } else {
        python->frame = read_pointer(walk, python->c_frame, layout->c_frame_frame);
    }
}

/* False if the thread has no Python frames, or they cannot be read. */
ALWAYS_INLINE bool start_python_walk(struct walk *walk, u32 number, struct python_walk *python) {
    python->frame = 0;
    python->interpreter = readable_interpreter(walk, number);
    const struct interpreter *interpreter = python->interpreter;
    if (interpreter == NULL) {
        return false;
    }
    word values = read_pointer(walk, libc_thread_pointer(walk) + interpreter->values_place, 0);
    if (values == 0) {
        return false;
    }
    word state = read_pointer(walk, values, (u32)interpreter->value_place);
    /* The thread that shuts down frees the states of the others, which may still run. */
    word finalizing = 0;
    if (interpreter->layout.finalizing != 0) {
        finalizing = read_pointer(walk, (word)interpreter->layout.finalizing, 0);
    }
    if ((finalizing != 0 && finalizing != state) || !is_own_state(walk, &interpreter->layout, state)) {
        return false;
    }
    start_at_state(walk, python, state);
    return python->frame != 0;
}

ALWAYS_INLINE bool is_entry_frame(struct walk *walk, const struct cpython_layout *layout, word frame) {
    return layout->frame_owner != 0 && (u8)read_member(walk, frame, layout->frame_owner) >= FIRST_OWNER_OF_ENTRY_FRAMES;
}

ALWAYS_INLINE word code_of(struct walk *walk, const struct cpython_layout *layout, word frame) {
    return read_pointer(walk, frame, layout->frame_code) & ~(word)REFERENCE_TAGS;
}

ALWAYS_INLINE struct text text_of_string(struct walk *walk, const struct cpython_layout *layout, word string) {
    u64 state = read_member(walk, string, UNICODE_STATE);
    struct text text = {
        .start = string + layout->unicode_header_size,
        .size = LONGEST_NAME_IN_CODE,
        .width = (u32)(state >> UNICODE_WIDTH_SHIFT) & UNICODE_WIDTH_MASK,
    };
    if (!(state & UNICODE_IS_COMPACT)) {
        text.start = read_pointer(walk, text.start, 0);
    } else if (state & UNICODE_IS_ASCII) {
        text.start = string + layout->ascii_header_size;
    }
    u64 size = read_member(walk, string, OBJECT_LENGTH) * text.width;
    if (size < text.size) {
        text.size = (u32)size;
    }
    return text;
}

/* False if the frame runs no code object. */
ALWAYS_INLINE bool read_code_place(struct walk *walk, const struct python_walk *python, struct code_place *place) {
    const struct interpreter *interpreter = python->interpreter;
    word frame = python->frame;
    const struct cpython_layout *layout = &interpreter->layout;
    word code = code_of(walk, layout, frame);
    if (code == 0 || read_pointer(walk, code, OBJECT_TYPE) != interpreter->code_type) {
        return false;
    }
    word lines = read_pointer(walk, code, layout->code_lines);
    u64 lines_size = read_member(walk, lines, OBJECT_LENGTH);
    if (lines_size > LONGEST_LINE_TABLE) {
        lines_size = 0; /* so its frames have no line */
    }
    u64 instruction = read_member(walk, frame, layout->frame_instruction);
    if (layout->code_instructions != 0) {
        instruction -= code + layout->code_instructions;
    }
    *place = (struct code_place){
        .name = text_of_string(walk, layout, read_pointer(walk, code, layout->code_name)),
        .file = text_of_string(walk, layout, read_pointer(walk, code, layout->code_file)),
        .lines = {.start = lines + BYTES_HEADER_SIZE, .size = (u32)lines_size, .width = 1},
        .first_line = (i32)read_member(walk, code, layout->code_first_line),
        .instruction = (i32)instruction,
    };
    return true;
}

ALWAYS_INLINE bool is_at_entry_frame(struct walk *walk, const struct python_walk *python) {
    return is_entry_frame(walk, &python->interpreter->layout, python->frame);
}

/* NULL if the frame has none. */
ALWAYS_INLINE const struct step *python_step(struct walk *walk, const struct python_walk *python) {
    struct code_place place;
    if (!read_code_place(walk, python, &place)) {
        return NULL;
    }
    return step_for_code(walk, python->interpreter->number, &place);
}

/* Go on to the frame's caller. Returns whether that is in another activation. */
ALWAYS_INLINE bool leave_python_frame(struct walk *walk, struct python_walk *python) {
    const struct cpython_layout *layout = &python->interpreter->layout;
    word left = python->frame;
    python->frame = read_pointer(walk, left, layout->frame_previous);
    if (layout->activation == ACTIVATION_BY_ENTRY_FRAME) {
        return is_entry_frame(walk, layout, left);
    }
    if (layout->frame_is_entry != 0 && (u8)read_member(walk, left, layout->frame_is_entry) == 0) {
        return false;
    }
    if (python->c_frame != 0) {
        python->c_frame = read_pointer(walk, python->c_frame, layout->c_frame_previous);
    }
    return true;
}

/* An address within the machine frame of the next activation; 0 in a version that keeps none. */
ALWAYS_INLINE word anchor_of_activation(struct walk *walk, const struct python_walk *python) {
    enum { MOST_FRAMES_SEARCHED = 1 << 14 };
    const struct cpython_layout *layout = &python->interpreter->layout;
    if (layout->activation != ACTIVATION_BY_ENTRY_FRAME) {
        return python->c_frame;
    }
    word frame = python->frame;
    for (u32 count = 0; frame != 0 && count < MOST_FRAMES_SEARCHED; count++) {
        if (is_entry_frame(walk, layout, frame)) {
            return frame;
        }
        frame = read_pointer(walk, frame, layout->frame_previous);
    }
    return 0;
}

#endif

/* What a walk must know of a 64-bit CPython to read its frames. */
#ifndef PROTOCOL_CPYTHON_H
#define PROTOCOL_CPYTHON_H

#include "protocol/types.h"

/* An activation is the Python frames that one call of the evaluator runs. How is its machine frame told? */
enum activation {
    ACTIVATION_BY_EVALUATOR,   /* 3.9: each frame with STEP_IS_EVALUATOR has the next one */
    ACTIVATION_BY_C_FRAME,     /* 3.10, 3.11: it holds the activation's CFrame */
    ACTIVATION_BY_ENTRY_FRAME, /* since 3.12: it holds a frame without code, which ends the activation */
};

/* Python works this out from the interpreter's file. Most are offsets of members, and 0 where a version has none. */
struct cpython_layout {
    u64 finalizing; /* the address of a pointer to the thread state that shuts the interpreter down */
    u32 activation;
    u16 state_thread_id;
    u16 state_frame;
    u16 state_c_frame;
    u16 c_frame_frame;
    u16 c_frame_previous;
    u16 frame_code;
    u16 frame_previous;
    u16 frame_instruction;
    u16 frame_is_entry;
    u16 frame_owner;
    u16 code_name;
    u16 code_file;
    u16 code_lines;
    u16 code_first_line;
    u16 code_instructions; /* 0 if a frame's instruction is a number, and no pointer */
    u16 ascii_header_size;
    u16 unicode_header_size;
    u16 unused;
};

/* The same in every version. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16,
    TYPE_NAME = 24,
    BYTES_HEADER_SIZE = 32,
    UNICODE_STATE = 32,
    UNICODE_WIDTH_SHIFT = 2,
    UNICODE_WIDTH_MASK = 7,
    UNICODE_IS_COMPACT = 1 << 5,
    UNICODE_IS_ASCII = 1 << 6,
    FIRST_OWNER_OF_ENTRY_FRAMES = 3,
    REFERENCE_TAGS = 3, /* the low bits of a frame's reference to its code */
};

enum { LONGEST_NAME_IN_CODE = 1 << 12, LONGEST_LINE_TABLE = 1 << 22 }; /* in bytes */

struct text {
    word start; /* aligned to 8 */
    u32 size;   /* in bytes */
    u32 width;  /* of a character */
};

/* All that a frame's name and line follow from. Its address is no part of that, as another code object may get it. */
struct code_place {
    struct text name;
    struct text file;
    struct text lines;
    i32 first_line;
    i32 instruction;
};

enum { INTERPRETER_ROOM = 256 };
enum interpreter_state { INTERPRETER_STATE_UNKNOWN, INTERPRETER_STATE_READABLE, INTERPRETER_STATE_UNREADABLE };

/* The tracer writes this, and `state` last. It never changes after that.
 *
 * CPython keeps each thread's state under a pthread key, whether or not the thread has the GIL. The hook cannot call
 * libc for it, so the tracer looks for where libc keeps that key's value. */
struct interpreter {
    u32 number; /* of its steps. It lies at this place in the table, modulo the room */
    u32 state;
    u32 failed_searches;
    i32 values_place; /* from the thread pointer to a pointer to the values of the thread's keys */
    u64 value_place;  /* within those */
    u64 code_type;    /* the address of PyCode_Type */
    struct cpython_layout layout;
};

#endif

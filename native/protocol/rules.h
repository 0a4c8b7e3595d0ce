/* How the hook gets from one return address to the next. It asks, and the tracer has Python work out the answer. */
#ifndef PROTOCOL_RULES_H
#define PROTOCOL_RULES_H

#include "protocol/types.h"

enum { RULE_ROOM = 1 << 16, DEEPEST_STACK = 128 };

/* Python numbers the frames that it has met. The first numbers say why a stack ends early. */
enum frame { FRAME_NONE, FRAME_LOST, FRAME_TOO_DEEP, FRAME_FIRST_REAL };

enum base {
    BASE_STACK_POINTER,
    BASE_FRAME_POINTER,
    BASE_CFA, /* the caller's stack pointer */
    BASE_COUNT,
};

struct place {
    i32 offset;
    u32 base;
};

enum step_flag {
    STEP_IS_WRAPPER = 1 << 0,   /* of libc or a runtime, so its caller is the one to name */
    STEP_IS_OUTERMOST = 1 << 1, /* the stack ends here */
    STEP_IS_UNKNOWN = 1 << 2,   /* the stack goes on, but not in a way that could be worked out */
    STEP_CFA_IS_STORED = 1 << 3,
    STEP_FRAME_POINTER_IS_SAVED = 1 << 4,
    STEP_IS_SIGNAL_FRAME = 1 << 5,
    STEP_IS_CHECKED = 1 << 6, /* it holds only while `code` and `mark` are still in the process */
};

struct step {
    u64 code;         /* the 8 bytes before the return address */
    u64 mark_address; /* of the object's build id; 0 if it has none */
    u64 mark;         /* its first 8 bytes */
    u32 frame;
    u32 flags;
    struct place cfa;
    struct place return_address;
    struct place frame_pointer;
};

enum rule_topic { RULE_TOPIC_RETURN_ADDRESS, RULE_TOPIC_PAGE };
enum rule_state { RULE_STATE_EMPTY, RULE_STATE_ASKED, RULE_STATE_ANSWERED };

/* The hook writes the question and then RULE_STATE_ASKED; the tracer, the answer and then RULE_STATE_ANSWERED. */
struct rule {
    u64 address;
    u32 tid; /* a thread in which the address means something; 0 if that could not be told */
    u16 topic;
    u16 state;
    union {
        struct step step;
        bool page_is_readable;
    };
};

struct rule_table {
    u32 index[2 * RULE_ROOM]; /* the hook: from a hash to a rule; 0 for none */
    struct rule rules[RULE_ROOM];
};

#endif

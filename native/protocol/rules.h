/* How the hook gets from one return address to the next. It asks, and the tracer has Python work out the answer. */
#ifndef PROTOCOL_RULES_H
#define PROTOCOL_RULES_H

#include "protocol/cpython.h"

enum { RULE_ROOM = 1 << 16, DEEPEST_STACK = 128 };

/* Python numbers the frames that it has met. The first numbers say why a stack ends early. */
enum frame {
    FRAME_NONE,
    FRAME_LOST, /* nothing says how to go on */
    FRAME_TOO_DEEP,
    FRAME_CUT_SHORT,  /* a rule had not come yet, or memory could not be read safely */
    FRAME_IS_AWAITED, /* see struct walk_request */
    FRAME_FIRST_REAL,
};

/* In a caller: the rest is no frame, but the node of several that may be the caller. */
enum { CALLER_IS_STACK = 1 << 30 };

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
    STEP_RETURNS_BY_LINK = 1 << 6, /* aarch64: it has not saved its return address */
    STEP_HAS_CODE = 1 << 7,
    STEP_IS_GO = 1 << 8,     /* whose runtime never unmaps a stack */
    STEP_IS_SYSTEM = 1 << 9, /* part of libc or the vDSO, which a syscall's caller is looked for beyond */
    /* A frame of the user's own language may lie further out, and is then the caller. */
    STEP_MAY_SERVE_SCRIPT = 1 << 10,
    STEP_IS_GENERATED = 1 << 11, /* by a runtime, which may name it only later */
    STEP_IS_EVALUATOR = 1 << 12, /* the function that runs CPython's bytecode */
    STEP_IS_PLUMBING = 1 << 13,  /* it says nothing between two Python frames, so a stack leaves it out */
    STEP_IS_UNDECIDED = 1 << 14, /* whether it is a wrapper will be known only when its file has been read */
};

/* The first frame that is no wrapper is the caller, unless it has one of these. */
enum { STEPS_THAT_LEAD_ON = STEP_MAY_SERVE_SCRIPT | STEP_IS_GENERATED | STEP_IS_UNDECIDED };

struct step {
    /* Of how many objects the loader has loaded; 0 if this code stays, or that is not known. */
    u64 loader_count_address;
    u32 code;        /* with STEP_HAS_CODE: the bytes before the return address */
    u32 interpreter; /* Python's number for the CPython that this code is part of; else 0 */
    u32 frame;
    u32 flags;
    struct place cfa;
    struct place return_address;
    struct place frame_pointer;
};

enum rule_topic {
    RULE_TOPIC_RETURN_ADDRESS,
    RULE_TOPIC_PAGE,
    RULE_TOPIC_CODE, /* Python's, by its digest and an instruction. Only a walk from outside adds one */
};

/* A question becomes empty again if its thread has ended before the answer. Another thread then asks it anew. */
enum rule_state { RULE_STATE_EMPTY, RULE_STATE_ASKED, RULE_STATE_ANSWERED };

enum { VIEW_IS_OF_CODE = 0x80000000 };

/* The hook writes the question and then RULE_STATE_ASKED; the tracer, the answer and then RULE_STATE_ANSWERED. */
struct rule {
    u64 address;
    u32 view; /* 0, or which libraries or code the answer is for */
    u32 tid;  /* a thread in which the address means something; 0 if that could not be told */
    u16 topic;
    u16 state;
    union {
        struct step step;
        bool page_is_readable;
    };
};

/* What a view of the libraries stands for. It lies at the view's number in the table, modulo the room. */
struct library_view {
    u64 loader_count_address;
    u32 loads;
    u32 number;
};

enum { VIEW_ROOM = 1024 };

struct rule_table {
    struct library_view views[VIEW_ROOM];
    struct interpreter interpreters[INTERPRETER_ROOM];
    u32 index[2 * RULE_ROOM]; /* the hook: from a hash to a rule; 0 for none */
    struct rule rules[RULE_ROOM];
};

#endif

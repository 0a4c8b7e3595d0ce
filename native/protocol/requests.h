/* A walk request asks the tracer to walk a stack that the hook could not, because a rule was missing or a read unsafe.
 *
 * A thread of a started command waits for the answer, and the tracer reads its live stack. Any other thread copies the
 * top of its stack and goes on at once. Its call is then counted in the request, until the tracer knows the caller. */
#ifndef PROTOCOL_REQUESTS_H
#define PROTOCOL_REQUESTS_H

#include "protocol/entries.h"

enum { REQUEST_ROOM = 2048 };

/* In place of a frame or a node: the rest is the place of a request that has not been answered yet. */
enum { ANSWER_IS_DEFERRED = 0x80000000 };

enum request_state {
    REQUEST_IS_FILLING,
    REQUEST_IS_AWAITED,  /* its thread waits */
    REQUEST_IS_ANSWERED, /* for that thread, which then frees it */
    REQUEST_IS_DEFERRED, /* its thread has gone on, and the tracer frees it */
};

/* The hook makes no syscall, so it cannot sleep by itself. The tracer stops a thread that waits, with ptrace. That must
 * not hit a thread that has gone on, since it could interrupt a syscall. So each side first swaps HOLD_IS_POSSIBLE. */
enum hold {
    HOLD_IS_POSSIBLE,
    HOLD_IS_COMING, /* the thread must not leave until it has been stopped and resumed */
    HOLD_IS_OVER,
};

struct walk_request {
    struct entry entry; /* counts a deferred call, outside a log */
    u32 state;
    u32 hold;
    u32 found;  /* a frame or a node, as the mode asks: what the hook has found by itself */
    u32 answer; /* the tracer: the same, for a thread that waits */
    u32 node;   /* in a log: the deferred call's stack, which is FRAME_IS_AWAITED until the tracer fills it in */
    u32 pid;
    u32 tid;
    u16 slot; /* the thread's, or its address space's */
    u16 space;
    u8 word_size;
    bool fell_back;
    bool is_overdue; /* the tracer: it has seen the thread waiting before */
    u64 return_address;
    u64 stack_pointer;
    u64 frame_pointer;
    u64 thread_pointer; /* 0 if it is not known */
};

struct request_table {
    u32 tickets[REQUEST_ROOM]; /* the hook claims a place with a new number, and 0 frees it */
    struct walk_request requests[REQUEST_ROOM];
};

/* Each place of the table has room for a copy. Copies lie in the process's private memory: a stack may hold secrets,
 * and a fork that has dropped its privileges shares the arena. */
enum { COPIES_SIZE = 8 << 20, COPY_FOR_CALLER = COPIES_SIZE / REQUEST_ROOM, COPY_FOR_STACK = 32 << 10 };

/* After this come `python_size` bytes of struct copied_frame, innermost first, and then the stack. */
struct walk_copy {
    u32 ticket;
    u32 loads;       /* the loader's count, if `has_loads` */
    u32 interpreter; /* whose frames were copied; 0 for none */
    u32 python_size;
    u32 stack_size;
    bool has_loads;
    bool has_all_python_frames;
    u8 unused[2];
    u8 bytes[];
};

/* A Python frame, whose code may have been freed by the time that the tracer looks. If its rule was missing, its
 * name, its file's name and its table of lines follow, each padded to a multiple of 8 bytes. */
struct copied_frame {
    u64 digest;        /* 0 if it runs no code */
    u64 anchor;        /* of its activation */
    u64 lines_address; /* in the process, if the table did not fit; else 0 */
    i32 instruction;
    i32 first_line;
    u32 lines_size;
    u16 size; /* with the texts */
    u16 name_size;
    u16 file_size;
    u8 name_width;
    u8 file_width;
    bool is_entry_frame;
    bool ends_activation;
    u8 unused[2];
};

static inline u32 padded_size(u32 size) {
    return (size + sizeof(u64) - 1) / sizeof(u64) * sizeof(u64);
}

/* The ticket goes last, because the place may be claimed again at once. */
static inline void free_request(struct request_table *table, u32 place) {
    struct walk_request *request = &table->requests[place];
    STORE(request->state, REQUEST_IS_FILLING);
    request->entry.counter.calls = 0;
    request->entry.counter.fell_back = 0;
    STORE(table->tickets[place], 0);
}

#endif

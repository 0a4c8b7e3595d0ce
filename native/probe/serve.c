/* Make the calls that arrive on stdin and report what happened. host/caller.py is the other end. */
#include "probe.h"

enum { DO_SYSCALL, DO_CALL, DO_CONTROL, DO_ARM, DO_LOOP, DO_MARKED };

struct request {
    u32 action;
    u32 pointers; /* bit n: argument n is an offset into the reply's memory */
    u64 target;   /* a syscall number, an offset into the vDSO, or a witness */
    i64 arguments[6];
    u32 way, count; /* of a loop */
};

struct reply {
    i64 result;
    u32 errno_changed, syscall_count, syscalls[8];
    u64 memory[16];
    struct timing timing;
};

long call_directly(word address, const long *a, u32 *errno_changed) {
    (void)errno_changed; /* there is no errno without libc */
    watching = 1;
    long result = ((long (*)(long, long, long, long, long))address)(a[0], a[1], a[2], a[3], a[4]);
    watching = 0;
    return result;
}

void serve(word vdso, caller *call) {
    struct request request;
    while (receive(&request, sizeof request)) {
        struct reply reply = {0};
        long arguments[6];
        memset(reply.memory, 0xa5, sizeof reply.memory);
        for (int i = 0; i < 6; i++)
            arguments[i] = request.arguments[i] + (request.pointers >> i & 1 ? (long)reply.memory : 0);
        switch (request.action) {
        case DO_SYSCALL: reply.result = gate_syscall(request.target, arguments); break;
        case DO_CALL: reply.result = call(vdso + request.target, arguments, &reply.errno_changed); break;
        case DO_CONTROL:
            watching = 1;
            reply.result = loose_syscall(request.target, arguments);
            watching = 0;
            break;
        case DO_LOOP:
            reply.result = timed_loop(request.way, vdso, request.target, arguments, request.count, &reply.timing);
            break;
        case DO_MARKED: /* for a kernel trace: nothing between two marks, then one call before a third */
            SYS(getppid, 0), SYS(getppid, 0);
            reply.result = run_loop(request.way, vdso, request.target, arguments, 1);
            SYS(getppid, 0);
            break;
        case DO_ARM: reply.result = witness_arm(request.target); break;
        }
        reply.syscall_count = witness_take(reply.syscalls, COUNT(reply.syscalls));
        send(&reply, sizeof reply);
    }
    leave(0); /* a host interpreter must not shut down under the witness */
}

/* Make the calls that arrive on stdin and report what happened. host/caller.py is the other end. */
#include "probe.h"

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
        memset(reply.memory, UNTOUCHED_BYTE, sizeof reply.memory);
        for (int i = 0; i < 6; i++)
            arguments[i] = request.arguments[i] + (request.pointers >> i & 1 ? (long)reply.memory : 0);
        switch (request.action) {
        case ACTION_SYSCALL: reply.result = exempt_syscall(request.target, arguments); break;
        case ACTION_CALL: reply.result = call(vdso + request.target, arguments, &reply.errno_changed); break;
        case ACTION_CONTROL:
            watching = 1;
            reply.result = witnessed_syscall(request.target, arguments);
            watching = 0;
            break;
        case ACTION_LOOP:
            reply.result = timed_loop(request.way, vdso, request.target, arguments, request.count, &reply.timing);
            break;
        case ACTION_MARKED: /* a kernel trace shows two marks with nothing between them, then the call and a mark */
            SYS(getppid, 0), SYS(getppid, 0);
            reply.result = run_loop(request.way, vdso, request.target, arguments, 1);
            SYS(getppid, 0);
            break;
        case ACTION_SET_UP: reply.result = witness_arm(request.target); break;
        }
        reply.syscall_count = witness_take(reply.syscalls, COUNT(reply.syscalls));
        send(&reply, sizeof reply);
    }
    leave(0); /* as a library, we must not return: Python's shutdown would run under the witness */
}

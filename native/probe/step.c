/* Single-step one vDSO call in a child, and report its registers. vdsoscope/host/stepping.py is the other end.
 *
 * Nothing is decoded or written until the call is over, so that it has a chance to fit between two ticks. */
#include "probe.h"

enum { PTRACE_TRACEME = 0, PTRACE_SINGLESTEP = 9, PTRACE_GETREGSET = 0x4204, NT_PRSTATUS = 1 };
enum { SIGILL = 4, SIGTRAP = 5, SIGBUS = 7, SIGKILL = 9, SIGSEGV = 11, SIGCHLD = 17, SIGSTOP = 19, SIGSYS = 31 };
enum { STATUS_SIGNAL_MASK = 0x7f, STATUS_STOPPED = 0x7f, STATUS_CODE_SHIFT = 8, STATUS_CODE_MASK = 0xff };
enum { PR_SET_PDEATHSIG = 1, EINVAL = 22, EXIT_BY_SIGNAL = 128 };
enum { STATE_ARGUMENT = 3, STATE_SIZE_ARGUMENT = 4, MOST_ARGUMENTS = 5 };

/* They take the page faults, and getrandom's syscall for its first key. Three of 32 bytes also use up its batch, so
 * that the stepped call makes a new one. */
enum { WARM_UP_CALLS = 3 };

struct random_parameters {
    u32 state_size;
    u32 protection;
    u32 flags;
    u32 reserved[13];
};

static long call(word function, const long *arguments) {
    return call_directly(function, arguments, NULL);
}

static void add_random_state(word getrandom, long *arguments) {
    struct random_parameters wanted = {0};
    const long query[MOST_ARGUMENTS] = {0, 0, 0, (long)&wanted, -1};
    long error = call(getrandom, query);
    if (error) {
        leave(-error);
    }
    long state = SYS(mmap, 0, (long)wanted.state_size, (long)wanted.protection, (long)wanted.flags, -1, 0);
    if (failed(state)) {
        leave(-state);
    }
    arguments[STATE_ARGUMENT] = state;
    arguments[STATE_SIZE_ARGUMENT] = (long)wanted.state_size;
}

__attribute__((noreturn)) static void be_stepped(const struct step_request *request, const struct step_reply *reply) {
    long arguments[MOST_ARGUMENTS] = {0};
    word real_function = (word)(reply->vdso + request->function);

    SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
    for (u32 i = 0; i < COUNT(request->arguments); i++) {
        arguments[i] = (long)request->arguments[i];
        if (has_bit(request->pointers, i)) {
            arguments[i] += (long)reply->memory_address;
        }
    }
    if (request->wants_random_state) {
        add_random_state(real_function, arguments);
    }
    for (int i = 0; i < WARM_UP_CALLS; i++) {
        call(real_function, arguments);
    }
    long error = SYS(ptrace, PTRACE_TRACEME);
    if (error) {
        leave(-error);
    }
    SYS(kill, SYS(getpid, 0), SIGSTOP);
    call((word)(reply->image + request->function), arguments);
    leave(0);
}

/* The signal that has stopped the child. If it has ended or faulted, the probe ends as it did. */
static int await_stop(long child) {
    int status = 0;
    long waited = SYS(wait4, child, (long)&status);
    if (failed(waited)) {
        leave(-waited);
    }
    int killer = status & STATUS_SIGNAL_MASK;
    int code = status >> STATUS_CODE_SHIFT & STATUS_CODE_MASK;
    if (killer != STATUS_STOPPED) {
        leave(killer ? EXIT_BY_SIGNAL + killer : code);
    }
    if (code == SIGILL || code == SIGBUS || code == SIGSEGV || code == SIGSYS) {
        leave(EXIT_BY_SIGNAL + code);
    }
    return code;
}

static void control(long operation, long child, long address, long data) {
    long error = SYS(ptrace, operation, child, address, data);
    if (error) {
        leave(-error);
    }
}

/* Runs one instruction, and returns the address of the next. */
static word step(long child, struct step_registers *registers) {
    /* Any other signal, such as a terminal's SIGWINCH, stops the child before it has run anything. */
    do {
        control(PTRACE_SINGLESTEP, child, 0, 0);
    } while (await_stop(child) != SIGTRAP);

    word vector[2] = {(word)registers, sizeof *registers};
    word pc = 0;
    control(PTRACE_GETREGSET, child, NT_PRSTATUS, (long)vector);
    memcpy(&pc, (const u8 *)registers + REGISTER_PC * sizeof pc, sizeof pc);
    return pc;
}

/* The kernel returns from a copy's sysenter to the real vDSO, so both count. */
static bool is_inside(word pc, const struct step_request *request, const struct step_reply *reply) {
    return pc - (word)reply->image < request->image_size || pc - (word)reply->vdso < request->image_size;
}

static void follow(long child, const struct step_request *request, struct step_reply *reply) {
    word data_size = request->data_size;
    word data = (word)reply->image - data_size;
    u8 *before = map_zeros(2 * data_size + PAGE, false);
    u8 *after = before + data_size;
    struct step_registers *stops = map_zeros(request->most_stops * sizeof *stops, false);

    await_stop(child);
    while (step(child, &stops[0]) != reply->image + request->function) {
    }
    copy_data_pages(before, data, data_size);
    reply->stops = 1;
    while (!reply->returned && reply->stops < request->most_stops) {
        word pc = step(child, &stops[reply->stops]);
        reply->stops++;
        reply->returned = !is_inside(pc, request, reply);
    }
    copy_data_pages(after, data, data_size);
    memcpy(reply->memory, (const void *)(word)reply->memory_address, sizeof reply->memory);
    SYS(kill, child, SIGKILL);
    SYS(wait4, child, 0);

    send(reply, sizeof *reply);
    send(before, 2 * data_size);
    send(stops, reply->stops * sizeof *stops);
}

long step_call(void) {
    struct step_request request;
    struct step_reply reply = {0};

    if (!receive(&request, sizeof request)) {
        return -EINVAL;
    }
    reply.vdso = auxv_value(AT_SYSINFO_EHDR);
    reply.image = reply.vdso;
    reply.memory_address = (word)map_zeros(PAGE, true);
    if (request.on_copy) {
        long copy = copy_vdso((word)reply.vdso, request.data_size, request.image_size);
        if (failed(copy)) {
            return copy;
        }
        reply.image = (word)copy;
    }
    long child = SYS(clone, SIGCHLD);
    if (failed(child)) {
        return child;
    }
    if (child == 0) {
        be_stepped(&request, &reply);
    }
    follow(child, &request, &reply);
    return 0;
}

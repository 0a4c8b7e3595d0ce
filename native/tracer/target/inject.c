/* The steps are in such an order that the thread could be left alone after any of them: its mask is ours only while
 * its registers lead into the stub, and they lead there only while the stub is in place. */
#include "tracer/target/inject.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tracer/target/remote.h"
#include "tracer/target/rseq.h"
#include "tracer/target/step.h"

/* One of these follows a stub, so that a later tracer can find it. It can put back only zeros. */
static const u64 stub_over_zeros = 0x627574736f736476;
static const u64 stub_over_data = 0x425554536f736476;
static const u8 zeros[INJECTION_ROOM];

static bool is_in_stub(const struct injection *injection, word address) {
    return address - injection->stub.address < STUB_SIZE;
}

/* A filter has trapped our syscall, or the stub cannot be run. si_call_addr lies where si_addr does. */
static bool is_our_fault(const struct injection *injection, const siginfo_t *info) {
    return info->si_code > 0 && is_in_stub(injection, (word)info->si_addr);
}

/* At a stop for a signal: false if we have caused it, and it has been dropped. Otherwise it is to be passed on. */
static bool keep_signal(struct injection *injection, int signal) {
    /* It stops the process there and then, so a later SIGCONT finds all as it should be. */
    if (signal == SIGSTOP) {
        return true;
    }
    int tid = injection->tracee->tid;
    siginfo_t info = {0};
    ptrace(PTRACE_GETSIGINFO, tid, 0, &info);
    bool was_forced = (injection->blocked & bit_of_signal(signal)) != 0;
    if (was_forced || is_our_fault(injection, &info)) {
        collect_stop(injection->tracee);
        return false;
    }
    /* The kernel puts a signal back on its queue if it is blocked by the time that we pass it on. */
    injection->blocked |= bit_of_signal(signal);
    set_signal_mask(tid, injection->blocked);
    return true;
}

/* False if the thread has ended, or has faulted instead. */
static bool run_to_syscall_stop(struct injection *injection) {
    struct tracee *tracee = injection->tracee;
    int signal = 0;
    while (run_to_next_stop(tracee, PTRACE_SYSCALL, signal)) {
        if (is_syscall_stop(tracee->status)) {
            return true;
        }
        signal = signal_of(tracee->status);
        if (signal != 0 && !keep_signal(injection, signal)) {
            return false;
        }
    }
    return false;
}

/* Leaves the thread settled, or at the entry of a syscall whose real number could not be learnt otherwise. Signals are
 * not blocked yet: one that comes is delivered, and then the thread's registers are read afresh. */
static bool save_registers(struct injection *injection) {
    struct tracee *tracee = injection->tracee;
    struct registers *saved = &injection->saved_registers;
    do {
        if (event_of(tracee->status) != PTRACE_EVENT_STOP && !settle(tracee, signal_of(tracee->status))) {
            return false;
        }
        if (!read_registers(tracee->tid, saved)) {
            return false;
        }
        abort_critical_section(tracee->tid, saved);
        if (!may_hide_restart(tracee->tid, saved)) {
            return true;
        }
        if (!run_to_next_stop(tracee, PTRACE_SYSCALL, 0)) {
            return false;
        }
    } while (!is_syscall_stop(tracee->status));
    return learn_restart(tracee->tid, saved);
}

static bool place_stub(struct injection *injection, word address) {
    int tid = injection->tracee->tid;
    const struct registers *saved = &injection->saved_registers;
    if (saved->abi == ABI_COMPAT && address != (u32)address) {
        errno = EFAULT;
        return false;
    }
    if (!read_signal_mask(tid, &injection->saved_mask) || !peek(tid, address, injection->saved_bytes, INJECTION_ROOM)) {
        return false;
    }
    injection->stub = build_stub(tid, address, saved, injection->saved_mask);
    /* It is still in the stub of a tracer that was killed, and only that one knows its way back. */
    if (is_in_stub(injection, program_counter(saved))) {
        return true;
    }
    u8 bytes[INJECTION_ROOM];
    memcpy(bytes, injection->stub.bytes, STUB_SIZE);
    memcpy(bytes + STUB_SIZE, &stub_over_data, sizeof stub_over_data);
    if (memcmp(injection->saved_bytes, zeros, sizeof zeros) == 0) {
        memcpy(bytes + STUB_SIZE, &stub_over_zeros, sizeof stub_over_zeros);
    }
    return poke(tid, address, bytes, sizeof bytes);
}

static bool enter_stub(struct injection *injection) {
    int tid = injection->tracee->tid;
    /* To force a signal that is blocked, the kernel would reset the program's handler for it. */
    injection->blocked = ~(bit_of_signal(SIGSYS) | bit_of_signal(SIGSEGV));
    if (is_syscall_stop(injection->tracee->status)) {
        return cancel_syscall(tid, &injection->saved_registers, &injection->stub) &&
               set_signal_mask(tid, injection->blocked) && run_to_syscall_stop(injection);
    }
    injection->saved_vectors = save_vectors(tid);
    struct registers registers = aim_at(&injection->saved_registers, injection->stub.way_back);
    return write_registers(tid, &registers) && set_signal_mask(tid, injection->blocked);
}

bool begin_injection(struct injection *injection, struct tracee *tracee, word vdso_end) {
    *injection = (struct injection){.tracee = tracee, .memfd = -1};
    int error = ESRCH;
    if (save_registers(injection)) {
        if (!place_stub(injection, vdso_end - INJECTION_ROOM)) {
            error = errno;
        } else if (enter_stub(injection)) {
            return true;
        }
    }
    /* A stopped thread refuses a request only if it has been killed. */
    tracee->is_dead |= error == ESRCH;
    free(injection->saved_vectors.data);
    collect_stop(tracee);
    errno = error;
    return false;
}

static bool has_pending_fault(const struct injection *injection) {
    struct __ptrace_peeksiginfo_args next = {.nr = 1};
    siginfo_t info;
    while (ptrace(PTRACE_PEEKSIGINFO, injection->tracee->tid, &next, &info) == 1) {
        if (info.si_signo == SIGSYS && is_our_fault(injection, &info)) {
            return true;
        }
        next.off++;
    }
    return false;
}

static long run_syscall(struct injection *injection, const struct registers *before) {
    int tid = injection->tracee->tid;
    if (injection->tracee->is_dead || !write_registers(tid, before)) {
        return -ESRCH;
    }
    bool has_entered = run_to_syscall_stop(injection);
    bool has_returned = has_entered && run_to_syscall_stop(injection);
    struct registers after;
    if (injection->tracee->is_dead || !read_registers(tid, &after)) {
        return -ESRCH;
    }
    if (!has_returned) {
        return -EPERM;
    }
    /* A trapped syscall seems to return what that register held before. Its SIGSYS comes next, and is dropped. */
    if (syscall_result_register(&after) == syscall_result_register(before) && has_pending_fault(injection)) {
        run_to_syscall_stop(injection);
        return -EPERM;
    }
    return widen_result(after.abi, syscall_result_register(&after));
}

long inject(struct injection *injection, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]) {
    const struct stub *stub = &injection->stub;
    if (which == KNOWN_CLOSE && arguments[0] == (word)injection->memfd) {
        injection->memfd = -1;
    }
    word entry = stub->plain;
    if (injection->memfd >= 0) {
        entry = stub->holding;
    } else if (which == KNOWN_MEMFD_CREATE) {
        entry = stub->opening;
    }
    struct registers registers = aim_at(&injection->saved_registers, entry);
    load_syscall(&registers, which, arguments);
    long result = run_syscall(injection, &registers);
    if (entry == stub->opening && result >= 0) {
        injection->memfd = (int)result;
        poke(injection->tracee->tid, stub->memfd_place, &injection->memfd, sizeof injection->memfd);
    }
    return result;
}

/* Start the program's syscall again, for the kernel to interrupt as it did before. False if the thread is still in the
 * stub. The syscall that it enters there is replaced before a filter sees it. */
static bool leave_into_syscall(struct injection *injection) {
    int tid = injection->tracee->tid;
    const struct registers *saved = &injection->saved_registers;
    struct registers registers = aim_at_reentry(saved, &injection->stub);
    if (!write_registers(tid, &registers) || !run_to_syscall_stop(injection)) {
        return false;
    }
    set_signal_mask(tid, injection->saved_mask);
    reenter_syscall(tid, saved, &injection->stub);
    if (!injection->leaves_at_entry) {
        settle(injection->tracee, 0);
    }
    return true;
}

static void leave_by_registers(struct injection *injection) {
    int tid = injection->tracee->tid;
    if (settle(injection->tracee, 0)) {
        restore_vectors(tid, &injection->saved_vectors);
        set_signal_mask(tid, injection->saved_mask);
        write_registers(tid, &injection->saved_registers);
    }
}

void end_injection(struct injection *injection) {
    const struct tracee *tracee = injection->tracee;
    if (!tracee->is_dead) {
        bool has_left = must_reenter(tracee->tid, &injection->saved_registers) && leave_into_syscall(injection);
        if (!has_left) {
            leave_by_registers(injection);
        }
    }
    if (!tracee->is_dead) {
        poke(tracee->tid, injection->stub.address, injection->saved_bytes, INJECTION_ROOM);
    }
    collect_stop(tracee);
    free(injection->saved_vectors.data);
}

static u64 word_after_stub(int tid, word vdso_end) {
    return peek_integer(tid, vdso_end - sizeof(u64), sizeof(u64));
}

bool has_abandoned_stub(int tid, word vdso_end) {
    u64 found = word_after_stub(tid, vdso_end);
    return found == stub_over_zeros || found == stub_over_data;
}

void remove_abandoned_stub(int tid, word vdso_end) {
    if (word_after_stub(tid, vdso_end) == stub_over_zeros) {
        poke(tid, vdso_end - INJECTION_ROOM, zeros, sizeof zeros);
    }
}

/* What differs between the architectures. Each header gives:
 *
 *   function_of         the function that was called, or AT_FALLBACK
 *   TAKES_SHORTCUTS     whether hook/shortcuts.h can serve
 *   thunk_of            where the trampoline returns to
 *   argument_of, return_address_of, caller_stack_of, frame_pointer_of     at a function's start
 *   frame_pointer_home  where the trampoline has saved that register
 *   syscall_number_of, first_syscall_argument_of                          at a fallback
 *   thread_pointer      0 if it cannot be read
 *   thread_pointer_under_libc   for a thread that libc has surely set up
 *   strip_signature     a return address without what pointer authentication has added
 *   make_syscall        with three arguments, for a warp
 *   whole_seconds       of a positive number of nanoseconds
 *   relax               one turn of a spinning wait */
#ifndef HOOK_MACHINE_H
#define HOOK_MACHINE_H

#if defined(__x86_64__)
#include "hook/x86_64.h"
#elif defined(__i386__)
#include "hook/i386.h"
#else
#include "hook/aarch64.h"
#endif

/* Functions and syscalls both return in the first register. */
static inline void set_result(struct hook_frame *frame, long result) {
    anchor_of(frame)->spilled[SPILLED_RESULT] = (word)result;
}

#endif

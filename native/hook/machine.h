/* What differs between the architectures. Each header gives:
 *
 *   struct saved        what the thunk and the gate have pushed, from the lowest address up
 *   function_of         the function that was called, or AT_FALLBACK
 *   argument_of, return_address_of, caller_stack_of, frame_pointer_of     at a function's start
 *   syscall_number_of, syscall_argument_of (the first two)                at a fallback
 *   set_result          the register in which a function, or a syscall, returns
 *   thread_pointer      0 if it cannot be read
 *   increment           so that no signal handler, and if the counter is shared no thread, comes in between
 *   without_signature   a return address without what pointer authentication has added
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

#endif

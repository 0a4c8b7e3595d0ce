/* What taking a thread out of the hook needs to know of an architecture: its registers by number, its calls, and the
 * frames that the gate and the kernel put on a stack. frames_x86_64.c or frames_aarch64.c defines it. */
#ifndef TARGET_FRAMES_H
#define TARGET_FRAMES_H

#include "protocol/frame.h"
#include "tracer/target/registers.h"

/* By the numbers that instructions use. */
word register_value(const struct registers *registers, u32 number);
void set_register_value(struct registers *registers, u32 number, word value);

word frame_pointer(const struct registers *registers);
void set_stack_pointer(struct registers *registers, word address);

/* All that the gate has saved; not the stack pointer. */
void load_saved_registers(struct registers *registers, const struct hook_frame *frame);

/* Do what a return instruction would. */
bool emulate_return(int tid, struct registers *registers);

/* 0 where the return address is on the stack. */
word link_register(const struct registers *registers);

/* At a function's first instruction. */
word function_argument(int tid, const struct registers *registers, u32 index);

/* Just before a syscall instruction. */
u32 upcoming_syscall_number(const struct registers *registers);

/* Before a thread goes on elsewhere: the kernel must not restart its syscall, or finish its branch. */
void forget_interrupted_state(struct registers *registers);

/* In all that the program can see. */
bool are_same_registers(const struct registers *one, const struct registers *other);

/* For a thread that was stopped at PROGRESS_DECIDING. */
bool has_swap_happened(const struct registers *registers);

/* Then no call of the thread can be skipped or taken back. */
bool has_shadow_stack(int tid);

/* The bits of a return address that are no signature. */
word code_address_mask(int tid);

/* A signal's frame holds the program counter with this many bytes of its context on either side. */
enum { CONTEXT_REACH = 32 };

/* Whether the word at `place` is the program counter in a signal's frame. If so, gives the frame's stack pointer. */
bool is_saved_program_counter(enum abi abi, const u8 *place, word *saved_stack_pointer);

#endif

/* What taking a thread out of the hook needs to know of an architecture: its registers by number, its calls, and the
 * registers that the trampoline has put away. frames_x86_64.c or frames_aarch64.c defines it. */
#ifndef TARGET_FRAMES_H
#define TARGET_FRAMES_H

#include "protocol/frame.h"
#include "tracer/target/registers.h"

/* By the numbers that instructions use. */
word register_value(const struct registers *registers, u32 number);
void set_register_value(struct registers *registers, u32 number, word value);

word frame_pointer(const struct registers *registers);
void set_stack_pointer(struct registers *registers, word address);

/* Between them they load all but the stack pointer, if they are called in this order. */
void load_saved_registers(struct registers *registers, const struct hook_frame *frame);
void load_spilled_registers(struct registers *registers, const struct anchor *anchor);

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

#endif

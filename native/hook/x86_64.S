#include "config.inc"

#define FUNCTION_INDEX SIZE_OF_ANCHOR + 8 /* from the anchor: the thunk has pushed it, and then called */

.macro save number, register
    mov %\register, SAVED(\number)(%rbp)
.endm

.macro load number, register
    mov SAVED(\number)(%rbp), %\register
.endm

/* Those that the C may change, and that are not spilled. */
.macro each_scratch_register do
    \do 2, rdx
    \do 6, rsi
    \do 7, rdi
    \do 8, r8
    \do 9, r9
    \do 10, r10
    \do 11, r11
.endm

/* Puts the arena into rcx, and the index of this call's stack hint into eax. A fallback needs a second stack while its
 * call holds one, so the function counts too. */
.macro find_stack_hint
    mov %rsp, %rax
    shr $STACK_POINTER_SHIFT, %rax
    add config + SETTING(NONCE)(%rip), %eax
    xor FUNCTION_INDEX(%rsp), %eax
    imul $HASH_FACTOR, %eax, %eax
    shr $32 - STACK_HINT_BITS, %eax
    mov config + SETTING(ARENA)(%rip), %rcx
.endm

/* Called with the function's index pushed. Keeps every register; clears ZF if enter_hook() made the call.
 * struct trampoline_labels says what must hold at each label. */
trampoline:
    lea -SIZE_OF_ANCHOR(%rsp), %rsp
has_room:
    mov %rax, SPILLED(RESULT)(%rsp)
    mov %rcx, SPILLED(SCRATCH)(%rsp)
    mov %rbp, SPILLED(FRAME_POINTER)(%rsp)
has_spilled:
    movq $0, ANCHOR__PROGRESS(%rsp)
    mov config + SETTING(NONCE)(%rip), %eax
    xor %esp, %eax
    xor $MARK_IS_IDLE, %eax
    mov %rax, ANCHOR__MARK(%rsp) /* the upper half clears the count of tries */
has_anchor:
    find_stack_hint
    testl $TRACER_HAS_GONE, ARENA__LIFELINE(%rcx)
    jnz let_the_call_pass
    mov ARENA__STACK_HINTS(%rcx, %rax, 4), %eax
    jmp try_stack_eax

stack_is_claimed:
    find_stack_hint
    mov ANCHOR__FRAME(%rsp), %ebp
    cmp config + STACKS(COUNT)(%rip), %ebp
    jae all_are_claimed
    incl ANCHOR__FRAME(%rsp)
    imul config + STACKS(STEP)(%rip), %ebp
    mov %ebp, ARENA__STACK_HINTS(%rcx, %rax, 4)
    mov %ebp, %eax
try_stack_eax:
    and config + STACKS(MASK)(%rip), %eax
    mov config + STACKS(FIRST_FRAME)(%rip), %rbp
    sub %rax, %rbp
    mov config + SETTING(NONCE)(%rip), %ecx
    mov HOOK_FRAME__CLAIM(%rbp), %eax
    cmp %eax, %ecx
    je stack_is_claimed
    lock cmpxchg %ecx, HOOK_FRAME__CLAIM(%rbp)
is_claiming:
    jnz stack_is_claimed
has_claimed:
    each_scratch_register save
    save 3, rbx
    save 12, r12
    save 13, r13
    save 14, r14
    save 15, r15
    mov %rsp, HOOK_FRAME__ANCHOR(%rbp)
    movl $0, HOOK_FRAME__READING_MARK(%rbp)
    mov config + STACKS(FIRST_FRAME)(%rip), %eax
    sub %ebp, %eax
    mov %eax, ANCHOR__FRAME(%rsp)
    mov %rbp, %rsp
has_switched:
    mov %rbp, %rdi
    call enter_hook
    each_scratch_register load
    mov HOOK_FRAME__ANCHOR(%rbp), %rsp
is_back:
    movl $0, HOOK_FRAME__CLAIM(%rbp)
has_released:
    test %al, %al
restore_and_return:
    mov SPILLED(RESULT)(%rsp), %rax
    mov SPILLED(SCRATCH)(%rsp), %rcx
    mov SPILLED(FRAME_POINTER)(%rsp), %rbp
    lea SIZE_OF_ANCHOR(%rsp), %rsp
trampoline_returns:
    ret

/* As at has_anchor, up to the end of the trampoline. */
all_are_claimed:
    movl $1, ARENA__CALLS_MISSED(%rcx)
let_the_call_pass:
    xor %eax, %eax
    jmp restore_and_return

#include "x86_64_callers.inc"
#include "x86_64_warp.inc"
trampoline_ends:

/* See real.h. The anchor's size keeps the stack aligned as the program had it. */
.globl call_on_program_stack
.hidden call_on_program_stack
call_on_program_stack:
    push %rbx
    mov %rsp, %rbx
    mov HOOK_FRAME__ANCHOR(%r9), %rsp
    call *HOOK_FRAME__CALLEE(%r9)
    mov %rbx, %rsp
    pop %rbx
    ret

/* Never run here: Python copies it into clock_gettime's thunk, after an instruction that puts the config into rcx.
 * It counts a call whose thread's slot is at hand, as known_slot() and count_call() would, and any other goes on at its
 * end. It uses no stack, and only registers that any C function may change and that hold no argument of this one.
 * The function's read of the counter waits for all of it, so each instruction shows in the time of a call. */
#define ROOM_FOR_FIRST_INSTRUCTIONS 48
#define INT3 0xcc
#define WORD_SIZE 8
#define WORDS_PER_COUNTER 2
.if FUNCTION_CLOCK_GETTIME != 0 || SIZE_OF_COUNTER != WORDS_PER_COUNTER * WORD_SIZE
.error "the quick count takes clock_gettime's counters to be a slot's first, and relies on their size"
.endif
quick_start:
    cmp SETTING(QUICK_CLOCKS)(%rcx), %edi
    jae is_not_counted_quickly
    mov SETTING(ARENA)(%rcx), %r8
    mov SETTING(SPACE)(%rcx), %r9d
    imul $SIZE_OF_SLOT, %r9d, %eax
    movzwl ARENA__SLOTS + SLOT__SOLE_THREAD(%r8, %rax), %eax
    and SETTING(SLOT_MASK)(%rcx), %eax
    jz quick_gap_end
count_in_slot_eax:
    testb $MODE_CALLER, SETTING(MODE)(%rcx)
    jnz go_to_quick_caller
    imul $COUNTERS_PER_SLOT * WORDS_PER_COUNTER, %eax, %eax
    lea (%rax, %rdi, WORDS_PER_COUNTER), %eax
    incq ARENA__COUNTERS + COUNTER__CALLS(%r8, %rax, WORD_SIZE)
quick_gap:
    .skip ROOM_FOR_FIRST_INSTRUCTIONS, INT3
quick_gap_end:
    testb $MODE_FSGSBASE, SETTING(MODE)(%rcx)
    jz quick_end
    rdfsbase %rdx
    mov %rdx, %rax
    shr $THREAD_POINTER_SHIFT, %rax
    jz quick_end
    add %r9d, %eax
    imul $HASH_FACTOR, %eax, %eax
    shr $32 - HINT_BITS, %eax
    movzwl ARENA__HINTS(%r8, %rax, 2), %eax
    and SETTING(SLOT_MASK)(%rcx), %eax
    imul $SIZE_OF_SLOT, %eax, %r10d
    cmp %rdx, ARENA__SLOTS + SLOT__THREAD_POINTER(%r8, %r10)
    jne quick_end
    cmp %r9w, ARENA__SLOTS + SLOT__SPACE(%r8, %r10)
    je count_in_slot_eax
    jmp quick_end
is_not_counted_quickly:
    testl $MODE_WARP, SETTING(MODE)(%rcx)
    jz quick_end
    mov CONFIG__TRAMPOLINE + TRAMPOLINE_LABELS__QUICK_WARP(%rcx), %edx
    jmp go_to_label_in_edx
go_to_quick_caller:
    mov CONFIG__TRAMPOLINE + TRAMPOLINE_LABELS__QUICK_CALLER(%rcx), %edx
go_to_label_in_edx:
    lea quick_end(%rip), %r11
    add %rdx, %rcx
    jmp *%rcx
quick_end:

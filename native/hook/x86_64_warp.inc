/* The quick way into a warp, for clock_gettime. It claims no stack, and runs warp_quickly() on the program's own.
 *
 * The function's thunk jumps here with its own quick_end in r11. A read can always start again, so the tracer may send
 * a thread back there at any instruction. Between the two labels, it first takes the registers from the frame. */
#define WARP_SAVED(place) WARP_FRAME__REGISTERS + 8 * place

/* In the order of struct warp_frame. */
.macro each_kept_register do
    \do 0, rbx
    \do 1, rbp
    \do 2, rsi
    \do 3, rdi
    \do 4, r11
    \do 5, r12
    \do 6, r13
    \do 7, r14
    \do 8, r15
.endm

.macro keep_in_red_zone place, register
    mov %\register, WARP_SAVED(\place) - SIZE_OF_WARP_FRAME(%rsp)
.endm

quick_warp:
    lea quick_gap - quick_end(%r11), %rdx
    cmp $WARPED_CLOCK_ROOM, %edi
    jae clock_is_true
    mov config + SETTING(WARPED_CLOCKS)(%rip), %eax
    bt %edi, %eax
    jnc clock_is_true
    each_kept_register keep_in_red_zone
    lea -SIZE_OF_WARP_FRAME(%rsp), %rsp
quick_warp_has_frame:
    mov config + SETTING(NONCE)(%rip), %eax
    xor %esp, %eax
    xor $MARK_IS_READING_CLOCK, %eax
    mov %eax, WARP_FRAME__MARK(%rsp)
    call warp_quickly
    movl $0, WARP_FRAME__MARK(%rsp)
    mov WARP_SAVED(2)(%rsp), %rsi
    mov WARP_SAVED(3)(%rsp), %rdi
    mov WARP_SAVED(4)(%rsp), %r11
    lea SIZE_OF_WARP_FRAME(%rsp), %rsp
quick_warp_has_no_frame:
    test %eax, %eax
    jnz quick_warp_fails
    ret
quick_warp_fails:
    jmp *%r11
clock_is_true:
    jmp *%rdx

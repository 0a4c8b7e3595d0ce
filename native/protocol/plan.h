/* How to hook one vDSO image. Python works it out, and the tracer applies it to every process that has the image. */
#ifndef PROTOCOL_PLAN_H
#define PROTOCOL_PLAN_H

#include "protocol/types.h"

/* The code follows, then the relocations, then the moves. */
struct plan_header {
    u32 code_size; /* a multiple of 4 */
    u32 relocation_count;
    u32 move_count;
    u32 syscall_offset; /* of a syscall instruction in the vDSO that no patch touches, for the set-up to borrow */
};

enum relocation_form {
    RELOCATION_FORM_BITS_32,
    RELOCATION_FORM_BITS_64,
    RELOCATION_FORM_AARCH64_BRANCH,
};

/* The code is assembled as if it and the vDSO both lay at 0. Each address is added this many times: -1, 0 or 1. */
struct relocation {
    u32 offset;
    u32 form;
    i32 vdso_factor;
    i32 code_factor;
};

/* An instruction that a patch covers, and its copy in the code. */
struct move {
    u32 vdso_offset;
    u32 code_offset;
};

#endif

/* The vDSO functions that can be hooked. The build writes function_table.h from vdsoscope/calls.py. */
#ifndef PROTOCOL_FUNCTIONS_H
#define PROTOCOL_FUNCTIONS_H

#include "protocol/types.h"

enum { MOST_ARGUMENTS = 5 };

struct function_traits {
    u8 argument_count;
    bool takes_clock;          /* as its first argument */
    bool has_wide_timespec;    /* 64 bits a field, on a 32-bit ABI too */
    bool returns_long;         /* otherwise the upper half of the result means nothing */
    u8 clock_functions_before; /* how many earlier functions take a clock */
};

#include "function_table.h"

_Static_assert(FUNCTION_COUNT <= 32, "a set of functions is a u32");

static inline const struct function_traits *traits_of(u32 function) {
    static const struct function_traits table[FUNCTION_COUNT] = {FUNCTION_TRAITS};
    return &table[function];
}

static inline bool takes_clock(u32 function) {
    return traits_of(function)->takes_clock;
}

#endif

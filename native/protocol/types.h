/* Integers that 32- and 64-bit code lay out alike, and the atomic operations on memory that both share.
 * The hook has no libc, so nothing in protocol/ includes a system header. */
#ifndef PROTOCOL_TYPES_H
#define PROTOCOL_TYPES_H

typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __INT16_TYPE__ i16;
typedef __UINT32_TYPE__ u32;
typedef __INT32_TYPE__ i32;
typedef __UINT64_TYPE__ u64 __attribute__((aligned(8)));
typedef __INT64_TYPE__ i64 __attribute__((aligned(8)));

/* An address or a register. Its width differs, so no shared struct holds one. */
typedef unsigned long word;

/* A syscall that fails returns minus its errno, which is at most this. */
enum { LARGEST_ERRNO = 4095 };

#if __STDC_HOSTED__
#include <stdbool.h>
#include <stddef.h>
#else
#define bool _Bool
#define true 1
#define false 0
#define NULL ((void *)0)
#define offsetof(type, member) __builtin_offsetof(type, member)
#endif

enum { CACHE_LINE = 64, SMALLEST_PAGE = 4096 };

/* The exit status of a helper that has run out of memory. It is the number of ENOMEM. */
enum { EXIT_NO_MEMORY = 12 };

#define MICROSECOND 1000ULL
#define MILLISECOND 1000000ULL
#define SECOND 1000000000ULL

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))
#define ON_ITS_OWN_CACHE_LINE __attribute__((aligned(CACHE_LINE)))
#define ALWAYS_INLINE static inline __attribute__((always_inline))

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)

static inline bool has_bit(u32 bits, u32 index) {
    return (bits >> index & 1U) != 0;
}

#endif

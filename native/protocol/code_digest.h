/* The key of the rule for a place in Python code: a 64-bit hash of what its name and line follow from. */
#ifndef PROTOCOL_CODE_DIGEST_H
#define PROTOCOL_CODE_DIGEST_H

#include "protocol/cpython.h"

#define DIGEST_FACTOR 0x9e3779b97f4a7c15ULL /* 2^64 / golden ratio */

/* A sum of terms that do not wait for each other, so the CPU works on several at once. */
struct digest {
    u64 sum;
    u64 salt; /* differs for each term, so that their order counts */
};

ALWAYS_INLINE void digest_word(struct digest *digest, u64 value) {
    enum { HALF = 32 };
    digest->salt += DIGEST_FACTOR;
    u64 term = (value ^ digest->salt) * DIGEST_FACTOR;
    term = (term ^ term >> HALF) * DIGEST_FACTOR;
    digest->sum += term ^ term >> HALF;
}

/* The text is in this process. It is aligned, so its last word can be read whole. */
ALWAYS_INLINE void digest_text(struct digest *digest, struct text text) {
    enum { BITS_PER_BYTE = 8 };
    const u64 *words = (const u64 *)text.start;
    u32 whole_words = text.size / sizeof(u64);
    for (u32 i = 0; i < whole_words; i++) {
        digest_word(digest, words[i]);
    }
    u64 rest = 0;
    u32 rest_bits = text.size % sizeof(u64) * BITS_PER_BYTE;
    if (rest_bits != 0) {
        rest = words[whole_words] & ((1ULL << rest_bits) - 1);
    }
    /* The last byte is free, and marks where the text ends. */
    u64 mark = rest_bits | text.width;
    digest_word(digest, rest | mark << ((sizeof(u64) - 1) * BITS_PER_BYTE));
}

ALWAYS_INLINE word digest_of_code(u32 interpreter, const struct code_place *place) {
    enum { HALF = 32 };
    struct digest digest = {0};
    digest_word(&digest, (u64)interpreter << HALF | (u32)place->first_line);
    digest_text(&digest, place->name);
    digest_text(&digest, place->file);
    digest_text(&digest, place->lines);
    return (word)digest.sum;
}

#endif

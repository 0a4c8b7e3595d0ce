/* The hook's settings that can change while threads run. Those in config.h are written only while all are stopped.
 *
 * The tracer can be killed in the middle of a change, and a thread must never read half of one. So there are two
 * copies. The tracer writes the one that is not in use, and then makes it the current one with a single store. */
#ifndef PROTOCOL_LIVE_SETTINGS_H
#define PROTOCOL_LIVE_SETTINGS_H

#include "protocol/types.h"

/* Add members freely. */
struct live_settings {
    u32 is_patient;      /* a thread may wait for room in the ring */
    u32 awaits_walks;    /* a thread may wait for the answer to a walk request */
    u32 counter_is_safe; /* the tracer sees every syscall, and none has forbidden the CPU's counter */
};

/* The hook has no memcpy, and no thread may see a word half written. */
union live_words {
    struct live_settings settings;
    u32 words[sizeof(struct live_settings) / sizeof(u32)];
};

struct published_settings {
    u32 generation; /* its lowest bit is the index of the current copy */
    union live_words copies[2];
};

/* Only the tracer's main thread calls this. */
static inline void publish_live_settings(struct published_settings *published, struct live_settings settings) {
    const union live_words fresh = {.settings = settings};
    u32 generation = LOAD(published->generation) + 1;
    for (u32 i = 0; i < LENGTH_OF(fresh.words); i++) {
        STORE(published->copies[generation % 2].words[i], fresh.words[i]);
    }
    STORE(published->generation, generation);
}

/* It reads again only if the tracer has completed a change meanwhile, so it never waits for the tracer. */
ALWAYS_INLINE struct live_settings read_live_settings(const struct published_settings *published) {
    union live_words copy;
    u32 generation = 0;
    do {
        generation = LOAD(published->generation);
        for (u32 i = 0; i < LENGTH_OF(copy.words); i++) {
            copy.words[i] = LOAD(published->copies[generation % 2].words[i]);
        }
    } while (LOAD(published->generation) != generation);
    return copy.settings;
}

#endif

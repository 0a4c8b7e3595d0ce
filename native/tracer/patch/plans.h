/* The plan for each vDSO image that has been met. Python is asked once for each; the main thread owns the answers. */
#ifndef PATCH_PLANS_H
#define PATCH_PLANS_H

#include "tracer/base/link.h"

struct plan {
    struct plan *next;
    u32 number;
    struct bytes image;
    bool can_hook; /* if not, what follows is empty */
    struct plan_header header;
    const u8 *code;
    const struct relocation *relocations;
    const struct exit *exits;
};

struct plans {
    struct link *link;
    struct plan *known;
    u32 count;
};

const struct plan *plan_for(struct plans *plans, const u8 *image, size_t size);

/* The whole of the code mapping, as it must be at that address. The caller frees it. */
u8 *relocate_code(const struct plan *plan, word address);

static inline const struct config *config_of(const u8 *code) {
    return (const struct config *)code;
}

/* NULL if a thread at that offset in the vDSO is where it could be without us. */
const struct exit *exit_at(const struct plan *plan, word offset);

#endif

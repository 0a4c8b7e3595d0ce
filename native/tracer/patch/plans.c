#include "tracer/patch/plans.h"

#include <string.h>
#include <unistd.h>

#include "common/memory.h"

static void unpack(struct plan *plan, struct bytes answer) {
    const struct plan_header *header = answer.start;
    if (answer.size < sizeof *header || header->code_size > CODE_MAPPING_SIZE ||
        answer.size != sizeof *header + header->code_size + header->relocation_count * sizeof(struct relocation) +
                           header->exit_count * sizeof(struct exit)) {
        _exit(TRACER_EXIT_BAD_MESSAGE);
    }
    plan->can_hook = true;
    plan->header = *header;
    plan->code = (const u8 *)(header + 1);
    plan->relocations = (const struct relocation *)(plan->code + header->code_size);
    plan->exits = (const struct exit *)(plan->relocations + header->relocation_count);
}

const struct plan *plan_for(struct plans *plans, const u8 *image, size_t size) {
    for (const struct plan *plan = plans->known; plan != NULL; plan = plan->next) {
        if (plan->image.size == size && memcmp(plan->image.start, image, size) == 0) {
            return plan;
        }
    }
    struct plan *plan = allocate(sizeof *plan);
    plan->number = plans->count;
    plan->image = (struct bytes){.start = allocate(size), .size = size};
    memcpy(plan->image.start, image, size);
    struct bytes answer = link_ask(plans->link, MESSAGE_PLAN, image, size);
    if (answer.start != NULL) {
        unpack(plan, answer);
    }
    plan->next = plans->known;
    plans->known = plan;
    plans->count++;
    return plan;
}

u8 *relocate_code(const struct plan *plan, word address) {
    u8 *copy = allocate(CODE_MAPPING_SIZE);
    memcpy(copy, plan->code, plan->header.code_size);
    for (u32 i = 0; i < plan->header.relocation_count; i++) {
        const struct relocation *relocation = &plan->relocations[i];
        u64 value = 0;
        memcpy(&value, copy + relocation->offset, relocation->size);
        value += address;
        memcpy(copy + relocation->offset, &value, relocation->size);
    }
    memcpy(copy + offsetof(struct config, memfd_name), MEMFD_NAME, sizeof MEMFD_NAME);
    return copy;
}

const struct exit *exit_at(const struct plan *plan, word offset) {
    for (const struct exit *exit = plan->exits; exit < plan->exits + plan->header.exit_count; exit++) {
        if (offset >= exit->start && offset < exit->end) {
            return exit;
        }
    }
    return NULL;
}

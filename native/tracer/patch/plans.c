#include "tracer/patch/plans.h"

#include <string.h>
#include <unistd.h>

#include "tracer/base/memory.h"

static void unpack(struct plan *plan, struct bytes answer) {
    const struct plan_header *header = answer.start;
    if (answer.size < sizeof *header || header->code_size > CODE_MAPPING_SIZE ||
        answer.size != sizeof *header + header->code_size + header->relocation_count * sizeof(struct relocation) +
                           header->move_count * sizeof(struct move)) {
        _exit(TRACER_EXIT_BAD_MESSAGE);
    }
    plan->can_hook = true;
    plan->header = *header;
    plan->code = (const u8 *)(header + 1);
    plan->relocations = (const struct relocation *)(plan->code + header->code_size);
    plan->moves = (const struct move *)(plan->relocations + header->relocation_count);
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

static void relocate_one(u8 *place, enum relocation_form form, u64 shift) {
    enum { BRANCH_FIELD = 0x3ffffff, INSTRUCTION_SIZE = 4 };
    size_t size = sizeof(u32);
    if (form == RELOCATION_FORM_BITS_64) {
        size = sizeof(u64);
    }
    u64 value = 0;
    memcpy(&value, place, size);
    if (form == RELOCATION_FORM_AARCH64_BRANCH) {
        u64 opcode = value & ~(u64)BRANCH_FIELD;
        value = opcode | ((value + shift / INSTRUCTION_SIZE) & BRANCH_FIELD);
    } else {
        value += shift;
    }
    memcpy(place, &value, size);
}

u8 *relocate_code(const struct plan *plan, word vdso, word code) {
    u8 *copy = allocate(plan->header.code_size);
    memcpy(copy, plan->code, plan->header.code_size);
    for (u32 i = 0; i < plan->header.relocation_count; i++) {
        const struct relocation *relocation = &plan->relocations[i];
        u64 shift = relocation->vdso_factor * vdso + relocation->code_factor * code;
        relocate_one(copy + relocation->offset, relocation->form, shift);
    }
    memcpy(copy + offsetof(struct config, memfd_name), MEMFD_NAME, sizeof MEMFD_NAME);
    return copy;
}

#include "tracer/patch/occupants.h"

#include <stdlib.h>

#include "protocol/frame.h"
#include "tracer/base/memory.h"
#include "tracer/target/remote.h"
#include "tracer/target/stack_scan.h"

struct search {
    struct stack_visitor visitor;
    const struct survey *survey;
    const struct plan *plan;
    int tid;
    struct occupants found;
};

static void note_detour(struct search *search, word offset, word saved_at) {
    struct occupants *found = &search->found;
    for (u32 i = 0; i < search->plan->header.move_count; i++) {
        if (search->plan->moves[i].original == offset) {
            found->detours = reallocate(found->detours, (found->detour_count + 1) * sizeof *found->detours);
            found->detours[found->detour_count] = (struct detour){search->tid, saved_at, search->plan->moves[i]};
            found->detour_count++;
        }
    }
}

static bool is_in_thunks_of(const struct leftover *leftover, word offset) {
    const struct hook_layout *layout = &config_of(leftover->copy)->layout;
    return leftover->is_current && offset - layout->thunks < layout->thunks_size;
}

static void visit_continuation(struct stack_visitor *visitor, struct continuation continuation) {
    struct search *search = (struct search *)visitor;
    const struct survey *survey = search->survey;
    word offset = continuation.program_counter - survey->vdso;
    for (u32 i = 0; i < survey->leftover_count; i++) {
        const struct leftover *leftover = &survey->leftovers[i];
        bool is_in_thunks = is_in_thunks_of(leftover, offset);
        search->found.is_in_thunks |= is_in_thunks;
        search->found.is_in_leftover[i] |=
            is_in_thunks || continuation.program_counter - leftover->code < CODE_MAPPING_SIZE;
    }
    if (offset < survey->vdso_size) {
        search->found.is_in_thunks |= offset >= survey->vdso_size - KEPT_FOR_INJECTION;
        note_detour(search, offset, continuation.saved_at);
        search->found.has_short_stack |= !is_readable(search->tid, continuation.stack_pointer + FURTHEST_FRAME);
    }
}

/* A thread in the vDSO's own code may have been called by a hook, which only the mark of its frame shows. */
static void visit_word(struct stack_visitor *visitor, word address, word value) {
    struct search *search = (struct search *)visitor;
    for (u32 i = 0; i < search->survey->leftover_count; i++) {
        u32 nonce = config_of(search->survey->leftovers[i].copy)->settings.nonce;
        search->found.is_in_leftover[i] |= nonce != 0 && ((address ^ value) & ~(word)MARK_IS_BURIED) == nonce;
    }
}

struct occupants find_occupants(struct thread_list threads, const struct survey *survey, const struct plan *plan) {
    struct search search = {.visitor = {visit_continuation, visit_word}, .survey = survey, .plan = plan};
    for (size_t i = 0; i < threads.count; i++) {
        struct registers registers;
        search.tid = threads.tids[i];
        if (read_registers(search.tid, &registers)) {
            scan_stack(search.tid, &registers, &survey->maps, &search.visitor);
        }
    }
    return search.found;
}

void forget_occupants(struct occupants *occupants) {
    free(occupants->detours);
}

bool is_anyone_inside(const struct occupants *occupants) {
    bool is_inside = occupants->is_in_thunks;
    for (u32 i = 0; i < MOST_LEFTOVERS; i++) {
        is_inside |= occupants->is_in_leftover[i];
    }
    return is_inside;
}

bool has_handler_over_patch(const struct occupants *occupants) {
    bool is_found = false;
    for (size_t i = 0; i < occupants->detour_count; i++) {
        is_found |= occupants->detours[i].saved_at != 0;
    }
    return is_found;
}

/* The two addresses are in one mapping, so they differ only in the lower half, which a 32-bit frame has too. */
static void change_saved_address(int tid, word saved_at, word from, word to) {
    u32 present = 0;
    u32 wanted = (u32)to;
    if (peek(tid, saved_at, &present, sizeof present) && present == (u32)from) {
        poke(tid, saved_at, &wanted, sizeof wanted);
    }
}

bool take_detours(const struct occupants *occupants, word vdso, struct detours *taken) {
    bool has_room = true;
    for (size_t i = 0; i < occupants->detour_count; i++) {
        const struct detour *detour = &occupants->detours[i];
        struct registers registers;
        if (detour->saved_at == 0 && read_registers(detour->tid, &registers)) {
            set_program_counter(&registers, vdso + detour->move.copy);
            write_registers(detour->tid, &registers);
            continue;
        }
        change_saved_address(detour->tid, detour->saved_at, vdso + detour->move.original, vdso + detour->move.copy);
        has_room &= taken->count < MOST_DETOURS;
        if (has_room) {
            taken->list[taken->count] = *detour;
            taken->count++;
        }
    }
    return has_room;
}

void undo_detours(int tid, word vdso, const struct detours *taken) {
    for (const struct detour *detour = taken->list; detour < taken->list + taken->count; detour++) {
        change_saved_address(tid, detour->saved_at, vdso + detour->move.copy, vdso + detour->move.original);
    }
}

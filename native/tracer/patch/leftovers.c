#include "tracer/patch/leftovers.h"

#include "protocol/frame.h"
#include "tracer/patch/plans.h"
#include "tracer/target/inject.h"
#include "tracer/target/memory_scan.h"

struct search {
    struct memory_query query; /* first, so that the tests below can get from it to the survey */
    const struct survey *survey;
};

typedef bool word_test(const struct memory_query *query, word address, word value);

static const struct survey *survey_of(const struct memory_query *query) {
    return ((const struct search *)query)->survey;
}

static bool is_ours(const struct memory_query *query, const struct mapping *mapping) {
    (void)query;
    return is_of_our_memfd(mapping);
}

static bool is_the_programs(const struct memory_query *query, const struct mapping *mapping) {
    return !is_ours(query, mapping);
}

/* A context that is further into the hook than its trampoline holds a claim. */
static bool points_into_thunks_or_trampoline(const struct memory_query *query, word address, word value) {
    (void)address;
    const struct survey *survey = survey_of(query);
    for (u32 i = 0; i < survey->leftover_count; i++) {
        const struct leftover *leftover = &survey->leftovers[i];
        const struct config *config = config_of(leftover->copy);
        if (value - (leftover->code + config->trampoline.start) < config->trampoline.end - config->trampoline.start) {
            return true;
        }
        if (leftover->is_current && value - (survey->vdso + config->layout.thunks) < config->layout.thunks_size) {
            return true;
        }
    }
    return false;
}

static bool is_claim(const struct memory_query *query, word address, word value) {
    const struct survey *survey = survey_of(query);
    for (u32 i = 0; i < survey->leftover_count; i++) {
        const struct hook_settings *settings = &config_of(survey->leftovers[i].copy)->settings;
        word distance = settings->stacks.first_frame + offsetof(struct hook_frame, claim) - address;
        if ((distance & ~(word)settings->stacks.mask) == 0 && (u32)value == settings->nonce) {
            return true;
        }
    }
    return false;
}

static bool points_into_stub(const struct memory_query *query, word address, word value) {
    (void)address;
    const struct survey *survey = survey_of(query);
    return value - (survey->vdso + survey->vdso_size - INJECTION_ROOM) < STUB_SIZE;
}

static struct search search_for(int tid, const struct survey *survey, word_test *is_match) {
    struct registers registers = {0};
    read_registers(tid, &registers);
    struct memory_query query = {
        .word_size = word_size_of(registers.abi), .is_in_scope = is_the_programs, .is_match = is_match};
    return (struct search){.query = query, .survey = survey};
}

static bool is_any_thread_at_match(const struct search *search, struct thread_list threads) {
    for (size_t i = 0; i < threads.count; i++) {
        struct registers registers;
        if (read_registers(threads.tids[i], &registers) &&
            search->query.is_match(&search->query, 0, program_counter(&registers))) {
            return true;
        }
    }
    return false;
}

static enum use use_of(int tid, const struct search *search, struct thread_list threads) {
    if (is_any_thread_at_match(search, threads)) {
        return USE_BY_CALL;
    }
    if (may_have_match(tid, &search->survey->maps, &search->query)) {
        return USE_MAY_BE_PARKED;
    }
    return USE_NONE;
}

enum use use_of_earlier_hooks(int tid, const struct survey *survey, struct thread_list threads) {
    /* Whoever removed the thunks had found that nobody could come back. */
    if (current_leftover(survey) == NULL) {
        return USE_NONE;
    }
    struct search claims = search_for(tid, survey, is_claim);
    claims.query.is_in_scope = is_ours;
    if (may_have_match(tid, &survey->maps, &claims.query)) {
        return USE_BY_CALL;
    }
    struct search pointers = search_for(tid, survey, points_into_thunks_or_trampoline);
    return use_of(tid, &pointers, threads);
}

enum use use_of_abandoned_stub(int tid, const struct survey *survey, struct thread_list threads) {
    if (!has_abandoned_stub(tid, survey->vdso + survey->vdso_size)) {
        return USE_NONE;
    }
    struct search pointers = search_for(tid, survey, points_into_stub);
    return use_of(tid, &pointers, threads);
}

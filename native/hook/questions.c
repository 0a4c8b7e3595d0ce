#include "hook/questions.h"

#include "hook/real.h"
#include "hook/tables.h"

enum { SPINS_BETWEEN_LOOKS = 16 };

/* After a wait has run out, none follows until the tracer has answered something. */
static __attribute__((noinline)) bool wait_for_answer(struct arena *arena, const struct rule *rule) {
    u32 answers = LOAD(arena->answers);
    if (arena->unanswered_at == answers + 1) {
        return false;
    }
    u64 patience = ATTACHED_PATIENCE;
    if (arena->is_patient) {
        patience = PATIENCE;
    }
    u64 start = coarse_time();
    while (start != 0 && coarse_time() - start < patience && LOAD(arena->is_listening)) {
        if (LOAD(rule->state) == RULE_STATE_ANSWERED) {
            return true;
        }
        for (int spin = 0; spin < SPINS_BETWEEN_LOOKS; spin++) {
            relax();
        }
    }
    arena->unanswered_at = answers + 1;
    return false;
}

/* A library may have been unloaded, and another put in its place. */
static bool still_holds(const struct rule *rule) {
    typedef u64 unaligned_u64 __attribute__((aligned(1)));
    if (rule->topic != RULE_TOPIC_RETURN_ADDRESS || !(rule->step.flags & STEP_IS_CHECKED)) {
        return true;
    }
    if (*(const unaligned_u64 *)(word)(rule->address - sizeof(u64)) != rule->step.code) {
        return false;
    }
    return rule->step.mark_address == 0 || *(const unaligned_u64 *)(word)rule->step.mark_address == rule->step.mark;
}

/* The new rule's place; 0 if there is no room. */
static __attribute__((noinline)) u32 ask(struct arena *arena, enum rule_topic topic, word address, u32 tid) {
    u32 place = take_place(&arena->rules_used, RULE_ROOM);
    if (place != 0) {
        struct rule *rule = &arena->rule_table.rules[place];
        rule->address = address;
        rule->tid = tid;
        rule->topic = topic;
        STORE(rule->state, RULE_STATE_ASKED);
    }
    return place;
}

ALWAYS_INLINE const struct rule *look_up(struct arena *arena, enum rule_topic topic, word address, u32 tid) {
    struct rule_table *table = &arena->rule_table;
    u32 hash = hash_in(0, (u32)address ^ (u32)((u64)address >> 32));
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 *link = &table->index[link_index(hash, probe, RULE_ROOM)];
        u32 place = LOAD(*link) % RULE_ROOM;
        if (place == 0) {
            place = ask(arena, topic, address, tid);
            if (place == 0) {
                return NULL;
            }
            STORE(*link, place);
        }
        const struct rule *rule = &table->rules[place];
        if (rule->address != address || rule->topic != topic) {
            continue;
        }
        if (LOAD(rule->state) != RULE_STATE_ANSWERED && !wait_for_answer(arena, rule)) {
            return NULL;
        }
        if (still_holds(rule)) {
            return rule;
        }
    }
    return NULL;
}

const struct step *step_for(struct arena *arena, word return_address, u32 tid) {
    const struct rule *rule = look_up(arena, RULE_TOPIC_RETURN_ADDRESS, return_address, tid);
    if (rule == NULL) {
        return NULL;
    }
    return &rule->step;
}

bool is_page_readable(struct arena *arena, word page, u32 tid) {
    const struct rule *rule = look_up(arena, RULE_TOPIC_PAGE, page, tid);
    return rule != NULL && rule->page_is_readable;
}

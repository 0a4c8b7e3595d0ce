/* Find or add a key in the arena's tables. The hook does, and the tracer when it walks a stack itself.
 *
 * The tables only grow, and need no lock: threads that race may add one key twice, and the tracer adds the two up. */
#ifndef PROTOCOL_TABLES_H
#define PROTOCOL_TABLES_H

#include "protocol/arena.h"

enum { MOST_PROBES = 64 };

static inline u32 hash_in(u32 hash, u32 value) {
    return (hash + value) * HASH_FACTOR;
}

/* Where in an index of twice `room` links a key is looked for. The high bits of a hash are its best. */
static inline u32 link_index(u32 hash, u32 probe, u32 room) {
    enum { HASH_BITS = 32 };
    u32 first = (u32)(((u64)hash * 2 * room) >> HASH_BITS);
    return (first + probe) & (2 * room - 1);
}

/* A new place in a table of `room` places; 0 if it is full. */
static inline u32 take_place(u32 *used, u32 room) {
    /* Looking first keeps the count from growing for ever, and wrapping round, once the table is full. */
    if (*used >= room - 1) {
        return 0;
    }
    u32 place = __atomic_add_fetch(used, 1, __ATOMIC_RELAXED);
    if (place >= room) {
        return 0;
    }
    return place;
}

static inline u32 hash_of_key(const struct entry_key *key) {
    u32 hash = hash_in(0, key->function);
    hash = hash_in(hash, (u32)key->clock);
    hash = hash_in(hash, key->slot + key->pid + key->tid);
    return hash_in(hash, key->caller + key->stack);
}

/* NULL if there is none, and if none may be added because `most_used` entries are taken. */
static inline struct entry *entry_in(struct arena *arena, struct entry_table table, const struct entry_key *key,
                                     u32 most_used) {
    u32 hash = hash_of_key(key);
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 *link = &table.index[link_index(hash, probe, table.room)];
        u32 place = LOAD(*link) & (table.room - 1);
        if (place == 0) {
            place = take_place(&arena->entries_used, most_used);
            if (place == 0) {
                return NULL;
            }
            table.entries[place].key = *key;
            STORE(*link, place);
            return &table.entries[place];
        }
        if (key_serves(&table.entries[place].key, key)) {
            return &table.entries[place];
        }
    }
    return NULL;
}

/* 0 if there is no room. */
static inline u32 node_for(struct arena *arena, u32 frame, u32 inner) {
    struct node_table *table = &arena->node_table;
    u32 hash = hash_in(hash_in(0, frame), inner);
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 *link = &table->index[link_index(hash, probe, NODE_ROOM)];
        u32 place = LOAD(*link) % NODE_ROOM;
        if (place == 0) {
            place = take_place(&arena->nodes_used, NODE_ROOM);
            if (place != 0) {
                table->nodes[place] = (struct node){.frame = frame, .inner = inner};
                STORE(*link, place);
            }
            return place;
        }
        if (table->nodes[place].frame == frame && table->nodes[place].inner == inner) {
            return place;
        }
    }
    return 0;
}

static inline u32 hash_of_rule(word address, u32 view) {
    return hash_in(view << 16, (u32)address ^ (u32)((u64)address >> 32));
}

static inline bool is_rule_for(const struct rule *rule, enum rule_topic topic, word address, u32 view) {
    return rule->address == address && rule->view == view && rule->topic == topic;
}

static inline bool has_room_for_rule(const struct arena *arena) {
    return LOAD(arena->rules_used) < RULE_ROOM - 1;
}

/* NULL if there is none yet. */
ALWAYS_INLINE const struct rule *answered_rule(const struct arena *arena, enum rule_topic topic, word address,
                                               u32 view) {
    const struct rule_table *table = &arena->rule_table;
    u32 hash = hash_of_rule(address, view);
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 place = LOAD(table->index[link_index(hash, probe, RULE_ROOM)]) % RULE_ROOM;
        const struct rule *rule = &table->rules[place];
        if (place == 0) {
            break;
        }
        if (is_rule_for(rule, topic, address, view) && LOAD(rule->state) == RULE_STATE_ANSWERED) {
            return rule;
        }
    }
    return NULL;
}

static __attribute__((noinline, unused)) void ask_question(struct arena *arena, struct rule *rule, u32 tid) {
    rule->tid = tid;
    SWAP_IF(rule->state, RULE_STATE_EMPTY, RULE_STATE_ASKED);
    __atomic_add_fetch(&arena->questions_asked, 1, __ATOMIC_RELEASE);
}

/* A program with a million goroutines has as many pages of stack. They must leave room for its return addresses. */
static inline u32 room_for_topic(enum rule_topic topic) {
    if (topic == RULE_TOPIC_PAGE) {
        return RULE_ROOM / 4 * 3;
    }
    return RULE_ROOM;
}

/* A new rule is a question for the tracer, which can look at thread `tid`. NULL if there is no room. */
ALWAYS_INLINE struct rule *rule_for(struct arena *arena, enum rule_topic topic, word address, u32 view, u32 tid) {
    struct rule_table *table = &arena->rule_table;
    u32 hash = hash_of_rule(address, view);
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 *link = &table->index[link_index(hash, probe, RULE_ROOM)];
        u32 place = LOAD(*link) % RULE_ROOM;
        struct rule *rule = &table->rules[place];
        if (place != 0 && is_rule_for(rule, topic, address, view)) {
            if (LOAD(rule->state) == RULE_STATE_EMPTY) {
                ask_question(arena, rule, tid);
            }
            return rule;
        }
        if (place != 0) {
            continue;
        }
        place = take_place(&arena->rules_used, room_for_topic(topic));
        if (place == 0) {
            return NULL;
        }
        rule = &table->rules[place];
        rule->address = address;
        rule->view = view;
        rule->topic = topic;
        ask_question(arena, rule, tid);
        STORE(*link, place);
        return rule;
    }
    return NULL;
}

#endif

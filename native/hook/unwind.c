/* Walk the stack by rules that the tracer works out, once for each return address. */
#include "hook.h"

enum { PROBES = 32, PAGE = 4096 };

/* After a wait has run out, none follows until the tracer has answered something. */
static __attribute__((noinline)) int wait_for(struct arena *arena, const struct rule *rule) {
    u32 answers = LOAD(arena->answers);
    u64 patience = arena->patient ? PATIENCE : ATTACHED_PATIENCE;
    if (arena->unanswered == answers + 1) return 0;
    for (u64 start = coarse_time(); start && coarse_time() - start < patience && LOAD(arena->listening);) {
        if (LOAD(rule->state) == ANSWERED) return 1;
        for (int i = 0; i < 16; i++) relax();
    }
    arena->unanswered = answers + 1;
    return 0;
}

/* A library may have been unloaded, and another put in its place. */
static inline int still_holds(const struct rule *rule) {
    typedef u64 unaligned __attribute__((aligned(1)));
    if (!(rule->flags & CHECKED)) return 1;
    return *(unaligned *)(word)(rule->key - 8) == rule->code &&
           (!rule->mark_at || *(unaligned *)(word)rule->mark_at == rule->mark);
}

static const struct rule *look_up(struct arena *arena, u64 key, u32 pid) {
    u32 hash = ((u32)key ^ (u32)(key >> 32)) * 0x9e3779b1u >> 15;
    for (u32 probe = 0; probe < PROBES; probe++) {
        u32 *link = &arena->rule_index[(hash + probe) % (2 * RULES)], found = LOAD(*link) % RULES;
        if (!found) {
            if (arena->rules_used >= RULES - 1) break;
            if ((found = __atomic_add_fetch(&arena->rules_used, 1, __ATOMIC_RELAXED)) >= RULES) break;
            arena->rules[found].key = key, arena->rules[found].pid = pid;
            STORE(arena->rules[found].state, ASKED);
            STORE(*link, found);
        }
        const struct rule *rule = &arena->rules[found];
        if (rule->key != key) continue;
        if (LOAD(rule->state) != ANSWERED && !wait_for(arena, rule)) break;
        if (still_holds(rule)) return rule;
    }
    return 0;
}

struct walk {
    struct arena *arena;
    u32 pid;
    word page, bases[3];
};

/* Unwind tables can be wrong, so a page is read only once the tracer has read it. */
static inline int fetch(struct walk *walk, word address, word *to) {
    if (address % sizeof(word)) return 0;
    if ((address & -PAGE) != walk->page) {
        const struct rule *rule = look_up(walk->arena, (address & -PAGE) | IS_PAGE, walk->pid);
        if (!rule || rule->flags & LOST) return 0;
        walk->page = address & -PAGE;
    }
    *to = *(word *)address;
    return 1;
}

static inline int step(struct walk *walk, const struct rule *rule, word *pc) {
    word *bases = walk->bases;
#define PLACE(place) (bases[rule->place##_base % 3] + rule->place##_offset)
    bases[FROM_CFA] = PLACE(cfa);
    if (rule->flags & CFA_STORED && !fetch(walk, bases[FROM_CFA], &bases[FROM_CFA])) return 0;
    if (!fetch(walk, PLACE(return), pc)) return 0;
    if (rule->flags & FRAME_SAVED && !fetch(walk, PLACE(frame), &bases[FROM_FRAME])) return 0;
    bases[FROM_STACK] = bases[FROM_CFA];
    *pc = without_signature(*pc) + !!(rule->flags & SIGNAL); /* a rule is for the byte before its address */
    return 1;
}

/* The caller's frame number, or with MODE_STACK the outermost node of the stack. 0 if there is no room. */
u32 unwind(struct arena *arena, const struct saved *saved, u32 pid) {
    struct walk walk = {arena, pid, (word)&saved->which & -PAGE, {0}};
    word pc = without_signature(return_address(saved));
    walk.bases[FROM_STACK] = caller_stack(saved), walk.bases[FROM_FRAME] = saved->frame;
    u32 whole = config.mode & MODE_STACK, node = 0, ending = FRAME_TOO_DEEP;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        const struct rule *rule = look_up(arena, pc, pid);
        if (rule && !whole && !(rule->flags & WRAPPER)) return rule->frame;
        if (rule && whole && rule->frame != FRAME_LOST && !(node = intern(arena, NODE, rule->frame, 0, node))) return 0;
        if (rule && whole && rule->flags & OUTERMOST) return node;
        if (rule && !(rule->flags & (LOST | OUTERMOST)) && step(&walk, rule, &pc)) continue;
        ending = FRAME_LOST;
        break;
    }
    return whole ? intern(arena, NODE, ending, 0, node) : FRAME_LOST;
}

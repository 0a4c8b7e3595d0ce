#include "hook/identity.h"

struct identity search_slots(struct arena *arena, word stack_pointer) {
    u32 used = arena->slots_used;
    word pointer = thread_pointer();
    u32 nearest = own_space();
    word nearest_depth = ~0UL;
    for (u32 number = 1; number < used && number <= config.settings.slot_mask; number++) {
        const struct slot *slot = &arena->slots[number];
        if (slot->space != own_space()) {
            continue;
        }
        if (pointer != 0 && slot->thread_pointer == pointer) {
            *hint_for(arena, pointer) = (u16)number;
            return (struct identity){.slot = number, .is_shared = false};
        }
        word depth = (word)slot->stack_top - stack_pointer;
        if (depth < slot->stack_depth && depth < nearest_depth) {
            nearest = number;
            nearest_depth = depth;
        }
    }
    return (struct identity){.slot = nearest, .is_shared = true};
}

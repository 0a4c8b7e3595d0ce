#include "hook/copy.h"

#include "hook/cpython.h"

/* Both ends are aligned, so the last word can be read whole. The hook has no memcpy. */
static u8 *copy_words(u8 *to, word from, u32 size) {
    u32 padded = padded_size(size);
    for (u32 offset = 0; offset < padded; offset += sizeof(word)) {
        *(word *)(to + offset) = *(const volatile word *)(from + offset);
    }
    return to + padded;
}

/* A table of lines that does not fit is left for the tracer to read from the process. */
static void copy_texts(struct copied_frame *copy, const struct code_place *place, u32 room) {
    u32 needed = sizeof *copy + padded_size(place->name.size) + padded_size(place->file.size);
    if (needed > room) {
        return;
    }
    copy->name_size = (u16)place->name.size;
    copy->name_width = (u8)place->name.width;
    copy->file_size = (u16)place->file.size;
    copy->file_width = (u8)place->file.width;
    copy->lines_size = place->lines.size;
    copy->lines_address = place->lines.start;
    u8 *end = copy_words((u8 *)(copy + 1), place->name.start, copy->name_size);
    end = copy_words(end, place->file.start, copy->file_size);
    if (needed + padded_size(place->lines.size) <= room) {
        end = copy_words(end, place->lines.start, copy->lines_size);
        copy->lines_address = 0;
    }
    copy->size = (u16)(end - (u8 *)copy);
}

/* Returns whether the frame is known to be a caller, and not one that the user skips. */
static bool copy_python_frame(struct walk *walk, const struct python_walk *python, struct copied_frame *copy,
                              u32 room) {
    struct code_place place;
    copy->size = sizeof *copy;
    copy->digest = 0;
    copy->is_entry_frame = is_at_entry_frame(walk, python);
    if (copy->is_entry_frame || !read_code_place(walk, python, &place)) {
        return false;
    }
    copy->digest = digest_of_code(python->interpreter->number, &place);
    copy->instruction = place.instruction;
    copy->first_line = place.first_line;
    const struct rule *rule = answered_rule(walk->arena, RULE_TOPIC_CODE, (word)copy->digest, (u32)place.instruction);
    if (rule == NULL) {
        copy_texts(copy, &place, room);
        return false;
    }
    return !(rule->step.flags & STEP_IS_WRAPPER);
}

static void copy_python_frames(struct walk *walk, struct python_walk *python, struct walk_copy *copy, u32 room) {
    bool starts_activation = true;
    bool has_enough = false;
    while (python->frame != 0 && !has_enough && copy->python_size + sizeof(struct copied_frame) <= room) {
        struct copied_frame *frame = (struct copied_frame *)(copy->bytes + copy->python_size);
        frame->anchor = 0;
        if (starts_activation && in_mode(MODE_STACK)) {
            frame->anchor = anchor_of_activation(walk, python);
        }
        has_enough = copy_python_frame(walk, python, frame, room - copy->python_size) && !in_mode(MODE_STACK);
        starts_activation = leave_python_frame(walk, python);
        frame->ends_activation = starts_activation;
        copy->python_size += frame->size;
    }
    copy->has_all_python_frames = python->frame == 0;
}

/* A walk that was cut short may not have come to the interpreter. Its frames are safe to read all the same, if libc has
 * set the thread up and no signal handler can have interrupted the interpreter. */
static u32 interpreter_to_copy(const struct walk_inside *cut_walk, u32 slot) {
    const struct arena *arena = the_arena();
    if (cut_walk->interpreter != 0) {
        return cut_walk->interpreter;
    }
    if (arena->slots[slot].thread_pointer == 0 || arena->walk_slots[slot].has_had_signal) {
        return 0;
    }
    return arena->walk_slots[own_space()].interpreter;
}

static void copy_interpreter(const struct walk_inside *cut_walk, u32 slot, struct walk_copy *copy, u32 room) {
    u32 number = interpreter_to_copy(cut_walk, slot);
    copy->interpreter = 0;
    copy->python_size = 0;
    copy->has_all_python_frames = true;
    if (number == 0) {
        return;
    }
    struct walk_inside inside;
    struct python_walk python;
    begin_walk(&inside, cut_walk->frame, slot);
    if (start_python_walk(&inside.walk, number, &python)) {
        copy_python_frames(&inside.walk, &python, copy, room);
    }
    if (!inside.walk.is_cut_short) {
        copy->interpreter = number;
    }
}

static void copy_stack(const struct walk_inside *cut_walk, struct walk_copy *copy, u32 room) {
    word start = caller_stack_of(cut_walk->frame);
    word size = cut_walk->safe_start + cut_walk->safe_size - start;
    if (size > room) {
        size = room;
    }
    copy->stack_size = (u32)(size / sizeof(u64) * sizeof(u64));
    copy_words(copy->bytes + copy->python_size, start, copy->stack_size);
}

void copy_for_tracer(const struct walk_inside *cut_walk, u32 slot) {
    const struct hook_frame *frame = cut_walk->frame;
    u32 size = size_of_copy(config.settings.mode);
    struct walk_copy *copy = (struct walk_copy *)((word)config.settings.copies + (word)frame->request_place * size);
    u32 room = size - sizeof *copy;
    copy->ticket = frame->request_ticket;
    word loader_count_address = (word)the_arena()->walk_slots[own_space()].loader_count_address;
    copy->has_loads = loader_count_address != 0;
    if (copy->has_loads) {
        copy->loads = lasting_u32_at(loader_count_address);
    }
    copy_interpreter(cut_walk, slot, copy, room / 2);
    copy_stack(cut_walk, copy, room - copy->python_size);
}

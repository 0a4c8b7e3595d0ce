#include "tracer/collect/interpreters.h"

#include <string.h>

#include "tracer/target/remote.h"

/* glibc keeps the values of a thread's keys in blocks. The first block lies in the thread's descriptor, just before
 * the list of all blocks, and so is found by the pointer that leads 512 bytes back. */
enum {
    GLIBC_KEYS_PER_BLOCK = 32,
    GLIBC_BLOCKS = 32,
    GLIBC_KEY_SIZE = 16, /* a sequence number, and then the value */
    GLIBC_BLOCK_SIZE = GLIBC_KEYS_PER_BLOCK * GLIBC_KEY_SIZE,
    GLIBC_DESCRIPTOR_ROOM = 2560,
    MUSL_KEYS = 128,
};

#if defined(__x86_64__)
enum { GLIBC_DESCRIPTOR_START = 0, MUSL_VALUES_PLACE = 128 };
#else
enum { GLIBC_DESCRIPTOR_START = -GLIBC_DESCRIPTOR_ROOM, MUSL_VALUES_PLACE = -88 };
#endif

/* Until it has started, an interpreter has no thread state. Each search holds up a call, so they must end. */
enum { MOST_FAILED_SEARCHES = 1000, MOST_ENTRY_FRAMES = 16 };

struct searched_thread {
    int tid;
    word thread_pointer;
    bool is_running;
};

static word pointer_at(const struct searched_thread *thread, word address) {
    return (word)peek_integer(thread->tid, address, sizeof(u64));
}

struct key_values {
    i32 place; /* of the pointer to them, from the thread pointer */
    u32 first;
    u32 stride;
    u32 count;
};

/* The lowest key that holds the thread's state: a library that keeps it too has made its key later. 0 for none. */
static word find_state_among(const struct searched_thread *thread, struct key_values keys, struct interpreter *found) {
    word values = pointer_at(thread, thread->thread_pointer + keys.place);
    for (u32 key = 0; values != 0 && key < keys.count; key++) {
        u32 place = keys.first + key * keys.stride;
        word state = pointer_at(thread, values + place);
        if (state != 0 &&
            thread->thread_pointer - pointer_at(thread, state + found->layout.state_thread_id) < SMALLEST_PAGE) {
            found->values_place = keys.place;
            found->value_place = place;
            return state;
        }
    }
    return 0;
}

/* From the thread pointer; 0 if the libc is another. */
static i32 place_of_glibc_blocks(const struct searched_thread *thread) {
    for (i32 offset = GLIBC_BLOCK_SIZE; offset < GLIBC_DESCRIPTOR_ROOM; offset += sizeof(u64)) {
        word address = thread->thread_pointer + GLIBC_DESCRIPTOR_START + offset;
        if (pointer_at(thread, address) == address - GLIBC_BLOCK_SIZE) {
            return GLIBC_DESCRIPTOR_START + offset;
        }
    }
    return 0;
}

static word find_state(const struct searched_thread *thread, struct interpreter *found) {
    i32 blocks = place_of_glibc_blocks(thread);
    if (blocks == 0) {
        struct key_values keys = {.place = MUSL_VALUES_PLACE, .stride = sizeof(u64), .count = MUSL_KEYS};
        return find_state_among(thread, keys, found);
    }
    struct key_values keys = {.first = sizeof(u64), .stride = GLIBC_KEY_SIZE, .count = GLIBC_KEYS_PER_BLOCK};
    word state = 0;
    for (i32 block = 0; state == 0 && block < GLIBC_BLOCKS; block++) {
        keys.place = blocks + block * (i32)sizeof(u64);
        state = find_state_among(thread, keys, found);
    }
    return state;
}

/* The innermost frame that runs code; 0 for none. */
static word first_frame(const struct searched_thread *thread, const struct cpython_layout *layout, word state) {
    word frame = pointer_at(thread, state + layout->state_frame);
    if (layout->state_frame == 0) {
        frame = pointer_at(thread, pointer_at(thread, state + layout->state_c_frame) + layout->c_frame_frame);
    }
    for (int count = 0; layout->frame_owner != 0 && frame != 0 && count < MOST_ENTRY_FRAMES; count++) {
        if ((u8)pointer_at(thread, frame + layout->frame_owner) < FIRST_OWNER_OF_ENTRY_FRAMES) {
            break;
        }
        frame = pointer_at(thread, frame + layout->frame_previous);
    }
    return frame;
}

static bool is_code_type(const struct searched_thread *thread, word type) {
    char name[sizeof "code"];
    return peek(thread->tid, pointer_at(thread, type + TYPE_NAME), name, sizeof name) &&
           memcmp(name, "code", sizeof name) == 0;
}

static enum interpreter_state fail_search(struct interpreter *found) {
    found->failed_searches++;
    if (found->failed_searches >= MOST_FAILED_SEARCHES) {
        return INTERPRETER_STATE_UNREADABLE;
    }
    return INTERPRETER_STATE_UNKNOWN;
}

/* A layout is trusted once it has led from a thread to a code object. */
static enum interpreter_state search(const struct searched_thread *thread, struct interpreter *found) {
    word state = find_state(thread, found);
    if (state == 0) {
        return fail_search(found);
    }
    word frame = first_frame(thread, &found->layout, state);
    if (frame == 0) {
        return INTERPRETER_STATE_UNKNOWN;
    }
    word code = pointer_at(thread, frame + found->layout.frame_code) & ~(word)REFERENCE_TAGS;
    found->code_type = pointer_at(thread, code + OBJECT_TYPE);
    if (is_code_type(thread, found->code_type)) {
        return INTERPRETER_STATE_READABLE;
    }
    if (thread->is_running) {
        return fail_search(found);
    }
    return INTERPRETER_STATE_UNREADABLE;
}

bool is_studied(const struct arena *arena, u32 number) {
    return LOAD(arena->rule_table.interpreters[number % INTERPRETER_ROOM].state) != INTERPRETER_STATE_UNKNOWN;
}

const struct interpreter *interpreter_if_readable(const struct arena *arena, u32 number) {
    const struct interpreter *shared = &arena->rule_table.interpreters[number % INTERPRETER_ROOM];
    if (LOAD(shared->state) != INTERPRETER_STATE_READABLE || shared->number != number) {
        return NULL;
    }
    return shared;
}

/* The lock is not held while Python is asked, because the main thread takes it too. */
static void study(const struct inquiry *inquiry, struct interpreter found, const struct searched_thread *thread) {
    struct arena *arena = inquiry->region->arena;
    struct interpreter *shared = &arena->rule_table.interpreters[found.number % INTERPRETER_ROOM];
    pthread_mutex_lock(&inquiry->context->studying);
    if (!is_studied(arena, found.number)) {
        found.failed_searches = shared->failed_searches;
        enum interpreter_state state = search(thread, &found);
        *shared = found;
        STORE(shared->state, state);
    }
    pthread_mutex_unlock(&inquiry->context->studying);
}

void study_interpreter(const struct inquiry *inquiry, u32 number, struct python_thread thread,
                       const struct cpython_layout *layout) {
    struct arena *arena = inquiry->region->arena;
    if (!is_studied(arena, number)) {
        struct interpreter found = {.number = number};
        struct interpreter_message question = {.interpreter = number};
        struct bytes answer = {&found.layout, sizeof found.layout};
        if (layout != NULL) {
            found.layout = *layout;
        } else if (!link_ask_into(&inquiry->context->link, MESSAGE_INTERPRETER, &question, sizeof question, answer)) {
            return;
        }
        study(inquiry, found, &(struct searched_thread){inquiry->tid, thread.thread_pointer, thread.is_running});
    }
    if (interpreter_if_readable(arena, number) != NULL) {
        arena->walk_slots[thread.space % SLOT_ROOM].interpreter = number;
    }
}

word state_of_thread(int tid, word thread_pointer, const struct interpreter *interpreter) {
    word values = (word)peek_integer(tid, thread_pointer + interpreter->values_place, sizeof(u64));
    if (values == 0) {
        return 0;
    }
    return (word)peek_integer(tid, values + interpreter->value_place, sizeof(u64));
}

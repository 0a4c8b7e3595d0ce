#include "tracer/patch/hook_stacks.h"

#include <fcntl.h>
#include <unistd.h>

#include "protocol/arena.h"
#include "tracer/target/proc.h"

/* A hook that only counts is left within nanoseconds. Any other holds its stack throughout the call, and while it waits
 * for the tracer. All of these are powers of two. */
enum { FEWEST_STACKS = 128, STACKS_FOR_COUNTING = 512, STACKS_FOR_WRAPPING = 8192, MOST_STACKS = 1 << 17 };

enum { SCARCE_COPIES_SIZE = 128 << 10 };

/* One for a call, and one for its fallback. */
enum { STACKS_PER_THREAD = 2 };

/* Then private memory is charged in full to each fork, used or not, and too much of it makes allocations fail. */
static bool is_overcommit_off(void) {
    const char never = '2';
    char mode = 0;
    int setting = open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC);
    if (setting < 0) {
        return false;
    }
    bool is_off = read(setting, &mode, 1) == 1 && mode == never;
    close(setting);
    return is_off;
}

static bool is_memory_scarce(int tid) {
    return is_overcommit_off() || has_memory_limit(tid);
}

size_t size_of_copies(const struct context *context, int tid) {
    if (!has_mode(context, MODES_THAT_UNWIND)) {
        return 0;
    }
    if (is_memory_scarce(tid)) {
        return SCARCE_COPIES_SIZE;
    }
    return COPIES_SIZE;
}

size_t size_of_stacks(const struct context *context, int tid, size_t threads) {
    size_t count = STACKS_FOR_COUNTING;
    if (is_memory_scarce(tid)) {
        count = FEWEST_STACKS;
    } else if (has_mode(context, MODES_THAT_WRAP)) {
        count = STACKS_FOR_WRAPPING;
    }
    while (count < threads * STACKS_PER_THREAD && count < MOST_STACKS) {
        count *= 2;
    }
    return count * HOOK_STACK_SIZE;
}

/* Steps of the golden ratio spread any number of first choices about evenly, and an odd one reaches every stack. */
struct hook_stacks lay_out_stacks(word start, size_t size) {
    enum { HASH_BITS = 32 };
    u32 count = size / HOOK_STACK_SIZE;
    u32 stacks_per_step = (u32)((u64)count * HASH_FACTOR >> HASH_BITS) | 1;
    return (struct hook_stacks){
        .first_frame = start + size - sizeof(struct hook_frame),
        .count = count,
        .step = stacks_per_step * HOOK_STACK_SIZE,
        .mask = size - HOOK_STACK_SIZE,
    };
}

word frame_above(const struct hook_stacks *stacks, word address) {
    word depth = stacks->first_frame - address;
    if (depth >= (word)stacks->count * HOOK_STACK_SIZE) {
        return 0;
    }
    return stacks->first_frame - (depth & stacks->mask);
}

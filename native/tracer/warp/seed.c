#include "tracer/warp/seed.h"

#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "tracer/warp/descriptors.h"
#include "tracer/warp/memory.h"

/* Every process waits while one is answered, so a longer request gets only so much. The kernel's limit was once 32 MB.
 */
enum { MOST_BYTES_AT_ONCE = 32 << 20 };

enum { AUXV_RANDOM_SIZE = 16, KNOWN_GETRANDOM_FLAGS = 7 };

struct stream {
    u64 key;
    u64 words_taken;
    u64 children;
};

static struct stream *stream_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct stream)};
    return state_of_feature(task->features, &key);
}

/* SplitMix64's step, which gives each input an output of its own. */
static u64 mixed(u64 value) {
    static const u64 increment = 0x9e3779b97f4a7c15;
    static const u64 factors[] = {0xbf58476d1ce4e5b9, 0x94d049bb133111eb};
    static const int shifts[] = {30, 27, 31};
    value += increment;
    value = (value ^ value >> shifts[0]) * factors[0];
    value = (value ^ value >> shifts[1]) * factors[1];
    return value ^ value >> shifts[2];
}

/* The count is mixed before the key goes in, so that no stream is another one shifted. */
static u64 next_word(struct stream *stream) {
    stream->words_taken++;
    return mixed(mixed(stream->words_taken) ^ stream->key);
}

void seed_child(const struct task *parent, const struct task *child) {
    struct stream *stream = stream_of(parent);
    stream->children++;
    *stream_of(child) = (struct stream){.key = mixed(mixed(-stream->children) + stream->key)};
}

/* Returns how many bytes were written, which is less than `size` after a bad address. */
static size_t fill(struct session *session, const struct task *task, word address, size_t size) {
    u64 block[SMALLEST_PAGE / sizeof(u64)];
    size_t done = 0;
    while (done < size) {
        size_t part = size - done;
        if (part > sizeof block) {
            part = sizeof block;
        }
        for (size_t i = 0; i * sizeof(u64) < part; i++) {
            block[i] = next_word(stream_of(task));
        }
        if (!write_memory(session, task, address + done, block, part)) {
            break;
        }
        done += part;
    }
    return done;
}

void seed_new_program(struct session *session, const struct task *task) {
    const struct warp_settings *settings = &session->context.settings.warp;
    if (!settings->has_seed) {
        return;
    }
    if (session->started_at == 0) {
        stream_of(task)->key = mixed(mixed(settings->seed)); /* once would make it equal a mixed count */
    }
    if (session->started_at == 0 && session->launch->has_random_addresses) {
        report_problem(session, task->space, PROBLEM_RANDOM_ADDRESSES);
    }
    fill(session, task, auxv_value(task->tracee.tid, AT_RANDOM), AUXV_RANDOM_SIZE);
}

static i64 read_into(const struct call *call, word address, size_t size) {
    if (size > MOST_BYTES_AT_ONCE) {
        size = MOST_BYTES_AT_ONCE;
    }
    size_t done = fill(call->session, call->task, address, size);
    if (done == 0 && size != 0) {
        return -EFAULT;
    }
    return (i64)done;
}

static i64 read_into_vector(const struct call *call) {
    u32 width = word_size_of(call->syscall.abi);
    i64 total = 0;
    if (argument(call, 3) > IOV_MAX) {
        return -EINVAL;
    }
    for (word i = 0; i < argument(call, 3) && total < MOST_BYTES_AT_ONCE; i++) {
        word place = argument(call, 2) + i * 2 * width;
        word address = 0;
        word size = 0;
        i64 done = -EFAULT;
        if (read_memory(call->session, call->task, place, &address, width) &&
            read_memory(call->session, call->task, place + width, &size, width)) {
            done = read_into(call, address, size);
        }
        if (done < 0 && total == 0) {
            return done;
        }
        if (done < 0) {
            break;
        }
        total += done;
        if ((word)done < size) {
            break;
        }
    }
    return total;
}

/* The name comes first, as a stat of any other file might wait for a warped FUSE server. */
static bool is_random_device(const struct call *call, int argument_number) {
    enum { MEMORY_DEVICES = 1, RANDOM = 8, URANDOM = 9 };
    int tid = call->task->tracee.tid;
    int descriptor = (int)argument(call, argument_number);
    struct link_target target = target_of(tid, descriptor);
    if (target.text[0] == '\0' && errno == EACCES) {
        give_up(call->session, call->task, PROBLEM_UNREADABLE);
    }
    char name[PROC_PATH_ROOM];
    struct stat status;
    snprintf(name, sizeof name, "fd/%d", descriptor);
    return strstr(target.text, "random") != NULL && proc_stat(tid, name, &status) && S_ISCHR(status.st_mode) &&
           (status.st_rdev == makedev(MEMORY_DEVICES, RANDOM) || status.st_rdev == makedev(MEMORY_DEVICES, URANDOM));
}

bool answer_from_seed(const struct call *call) {
    enum known_syscall which = call->syscall.known;
    if (!call->session->context.settings.warp.has_seed) {
        return false;
    }
    if (which == KNOWN_GETRANDOM && !((u32)argument(call, 3) & ~(u32)KNOWN_GETRANDOM_FLAGS)) {
        answer_call(call, read_into(call, argument(call, 1), argument(call, 2)));
    } else if ((which == KNOWN_READ || which == KNOWN_PREAD64) && is_random_device(call, 1)) {
        answer_call(call, read_into(call, argument(call, 2), argument(call, 3)));
    } else if ((which == KNOWN_READV || which == KNOWN_PREADV || which == KNOWN_PREADV2) && is_random_device(call, 1)) {
        answer_call(call, read_into_vector(call));
    } else if (((which == KNOWN_SENDFILE || which == KNOWN_SENDFILE64) && is_random_device(call, 2)) ||
               (which == KNOWN_SPLICE && is_random_device(call, 1))) {
        answer_call(call, -EINVAL); /* Some kernels say so too, and programs then read. */
    } else {
        return false;
    }
    return true;
}

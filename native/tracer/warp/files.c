#include "tracer/warp/files.h"

#include <sys/stat.h>

#include "common/memory.h"
#include "tracer/warp/memory.h"
#include "tracer/warp/times.h"

struct history {
    i64 start; /* on the coarse clock, which stamps files */
    struct clock_map *maps;
    size_t count;
};

static struct history *history_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct history)};
    return state_of_feature(session->states, &key);
}

void note_wall_clock(struct session *session) {
    struct history *history = history_of(session);
    if (!session->context.settings.warp.warps_files) {
        return;
    }
    if (history->count == 0) {
        history->start = read_true_clock(CLOCK_REALTIME_COARSE);
    }
    history->maps = reallocate(history->maps, (history->count + 1) * sizeof *history->maps);
    history->maps[history->count] = clocks_of(session)->maps[CLOCK_REALTIME];
    history->count++;
}

static i64 warped_stamp(const struct history *history, i64 stamp) {
    if (stamp < history->start || stamp > read_true_clock(CLOCK_REALTIME)) {
        return stamp;
    }
    size_t place = history->count - 1;
    while (place > 0 && history->maps[place].true_start > stamp) {
        place--;
    }
    return warped_time(&history->maps[place], stamp);
}

/* The last true moment at which the warped clock showed this. */
static i64 true_stamp(const struct history *history, i64 stamp) {
    i64 end = read_true_clock(CLOCK_REALTIME);
    for (size_t place = history->count; place > 0; place--) {
        const struct clock_map *map = &history->maps[place - 1];
        bool was_shown = stamp >= map->start && stamp <= warped_time(map, end);
        if (was_shown && map->rate == 0) {
            return end;
        }
        if (was_shown) {
            return map->true_start + true_span(map->rate, stamp - map->start);
        }
        end = map->true_start;
    }
    return stamp;
}

/* Where the stamps lie in a syscall's result. They follow each other in each of its forms. */
struct stamp_places {
    size_t offset;
    size_t count;
};

static struct stamp_places places_of_stamps(const struct call *call) {
    enum { IN_STATX = 64, IN_COMPAT_STAT = 32, IN_COMPAT_STAT64 = 64 };
    switch (call->syscall.known) {
    case KNOWN_STATX:
        return (struct stamp_places){.offset = IN_STATX, .count = 4};
    case KNOWN_FSTAT64:
    case KNOWN_FSTATAT64:
    case KNOWN_LSTAT64:
    case KNOWN_STAT64:
        return (struct stamp_places){.offset = IN_COMPAT_STAT64, .count = 3};
    default:
        break;
    }
    if (call->syscall.abi == ABI_COMPAT) {
        return (struct stamp_places){.offset = IN_COMPAT_STAT, .count = 3};
    }
    return (struct stamp_places){.offset = offsetof(struct stat, st_atim), .count = 3};
}

static i64 end_reading(struct call *call, i64 result) {
    if (result != 0) {
        return result;
    }
    enum time_format format = call->times.format;
    struct stamp_places places = places_of_stamps(call);
    for (size_t i = 0; i < places.count; i++) {
        word address = argument(call, call->times.result) + places.offset + i * size_of_time(format, call->syscall.abi);
        i64 stamp = 0;
        if (!read_times(call, format, address, &stamp, 1)) {
            continue;
        }
        i64 warped = warped_stamp(history_of(call->session), stamp);
        if (warped != stamp) {
            write_times(call, format, address, &warped, 1);
        }
    }
    return result;
}

void translate_read_stamps(struct call *call) {
    call->on_exit = end_reading;
}

/* UTIME_NOW, UTIME_OMIT and dates before 1970 are not valid times, and pass as they are. */
void translate_set_stamps(struct call *call) {
    enum { STAMPS_SET = 2 };
    enum time_format format = call->times.format;
    enum abi abi = call->syscall.abi;
    size_t size = size_of_time(format, abi);
    struct encoded_times given;
    if (!read_memory(call->session, call->task, argument(call, call->times.time), given.bytes, STAMPS_SET * size)) {
        return;
    }
    struct encoded_times translated = {0};
    for (size_t i = 0; i < STAMPS_SET; i++) {
        struct time_fields fields = decode_fields(format, abi, given.bytes + i * size);
        i64 stamp = 0;
        if (time_of_fields(format, fields, &stamp) && stamp != END_OF_TIME) {
            add_time(&translated, format, abi, true_stamp(history_of(call->session), stamp));
        } else {
            add_fields(&translated, format, abi, fields);
        }
    }
    change_argument(call, call->times.time, copy_to_stack(call, translated.bytes, translated.size));
}

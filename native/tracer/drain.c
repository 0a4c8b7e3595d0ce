/* Empty the rings into the log. This has its own thread, so that a slow log never delays a ptrace stop. */
#include "tracer.h"

#include <pthread.h>
#include <time.h>

enum { MAX_HOLES = 1024, BATCH = 4096 };

struct reader {
    struct reader *next;
    struct region *region;
    bool closed;
    u32 tail, head, old_head; /* a record that was reserved before old_head has had time to be written */
    u64 latest;
    /* Records whose writer was interrupted or killed. We go on past them, and keep their places free. */
    u32 hole_count, holes[MAX_HOLES];
};

static struct reader *arrivals, *readers;
static bool finishing;
static pthread_t thread;

void drain_region(struct region *region) {
    struct reader *reader = region->reader = allocate(sizeof *reader);
    reader->region = region;
    reader->latest = now();
    do reader->next = LOAD(arrivals);
    while (!SWAP_IF(arrivals, reader->next, reader));
}

void close_reader(struct reader *reader) { STORE(reader->closed, true); }

static struct record *record_at(const struct reader *reader, u32 position) {
    struct record *record = &reader->region->arena->records[position % RING];
    return LOAD(record->ticket) == position + 1 ? record : NULL;
}

/* A coarse clock lags, but the call came after those before it in the ring. */
static u64 time_of(const struct reader *reader, const struct record *record) {
    u64 time = record->time - reader->region->clock_offset;
    return record->flags & COARSE && (!record->time || time < reader->latest) ? reader->latest : time;
}

static void emit(struct reader *reader, const struct record *shared) {
    struct record record = *shared;
    record.time = time_of(reader, &record);
    u64 end = record.time + (record.flags & TIMED ? record.duration : 0);
    if (end > reader->latest) reader->latest = end;
    format_record(&record, reader->region);
}

static bool is_void(const struct reader *reader, u32 position, bool *still_open) {
    *still_open = false;
    for (u32 i = 0; i < reader->hole_count; i++) *still_open |= reader->holes[i] % RING == position % RING;
    return *still_open || reader->region->arena->voided[position % RING] == position + 1;
}

/* The next whole record, passing over holes. */
static struct record *next_record(struct reader *reader) {
    struct arena *arena = reader->region->arena;
    for (; reader->tail != reader->head; reader->tail++) {
        struct record *record = record_at(reader, reader->tail);
        if (record) return record;
        bool open;
        if (!is_void(reader, reader->tail, &open)) {
            if ((i32)(reader->old_head - reader->tail) <= 0) break;
            if ((open = reader->hole_count < MAX_HOLES)) reader->holes[reader->hole_count++] = reader->tail;
        }
        if (open) arena->holes = 1, arena->voided[reader->tail % RING] = reader->tail + RING + 1;
    }
    return NULL;
}

static void begin_round(struct reader *reader, bool last) {
    struct arena *arena = reader->region->arena;
    reader->old_head = reader->head;
    reader->head = LOAD(arena->head);
    if (reader->head - reader->tail > RING)
        arena->head = reader->head = reader->old_head = reader->tail; /* scribbled */
    if (arena->tail != reader->tail) STORE(arena->tail, reader->tail);
    if (last) reader->old_head = reader->head;
    for (u32 i = 0; i < reader->hole_count; i++) {
        struct record *late = record_at(reader, reader->holes[i]);
        if (!late) continue;
        emit(reader, late);
        memmove(&reader->holes[i], &reader->holes[i + 1], (--reader->hole_count - i) * sizeof(u32));
        i--;
    }
}

/* All that the rings hold now, the earliest first. Returns how many records that was. */
static size_t drain_round(bool last) {
    static struct reader **busy, **ending;
    static size_t room;
    size_t count = 0, ended = 0, done = 0, total = 0;
    for (struct reader *new = __atomic_exchange_n(&arrivals, NULL, __ATOMIC_ACQUIRE), *next; new; new = next)
        next = new->next, new->next = readers, readers = new;
    for (struct reader *reader = readers; reader; reader = reader->next) total++;
    if (total > room) free(busy), room = 2 * total, ending = (busy = allocate(2 * room * sizeof *busy)) + room;
    for (struct reader **link = &readers, *reader; (reader = *link);) {
        bool closed = LOAD(reader->closed);
        begin_round(reader, closed || last);
        if (reader->head != reader->tail) busy[count++] = reader;
        if (closed) *link = (ending[ended++] = reader)->next;
        else link = &reader->next;
    }
    while (count) {
        struct reader *first = NULL;
        struct record *earliest = NULL;
        for (size_t i = 0; i < count; i++) {
            struct record *record = next_record(busy[i]);
            if (!record) {
                STORE(busy[i]->region->arena->tail, busy[i]->tail);
                busy[i] = busy[--count];
                i--;
            } else if (!first || time_of(busy[i], record) < time_of(first, earliest)) {
                first = busy[i], earliest = record;
            }
        }
        if (!first) break;
        emit(first, earliest);
        if (++first->tail % 256 == 0) STORE(first->region->arena->tail, first->tail);
        done++;
    }
    while (ended--) free_region(ending[ended]->region), free(ending[ended]);
    return done;
}

static void *drain(void *unused) {
    for (bool last = false; !last;) {
        last = LOAD(finishing);
        size_t done = drain_round(last);
        if (done >= BATCH && !last) continue;
        flush_output();
        if (!last) usleep(done ? 200 : 1000);
    }
    return unused;
}

void start_draining(void) {
    int error = pthread_create(&thread, NULL, drain, NULL);
    if (error) give_up("fork", error);
}

/* A log that nobody reads would keep us for ever, so a signal ends the wait. */
void finish_draining(void) {
    STORE(finishing, true);
    while (pthread_tryjoin_np(thread, NULL)) {
        if (must_leave || getppid() != parent_pid) {
            output_error = output_error ?: EINTR;
            return;
        }
        usleep(500);
    }
}

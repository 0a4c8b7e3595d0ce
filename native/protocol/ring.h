/* The ring of records: many writers, in the traced processes and in the tracer, and one reader in the tracer.
 *
 * A writer reserves a position, fills the record there, and commits it. It can be interrupted or killed in
 * between, which leaves a hole. The reader goes on past a hole, and voids that place for the next lap, until the
 * record is committed at last. Positions count up for ever, and wrap round with their u32. */
#ifndef PROTOCOL_RING_H
#define PROTOCOL_RING_H

#include "protocol/record.h"
#include "protocol/swap.h"

enum { RING_SIZE = 1 << 16 };

struct ring {
    u32 head ON_ITS_OWN_CACHE_LINE; /* writers: the next position to reserve */
    u32 tail ON_ITS_OWN_CACHE_LINE; /* the reader: all before this position is free again */
    u32 gave_up_at;                 /* writers: the tail's ticket when a wait for room last ran out */
    u32 has_voids;                  /* the reader, at the first hole. Until then writers need not look at `voided` */
    u32 voided[RING_SIZE] ON_ITS_OWN_CACHE_LINE; /* the reader: the ticket that must not be used at each place */
    struct record records[RING_SIZE];            /* each by the writer that has reserved it */
};

/* Never equal to the position, so that fresh memory holds no committed record. */
static inline u32 ticket_for(u32 position) {
    return position + 1;
}

static inline bool is_voided(const struct ring *ring, u32 position) {
    return ring->has_voids && ring->voided[position % RING_SIZE] == ticket_for(position);
}

struct reservation {
    u32 position;
    u8 progress; /* of the swap that makes the position this writer's, unless it is voided */
    u8 unused[3];
};

/* False if the ring is full. The tries are bounded, since the traced program can overwrite the ring. */
static inline bool ring_reserve_visibly(struct ring *ring, volatile struct reservation *reservation) {
    for (u32 tries = 0; tries < RING_SIZE; tries++) {
        u32 tail = LOAD(ring->tail);
        u32 head = LOAD(ring->head);
        reservation->progress = PROGRESS_NOT_YET;
        reservation->position = head;
        if (head - tail >= RING_SIZE) {
            if (tail == LOAD(ring->tail)) {
                return false;
            }
        } else if (swap_visibly(&ring->head, head, head + 1, &reservation->progress) && !is_voided(ring, head)) {
            return true;
        }
    }
    return false;
}

static inline bool ring_reserve(struct ring *ring, u32 *position) {
    struct reservation reservation = {0};
    bool is_reserved = ring_reserve_visibly(ring, &reservation);
    *position = reservation.position;
    return is_reserved;
}

/* Field by field: the ticket must come last, and the hook has no memcpy. */
static inline void ring_commit(struct ring *ring, u32 position, const struct record *record) {
    _Static_assert(offsetof(struct record, call) + sizeof(struct call_event) == sizeof(struct record),
                   "copying a call copies the whole union");
    struct record *place = &ring->records[position % RING_SIZE];
    place->kind = record->kind;
    place->flags = record->flags;
    place->pid = record->pid;
    place->tid = record->tid;
    place->time = record->time;
    place->duration = record->duration;
    place->result = record->result;
    place->call = record->call;
    STORE(place->ticket, ticket_for(position));
}

/* Once a wait for room has run out, no writer waits again until the reader has moved. */
static inline bool ring_is_stuck(const struct ring *ring) {
    return ring->gave_up_at == ticket_for(LOAD(ring->tail));
}

#endif

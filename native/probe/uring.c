/* An io_uring that only ever runs no-ops. */
#include "probe.h"

enum { ENTRIES = 64, CQE_SIZE = 16 };

static u8 *map_part(long fd, word size, word offset) {
    return (u8 *)SYS(mmap, 0, size, 3 /* read, write */, 1 /* shared */, fd, offset / MMAP_UNIT);
}

long ring_open(struct uring *ring) {
    struct {
        u32 sq_entries, cq_entries, unused[8];
        struct {
            u32 head, tail, mask, entries, flags, dropped, array, unused[3];
        } sq;
        struct {
            u32 head, tail, mask, entries, overflow, cqes, unused[4];
        } cq;
    } p = {0};
    long fd = SYS(io_uring_setup, ENTRIES, (long)&p);
    if (fd < 0) return fd;
    u8 *sq = map_part(fd, p.sq.array + p.sq_entries * sizeof(u32), 0);
    u8 *cq = map_part(fd, p.cq.cqes + p.cq_entries * CQE_SIZE, 0x8000000);
    if (failed((long)sq) || failed((long)cq)) return failed((long)sq) ? (long)sq : (long)cq;
    /* The submission entries start out zeroed, which is IORING_OP_NOP, and so does the index array. */
    *ring = (struct uring){fd,
                          (u32 *)(sq + p.sq.tail),
                          (u32 *)(cq + p.cq.head),
                          (u32 *)(cq + p.cq.tail),
                          p.cq_entries - 1,
                          cq + p.cq.cqes};
    return 0;
}

/* Submit `count` no-ops with one syscall. 0 if all of them completed well. */
long ring_nops(struct uring *ring, u32 count) {
    __atomic_store_n(ring->sq_tail, *ring->sq_tail + count, __ATOMIC_RELEASE);
    long result = SYS(io_uring_enter, ring->fd, count, count, 1 /* wait for them */);
    u32 head = *ring->cq_head, tail = __atomic_load_n(ring->cq_tail, __ATOMIC_ACQUIRE);
    if (result < 0 || tail - head != count) return result < 0 ? result : -5;
    for (result = 0; head != tail; head++) result |= *(int *)(ring->cqes + (head & ring->cq_mask) * CQE_SIZE + 8);
    __atomic_store_n(ring->cq_head, tail, __ATOMIC_RELEASE);
    return result;
}

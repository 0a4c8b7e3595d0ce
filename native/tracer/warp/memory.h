/* Read and write a warped task's memory as its own syscall would. Owns each address space's descriptor of its memory.
 */
#ifndef WARP_MEMORY_H
#define WARP_MEMORY_H

#include "tracer/process/session.h"

/* A process that gives up its privileges shuts us out, except through a descriptor that was opened before. */
void open_memory(struct task *task);
void close_memory(struct session *session, struct space *space);

/* False if the address is bad. If the process has shut us out, the warp is given up too. */
bool read_memory(struct session *session, const struct task *task, word address, void *to, size_t size);
bool write_memory(struct session *session, const struct task *task, word address, const void *from, size_t size);

/* x86-64 code may use so much below its stack pointer. */
enum { RED_ZONE = 128 };

/* Writes to the task's stack, just below that address, and returns where. If there is no room, the warp is given up. */
word write_below(struct session *session, const struct task *task, word limit, const void *from, size_t size);

/* Half a warp is a wrong result. So this kills the task's process before it can go on, and then ends the run. */
void give_up(struct session *session, const struct task *task, enum problem problem);

#endif

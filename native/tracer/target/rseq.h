/* Restartable sequences. The kernel aborts one as a stopped thread goes on, but only if the thread is still inside it.
 * Whoever sends the thread elsewhere first must do so in the kernel's place. */
#ifndef TARGET_RSEQ_H
#define TARGET_RSEQ_H

#include "tracer/target/registers.h"

/* If the thread is in its critical section, point `registers` at the abort handler. The thread is not changed. */
void abort_critical_section(int tid, struct registers *registers);

#endif

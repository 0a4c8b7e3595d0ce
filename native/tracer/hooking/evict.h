/* Take a stopped thread out of the hook. The tracer sets its registers as if it had been running the unpatched vDSO,
 * either just before its call or just after it, and corrects the counts and the log to match.
 *
 * So no signal handler runs on top of the hook, where an unwinder would be lost, and no thread is left in it at a
 * detach. Each function does nothing for a thread that is not inside. */
#ifndef HOOKING_EVICT_H
#define HOOKING_EVICT_H

#include "tracer/process/session.h"

/* A fault in the hook is dropped. The call is then made without the hook, so that a fault of its own comes again. */
enum signals_fate { SIGNAL_IS_DELIVERED, SIGNAL_IS_DROPPED, SIGNAL_IS_POSTPONED };

enum signals_fate evict_for_signal(struct session *session, struct task *task);

void evict_for_detach(struct session *session, struct task *task);

/* At its exit. A call under way is logged as one that never returned. */
void settle_last_call(struct session *session, struct task *task);

#endif

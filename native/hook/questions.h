/* Ask the tracer about an address, once, and wait for its answer. Owns the questions in the arena's rules. */
#ifndef HOOK_QUESTIONS_H
#define HOOK_QUESTIONS_H

#include "hook/settings.h"

/* NULL if there is no room for the question, or no answer came in time. */
const struct step *step_for(struct arena *arena, word return_address, u32 tid);

/* False too if that is not known. */
bool is_page_readable(struct arena *arena, word page, u32 tid);

#endif

/* Look at an address space, and change nothing: its vDSO, and what earlier traces have left.
 * A survey owns its maps and its copies of the image and the hooks, until forget_survey. */
#ifndef PATCH_SURVEY_H
#define PATCH_SURVEY_H

#include "protocol/messages.h"
#include "tracer/target/maps.h"
#include "tracer/target/registers.h"

enum { MOST_LEFTOVERS = 64 };

/* The mappings of a trace. Its patches are still there if it goes on, or was killed. */
struct leftover {
    word code;
    word arena;
    size_t memfd_size; /* the arena and the stacks */
    u8 *copy;          /* of its code mapping */
    bool is_current;   /* the thunks in the vDSO are its own */
};

struct survey {
    struct maps maps;
    word vdso;
    word vdso_size;
    u8 *image; /* without the patches of earlier traces */
    u32 leftover_count;
    struct leftover leftovers[MOST_LEFTOVERS];
};

/* PROBLEM_NONE, or why there is no image. Either way the survey must be forgotten. */
enum problem take_survey(int tid, struct survey *survey);
void forget_survey(struct survey *survey);

/* The one whose thunks are in the vDSO; NULL if there is none. */
const struct leftover *current_leftover(const struct survey *survey);

/* An arena, or a hook's stacks. */
bool is_of_our_memfd(const struct mapping *mapping);

/* NULL if there is none. */
const struct mapping *find_vdso(int tid, const struct maps *maps);

#endif

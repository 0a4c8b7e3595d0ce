/* Look at an address space, and change nothing: its vDSO, what earlier traces have left, and where there is room.
 * A survey owns its maps and its copy of the image, until forget_survey. */
#ifndef PATCH_SURVEY_H
#define PATCH_SURVEY_H

#include "protocol/messages.h"
#include "tracer/patch/restore.h"
#include "tracer/target/maps.h"
#include "tracer/target/registers.h"

enum { MOST_LEFTOVERS = 64 };

/* The mappings of an earlier trace. Its patches are still there if it was killed. */
struct leftover {
    word code;
    word arena;
    size_t arena_size;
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

/* The free place for the code that is nearest to the vDSO; 0 if none is within reach. */
word find_room_for_code(const struct survey *survey, enum abi abi);

#endif

#include "tracer/patch/survey.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/arena.h"
#include "tracer/base/memory.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

enum { LARGEST_VDSO = 1 << 20 };

/* A sandbox may leave the vDSO without its name, so the auxiliary vector goes first. */
static const struct mapping *find_vdso(int tid, const struct maps *maps) {
    word announced = auxv_value(tid, AT_SYSINFO_EHDR);
    const struct mapping *mapping = mapping_at(maps, announced);
    if (mapping != NULL && mapping->start == announced && mapping->is_executable) {
        return mapping;
    }
    for (size_t i = 0; i < maps->count; i++) {
        if (strcmp(maps->list[i].name, "[vdso]") == 0) {
            return &maps->list[i];
        }
    }
    return NULL;
}

static void note_leftover(int tid, struct survey *survey, const struct mapping *mapping) {
    static const char arena_name[] = "/memfd:" MEMFD_NAME " ";
    if (strncmp(mapping->name, arena_name, strlen(arena_name)) != 0 ||
        peek_integer(tid, mapping->start + offsetof(struct arena, magic), sizeof(u64)) != MAGIC) {
        return;
    }
    struct placement placement = {
        .vdso = survey->vdso,
        .vdso_size = survey->vdso_size,
        .code = peek_integer(tid, mapping->start + offsetof(struct arena, code), sizeof(u64)),
    };
    if (survey->leftover_count < MOST_LEFTOVERS && undo_in_copy(tid, &placement, survey->image)) {
        survey->leftovers[survey->leftover_count] = (struct leftover){
            .code = placement.code,
            .arena = mapping->start,
            .arena_size = mapping->end - mapping->start,
        };
        survey->leftover_count++;
    }
}

enum problem take_survey(int tid, struct survey *survey) {
    *survey = (struct survey){.maps = read_maps(tid)};
    if (survey->maps.count == 0) {
        return PROBLEM_UNREADABLE;
    }
    const struct mapping *vdso = find_vdso(tid, &survey->maps);
    if (vdso == NULL || vdso->end - vdso->start > LARGEST_VDSO) {
        return PROBLEM_NO_VDSO;
    }
    survey->vdso = vdso->start;
    survey->vdso_size = vdso->end - vdso->start;
    survey->image = allocate(survey->vdso_size);
    if (!peek(tid, survey->vdso, survey->image, survey->vdso_size)) {
        return PROBLEM_UNREADABLE;
    }
    for (size_t i = 0; i < survey->maps.count; i++) {
        note_leftover(tid, survey, &survey->maps.list[i]);
    }
    return PROBLEM_NONE;
}

void forget_survey(struct survey *survey) {
    free_maps(&survey->maps);
    free(survey->image);
}

struct search {
    word vdso;
    word best;
    word best_distance;
};

static void consider(struct search *search, word place) {
    word distance = labs((long)(place - search->vdso));
    if (distance < search->best_distance) {
        search->best = place;
        search->best_distance = distance;
    }
}

/* The ends of each gap, but not where the heap or the stack will grow. */
word find_room_for_code(const struct survey *survey, enum abi abi) {
    const struct maps *maps = &survey->maps;
    struct address_limits limits = address_limits_of(abi);
    struct search search = {.vdso = survey->vdso, .best_distance = limits.reach};
    for (size_t i = 0; i < maps->count && maps->list[i].end < limits.top; i++) {
        word low = maps->list[i].end;
        word high = limits.top;
        bool is_below_stack = false;
        if (i + 1 < maps->count && maps->list[i + 1].start < limits.top) {
            high = maps->list[i + 1].start;
            is_below_stack = strcmp(maps->list[i + 1].name, "[stack]") == 0;
        }
        if (high - low < CODE_MAPPING_SIZE) {
            continue;
        }
        if (strcmp(maps->list[i].name, "[heap]") != 0) {
            consider(&search, low);
        }
        if (!is_below_stack) {
            consider(&search, high - CODE_MAPPING_SIZE);
        } else if (high - low > limits.room_for_stack + CODE_MAPPING_SIZE) {
            consider(&search, high - limits.room_for_stack);
        }
    }
    return search.best;
}

#include "tracer/patch/survey.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "protocol/arena.h"
#include "tracer/patch/patches.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

enum { LARGEST_VDSO = 1 << 20 };

/* A sandbox may leave the vDSO without its name. The auxiliary vector comes second, as it does not follow a move. */
const struct mapping *find_vdso(int tid, const struct maps *maps) {
    for (size_t i = 0; i < maps->count; i++) {
        if (strcmp(maps->list[i].name, "[vdso]") == 0) {
            return &maps->list[i];
        }
    }
    word announced = auxv_value(tid, AT_SYSINFO_EHDR);
    const struct mapping *mapping = mapping_at(maps, announced);
    if (mapping != NULL && mapping->start == announced && mapping->is_executable) {
        return mapping;
    }
    return NULL;
}

bool is_of_our_memfd(const struct mapping *mapping) {
    static const char name[] = "/memfd:" MEMFD_NAME " ";
    return strncmp(mapping->name, name, strlen(name)) == 0;
}

/* The program may have split the mapping, or replaced a part of it with memory of its own. */
static size_t size_of_memfd_from(const struct maps *maps, const struct mapping *first) {
    const struct mapping *last = first;
    const struct mapping *next = mapping_at(maps, last->end);
    while (next != NULL && next->inode == first->inode && is_of_our_memfd(next)) {
        last = next;
        next = mapping_at(maps, last->end);
    }
    return last->end - first->start;
}

static void note_leftover(int tid, struct survey *survey, const struct mapping *mapping) {
    if (!is_of_our_memfd(mapping) || mapping->offset != 0 ||
        peek_integer(tid, mapping->start + offsetof(struct arena, magic), sizeof(u64)) != MAGIC) {
        return;
    }
    struct leftover leftover = {
        .code = peek_integer(tid, mapping->start + offsetof(struct arena, code), sizeof(u64)),
        .arena = mapping->start,
        .memfd_size = size_of_memfd_from(&survey->maps, mapping),
        .copy = allocate(CODE_MAPPING_SIZE),
    };
    if (survey->leftover_count == MOST_LEFTOVERS || !peek(tid, leftover.code, leftover.copy, CODE_MAPPING_SIZE) ||
        !lists_sound_patches(leftover.copy, survey->vdso_size)) {
        free(leftover.copy);
        return;
    }
    leftover.is_current = undo_in_image(leftover.copy, survey->image);
    survey->leftovers[survey->leftover_count] = leftover;
    survey->leftover_count++;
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

const struct leftover *current_leftover(const struct survey *survey) {
    for (u32 i = 0; i < survey->leftover_count; i++) {
        if (survey->leftovers[i].is_current) {
            return &survey->leftovers[i];
        }
    }
    return NULL;
}

void forget_survey(struct survey *survey) {
    free_maps(&survey->maps);
    free(survey->image);
    for (u32 i = 0; i < survey->leftover_count; i++) {
        free(survey->leftovers[i].copy);
    }
}

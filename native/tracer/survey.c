/* Look at an address space: its vDSO, what an earlier trace has left in it, and where there is room. */
#include "tracer.h"

#include <elf.h>

enum { MAX_VDSO = 1 << 20, MAX_PATCHES = 128 };
#ifdef __x86_64__
#define REACH (1ul << 30) /* well within a jump's */
#define TOP 0x7ffffffff000
#else
#define REACH (120ul << 20)
#define TOP (1ul << 48)
#endif

word from_auxv(int tid, u32 type) {
    size_t size = 0;
    u32 *v = (u32 *)proc_text(tid, "auxv", &size);
    word found = 0;
    size_t step = size >= 16 && v[1] ? 2 : 4; /* a 64-bit type has an empty upper half */
    for (size_t i = 0; i + step <= size / 4 && v[i]; i += step)
        if (v[i] == type) found = step == 2 ? v[i + 1] : v[i + 2] | (word)v[i + 3] << 32;
    free(v);
    return found;
}

/* Undo the patches that the hook at `code` lists: in `image`, and if `live` also in the process. */
bool undo(int tid, word code, word vdso, u8 *image, size_t size, bool live) {
    struct config config;
    struct patch patches[MAX_PATCHES];
    if (!peek(tid, code, &config, sizeof config) || config.magic != MAGIC || config.patch_count > MAX_PATCHES ||
        !peek(tid, code + config.patches, patches, config.patch_count * sizeof *patches))
        return false;
    bool whole = true;
    for (struct patch *p = patches; p < patches + config.patch_count; p++) {
        if (p->size > sizeof p->after || p->offset > size - p->size || memcmp(image + p->offset, p->after, p->size))
            continue;
        memcpy(image + p->offset, p->before, p->size);
        if (live) whole &= poke(tid, vdso + p->offset, p->before, p->size);
    }
    return whole;
}

/* NULL, or the problem. */
const char *survey(int tid, struct survey *s, bool live) {
    *s = (struct survey){0};
    if (!(s->count = read_maps(tid, &s->maps, &s->text))) return "unreadable";
    word by_auxv = from_auxv(tid, AT_SYSINFO_EHDR);
    for (struct mapping *m = s->maps; m < s->maps + s->count; m++) {
        bool pointed = by_auxv == m->start && m->permissions[2] == 'x';
        if (pointed || (!s->vdso && !strcmp(m->name, "[vdso]"))) s->vdso = m->start, s->size = m->end - m->start;
    }
    if (!s->vdso || s->size > MAX_VDSO) return "no-vdso";
    if (!peek(tid, s->vdso, s->image = allocate(s->size), s->size)) return "unreadable";
    for (struct mapping *m = s->maps; m < s->maps + s->count; m++) {
        u64 header[2];
        if (strncmp(m->name, "/memfd:vdsoscope ", 17) || !peek(tid, m->start, header, sizeof header)) continue;
        if (header[0] != MAGIC || !undo(tid, header[1], s->vdso, s->image, s->size, live)) continue;
        /* A thread may still be in that hook, so its code serves again only if its arena can be replaced in place. */
        if (m->end - m->start >= region_size()) s->old_arena = m->start, s->old_code = header[1];
    }
    return (s->plan = plan_for(s->image, s->size, &s->plan_index)) ? NULL : "plan";
}

void forget(struct survey *s) { free(s->maps), free(s->text), free(s->image); }

/* Planning takes a while, so do it before the process is stopped. */
void foresee(int tid) {
    struct survey s;
    survey(tid, &s, false);
    forget(&s);
}

/* The free place nearest to the vDSO, away from where the stack and the heap grow. */
word place_near(const struct survey *s, int abi) {
    word best = 0, nearest = abi == COMPAT ? -1ul : REACH, top = abi == COMPAT ? 0xffffe000 : TOP;
    for (const struct mapping *below = s->maps; below < s->maps + s->count && below->end < top; below++) {
        const struct mapping *above = below + 1 < s->maps + s->count && below[1].start < top ? below + 1 : NULL;
        word low = below->end, high = above ? above->start : top;
        if (high - low < CODE_SIZE) continue;
        word places[] = {strcmp(below->name, "[heap]") ? low : 0, high - CODE_SIZE};
        if (above && !strcmp(above->name, "[stack]")) places[1] = high - low > REACH ? high - REACH / 8 * 7 : 0;
        for (size_t i = 0; i < COUNT(places); i++) {
            word distance = labs((long)(places[i] - s->vdso));
            if (places[i] && distance < nearest) best = places[i], nearest = distance;
        }
    }
    return best;
}

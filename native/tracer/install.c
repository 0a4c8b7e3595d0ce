/* Put the hook into an address space, and take it out. Every thread of the space is stopped. */
#include "tracer.h"

#include <elf.h>
#include <sys/auxv.h>

enum { MAX_VDSO = 1 << 20, MAX_PATCHES = 128, STACK_SCAN = 1 << 20 };
#ifdef __x86_64__
#define REACH (1ul << 30) /* well within a jump's */
#define TOP 0x7ffffffff000
#else
#define REACH (120ul << 20)
#define TOP (1ul << 48)
#endif

struct survey {
    struct mapping *maps;
    char *text;
    size_t count, size;
    word vdso, old_code, old_arena;
    u8 *image; /* without the patches that a killed tracer has left */
    const struct plan *plan;
    int plan_index;
};

static word from_auxv(int tid, u32 type) {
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
static bool undo(int tid, word code, word vdso, u8 *image, size_t size, bool live) {
    struct config config;
    struct patch patches[MAX_PATCHES];
    if (!peek(tid, code, &config, sizeof config) || config.magic != MAGIC || config.patch_count > MAX_PATCHES ||
        !peek(tid, code + config.patches, patches, config.patch_count * sizeof *patches))
        return false;
    bool whole = true;
    for (struct patch *p = patches; p < patches + config.patch_count; p++) {
        if (p->size > sizeof p->after || p->offset > size - p->size || memcmp(image + p->offset, p->after, p->size)) continue;
        memcpy(image + p->offset, p->before, p->size);
        if (live) whole &= poke(tid, vdso + p->offset, p->before, p->size);
    }
    return whole;
}

/* NULL, or the problem. */
static const char *survey(int tid, struct survey *s, bool live) {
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
        if (m->end - m->start >= region_size()) s->old_arena = m->start;
        s->old_code = header[1];
    }
    return (s->plan = plan_for(s->image, s->size, &s->plan_index)) ? NULL : "plan";
}

static void forget(struct survey *s) { free(s->maps), free(s->text), free(s->image); }

/* Planning takes a while, so do it before the process is stopped. */
void foresee(int tid) {
    struct survey s;
    survey(tid, &s, false);
    forget(&s);
}

/* The free place nearest to the vDSO, away from where the stack and the heap grow. */
static word place_near(const struct survey *s, int abi) {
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

static void relocate(const struct plan *plan, u8 *code, word vdso_at, word code_at) {
    const struct relocation *r = (const void *)(plan->content + plan->code_size);
    memcpy(code, plan->content, plan->code_size);
    for (const struct relocation *end = r + plan->relocation_count; r < end; r++) {
        u64 value = 0, shift = r->vdso * vdso_at + r->code * code_at;
        size_t size = r->bits == 64 ? 8 : 4;
        memcpy(&value, code + r->at, size);
        value = r->bits == 26 ? (value & ~0x3ffffffull) | ((value + (shift >> 2)) & 0x3ffffff) : value + shift;
        memcpy(code + r->at, &value, size);
    }
}

static word moved(const struct space *space, const struct plan *plan, word address) {
    const struct move *move = (const void *)(plan->content + plan->code_size + plan->relocation_count * sizeof(struct relocation));
    for (u32 i = 0; address - space->vdso < space->vdso_size && i < plan->move_count; i++)
        if (address == space->vdso + move[i].from) return space->code + move[i].to;
    return 0;
}

/* A thread may be among the bytes to be replaced, or return there from a signal handler. */
static void move_out(const struct task *task, const struct survey *s) {
    const struct space *space = task->space;
    registers r;
    if (!s->plan->move_count || get_registers(task->tid, &r) < 0) return;
    word to = moved(space, s->plan, PC(r)), width = space->abi == COMPAT ? 4 : 8, start = SP(r) & -width, size = 0;
    if (to) PC(r) = to, set_registers(task->tid, &r);
    for (const struct mapping *m = s->maps; m < s->maps + s->count; m++)
        if (m->start <= start && start < m->end) size = m->end - start < STACK_SCAN ? m->end - start : STACK_SCAN;
    static u8 stack[STACK_SCAN + 8];
    if (!peek(task->tid, start, stack, size)) return;
    for (word at = 0, value; at < size; at += width) {
        memcpy(&value, stack + at, sizeof value);
        if ((to = moved(space, s->plan, width == 4 ? (u32)value : value))) poke(task->tid, start + at, &to, width);
    }
}

/* Map the code and the arena, where an earlier trace has not left them. 0 or an errno. */
static int map_both(struct injection *in, struct survey *s, u8 *code, struct region **region) {
    enum { NO_REPLACE = 0x100000 };
    struct task *task = in->task;
    struct config *config = (struct config *)code, old;
    word at = s->old_code;
    relocate(s->plan, code, s->vdso, at);
    if (!at || !peek(task->tid, at, &old, sizeof old) || old.identity != config->identity) {
        if (!(at = place_near(s, task->space->abi))) return ENOMEM;
        long got = inject(in, DO_MMAP, (word[6]){at, CODE_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | NO_REPLACE, -1, 0});
        if ((word)got != at) return got < 0 ? -got : EEXIST;
        relocate(s->plan, code, s->vdso, at);
        s->old_arena = 0;
        if (!poke(task->tid, at, code, s->plan->code_size)) return EIO;
    }
    long fd = inject(in, DO_MEMFD, (word[6]){at + offsetof(struct config, name), MFD_CLOEXEC | MFD_ALLOW_SEALING}), arena = fd;
    if (fd >= 0) {
        word flags = MAP_SHARED | (s->old_arena ? MAP_FIXED : 0);
        arena = (*region = open_region(task->tid, fd)) ? inject(in, DO_MMAP, (word[6]){s->old_arena, region_size(), PROT_READ | PROT_WRITE, flags, fd, 0}) : -errno;
        inject(in, DO_CLOSE, (word[6]){fd});
    }
    if (arena < 0 && at != s->old_code) inject(in, DO_MUNMAP, (word[6]){at, CODE_SIZE});
    if (arena < 0) return -arena;
    config->arena = arena;
    task->space->code = (*region)->arena->code = at;
    return 0;
}

static const char *hook_space(struct task *task, struct survey *s, bool running, int *error) {
    static u8 code[CODE_SIZE] LINE;
    struct space *space = task->space;
    struct region *region = NULL;
    struct injection injection;
    bool suspended;
    const char *problem = clear_way(task, &suspended);
    if (problem) return problem;
    *error = ESRCH;
    if (begin_injection(&injection, task, s->vdso + s->plan->syscall_at)) {
        *error = map_both(&injection, s, code, &region);
        end_injection(&injection);
    }
    if (suspended) ptrace(PTRACE_SETOPTIONS, task->tid, 0, trace_options());
    if (region) seat_space(space, region);
    if (*error) return "set-up";

    struct config *config = (struct config *)code;
    for (int function = 0; function < FUNCTIONS; function++) space->covered |= !!config->real[function] << function;
    space->covered &= ~config->blind;
    if (options.all && space->abi == COMPAT) space->gate = from_auxv(task->tid, AT_SYSINFO);
    config->space = space->slot;
    config->watched = options.watched;
    config->quick_clocks = options.watched & 1 << F_GETTIME && !(options.mode & MODE_WRAP) ? CLOCKS : 0;
    config->mode = options.mode | (getauxval(AT_HWCAP2) & 2 ? MODE_FSGSBASE : 0);
    bool written = poke(task->tid, space->code, config, offsetof(struct config, magic));
    if (running && written) EACH_TASK(thread) if (thread->space == space) move_out(thread, s);
    const struct patch *patch = (const struct patch *)(code + config->patches);
    for (u32 i = 0; written && i < config->patch_count; i++)
        written = poke(task->tid, s->vdso + patch[i].offset, patch[i].after, patch[i].size);
    if (written) return NULL;
    *error = errno;
    restore(task);
    space->code = 0;
    return "set-up";
}

/* `running`: the program has already run, as on an attach. */
void install(struct task *task, bool running) {
    static int reported = -1;
    struct space *space = task->space;
    struct survey s;
    space->problem = survey(task->tid, &s, true) ?: space->abi == FOREIGN ? "plan" : NULL;
    space->vdso = s.vdso, space->vdso_size = s.size;
    if (!space->problem) space->problem = hook_space(task, &s, running, &space->error);
    else space->error = s.plan_index;
    if (!space->problem && reported != s.plan_index) tell("hooked %d", reported = s.plan_index);
    forget(&s);
}

/* The mappings stay: a thread may still be in the hook, and the next trace uses them again. */
void restore(struct task *task) {
    struct space *space = task->space;
    if (!space || !space->code || space->restored) return;
    u8 *image = allocate(space->vdso_size);
    space->restored = peek(task->tid, space->vdso, image, space->vdso_size) &&
                      undo(task->tid, space->code, space->vdso, image, space->vdso_size, true);
    free(image);
}

/* At an exec: turn AT_SYSINFO_EHDR, on the new stack, into AT_IGNORE. */
void hide_vdso(struct task *task) {
    registers r;
    int abi = get_registers(task->tid, &r), lists = 0;
    word width = abi == COMPAT ? 4 : 8, value = 0, ignore = AT_IGNORE;
    task->space->problem = "not-hidden";
    if (abi < 0 || abi == FOREIGN) return;
    for (word at = SP(r) + width; peek(task->tid, at, &value, width); at += lists == 2 && value ? 2 * width : width) {
        if (lists == 2 && value == AT_SYSINFO_EHDR && !poke(task->tid, at, &ignore, width)) return;
        if (!value && ++lists == 3) {
            task->space->problem = NULL;
            return;
        }
    }
}

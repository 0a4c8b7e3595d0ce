/* Put the hook into an address space, and take it out. Every thread of the space is stopped. */
#include "tracer.h"

#include <sys/auxv.h>

enum { STACK_SCAN = 1 << 20 };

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
    const struct move *move =
        (const void *)(plan->content + plan->code_size + plan->relocation_count * sizeof(struct relocation));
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
        long got =
            inject(in, DO_MMAP,
                   (word[6]){at, CODE_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | NO_REPLACE, -1, 0});
        if ((word)got != at) return got < 0 ? -got : EEXIST;
        relocate(s->plan, code, s->vdso, at);
        s->old_arena = 0;
        if (!poke(task->tid, at, code, s->plan->code_size)) return EIO;
    }
    long fd = inject(in, DO_MEMFD, (word[6]){at + offsetof(struct config, name), MFD_CLOEXEC | MFD_ALLOW_SEALING}),
         arena = fd;
    if (fd >= 0) {
        word flags = MAP_SHARED | (s->old_arena ? MAP_FIXED : 0);
        arena = (*region = open_region(task->tid, fd))
                    ? inject(in, DO_MMAP, (word[6]){s->old_arena, region_size(), PROT_READ | PROT_WRITE, flags, fd, 0})
                    : -errno;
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
    config->slot_mask = slot_count() - 1;
    config->watched = options.watched;
    config->quick_clocks = options.watched & 1 << F_GETTIME && !(options.mode & MODE_WRAP) ? CLOCKS : 0;
    config->mode = options.mode | (getauxval(AT_HWCAP2) & 2 ? MODE_FSGSBASE : 0);
    bool written = poke(task->tid, space->code, config, offsetof(struct config, magic));
    if (running && written)
        EACH_TASK(thread)
            if (thread->space == space) move_out(thread, s);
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

/* The tracer starts or attaches to a process, hooks its vDSO, and collects what the hook records.
 * vdsoscope/tracing/session.py runs it, plans the patches, and puts the facts into words. */
#ifndef TRACER_H
#define TRACER_H

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../hook/arena.h"

#ifndef TEMP_FAILURE_RETRY /* musl lacks it */
#define TEMP_FAILURE_RETRY(call)                                     \
    ({                                                               \
        long result_;                                                \
        while ((result_ = (call)) == -1 && errno == EINTR) continue; \
        result_;                                                     \
    })
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MILLISECOND 1000000ull
#define SECOND 1000000000ull

enum { NATIVE, COMPAT, ABIS, FOREIGN = ABIS };
enum { TEXT, JSON, PERFETTO };
enum { STAMP_NONE, STAMP_SECONDS, STAMP_MICROSECONDS, STAMP_RELATIVE };

/* All are numbers, given as NAME=VALUE. */
#define OPTIONS(X)                                                                                              \
    X(link)                                                                                                     \
    X(output)                                                                                                   \
    X(pid)                                                                                                      \
    X(mode)                                                                                                     \
    X(watched) X(format) X(stamp) X(duration_ms) X(no_vdso) X(all) X(unnamed) X(vsyscall) X(force) X(rehearsed) \
        X(foreground) X(live) X(start_ns) X(wall_ns)
#define FIELD(name) long name;
extern struct options {
    OPTIONS(FIELD)
} options;

/* One memfd, shared by a program and all that it forks. */
struct region {
    struct arena *arena;
    size_t size;
    int users;
    bool taken[SLOTS];
    u32 slots_used;
    i64 clock_offset; /* of its time namespace */
    struct reader *reader;
    struct region *next_served;
    u32 rules_answered;
    int pid; /* the first that used it */
    char name[17];
};

/* An address space. */
struct space {
    struct region *region;
    int users, pid, abi;
    u32 slot;
    bool threaded, stacks_known, blurred, restored;
    word vdso, vdso_size, code; /* code is 0 unless it is hooked */
    u32 covered;                /* a bit for each function whose fallbacks the hook sees */
    word gate;                  /* __kernel_vsyscall */
    const char *problem;        /* why it is not */
    int error;
    char name[16];
};

struct task {
    int tid, pid;
    struct space *space; /* none before the first exec, or before its parent has reported it */
    u32 slot;
    word thread_pointer, stack;
    bool shares_pointer, held, listening, in_vfork, dead;
    int status; /* its last stop */
    u64 since;
    struct { /* the syscall under way */
        bool open, polled;
        int abi;
        long number;
        u64 arguments[6], time;
        u32 head, opcode_count;
        u16 *opcodes;
    } call;
    struct task *next, *previous, *bucket;
};

/* main.c */
extern volatile sig_atomic_t must_leave;
extern int parent_pid, root, root_status;
u64 now(void);
void *allocate(size_t size);
void attend(void);

/* link.c: talk to the Python side */
struct plan {
    u32 code_size, syscall_at, relocation_count, move_count;
    u8 content[]; /* code, relocations, moves */
};
struct relocation {
    u32 at, bits;
    i32 vdso, code;
}; /* add these multiples of the two addresses */
struct move {
    u32 from, to;
}; /* a displaced instruction's old and new offset */
enum { NAMES_FUNCTION, NAMES_CLOCK, NAMES_ERRNO, NAMES_URING, NAMES_SYSCALL, NAME_TABLES = NAMES_SYSCALL + ABIS };
struct name {
    const char *text;
    u8 size, wanted, function;
};
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
__attribute__((format(printf, 2, 3))) void *ask(u32 *size, const char *format, ...);
__attribute__((noreturn)) void give_up(const char *what, int detail);
const char *hex_of(const void *bytes, size_t size, char *text);
const struct plan *plan_for(const u8 *image, size_t size, int *index);
void load_names(void);
const struct name *name_of(int table, u64 index);

/* remote.c: a task's files, memory and registers */
struct mapping {
    word start, end;
    char permissions[5];
    const char *name;
};
char *proc_text(int tid, const char *name, size_t *size);
long status_field(int tid, const char *name);
bool has_ended(int tid);
size_t read_maps(int tid, struct mapping **mappings, char **text);
bool peek(int tid, word address, void *to, size_t size);
bool is_readable(int tid, word address);
bool poke(int tid, word address, const void *from, size_t size);
typedef struct user_regs_struct registers;
int get_registers(int tid, registers *to);
bool set_registers(int tid, const registers *from);
word thread_pointer_of(int tid, const registers *r, int abi);
u64 clone_flags(int tid, const registers *r, int abi, int event);
#ifdef __x86_64__
#define PC(r) ((r).rip)
#define SP(r) ((r).rsp)
#else
#define PC(r) ((r).pc)
#define SP(r) ((r).sp)
#endif

/* inject.c: make syscalls in a stopped task */
enum { CODE_SIZE = 1 << 16 };
enum { DO_MMAP, DO_MUNMAP, DO_MEMFD, DO_CLOSE };
struct injection {
    struct task *task;
    word at;
    registers saved;
    u64 mask;
    bool stop_pending;
};
bool settle(struct task *task, bool *stop_pending);
bool begin_injection(struct injection *injection, struct task *task, word at);
long inject(struct injection *injection, int which, const word arguments[6]);
void end_injection(struct injection *injection);

/* guard.c */
extern long own_filters;
const char *clear_way(struct task *task, bool *suspended);
void check_set_id(struct task *task);

/* survey.c */
struct survey {
    struct mapping *maps;
    char *text;
    size_t count, size;
    word vdso, old_code, old_arena;
    u8 *image; /* without the patches that a killed tracer has left */
    const struct plan *plan;
    int plan_index;
};
word from_auxv(int tid, u32 type);
bool undo(int tid, word code, word vdso, u8 *image, size_t size, bool live);
const char *survey(int tid, struct survey *s, bool live);
void forget(struct survey *s);
void foresee(int tid);
word place_near(const struct survey *s, int abi);

/* install.c, hide.c */
void install(struct task *task, bool running);
void restore(struct task *task);
void hide_vdso(struct task *task);

/* tasks.c */
extern struct task *tasks;
#define EACH_TASK(each) for (struct task *each = tasks, *after_; each && (after_ = each->next, 1); each = after_)
struct task *find_task(int tid);
struct task *add_task(int tid);
void remove_task(struct task *task);
void leave_space(struct task *task);
void new_space(struct task *task);
void seat_space(struct space *space, struct region *region);
void seat(struct task *task);
void claim(struct task *task, word thread_pointer, word stack);
void adopt(struct task *parent, struct task *child, int event);
void report_problem(const struct space *space, const char *problem, int error);

/* regions.c */
size_t region_size(void);
struct region *open_region(int tid, int fd);
void release_region(struct region *region);
void free_region(struct region *region);
u32 slot_count(void);
u32 take_slot(struct region *region, u32 space, int pid, int tid);
void harvest_slot(struct space *space, u32 slot, int pid, int tid);
u64 calls_so_far(void);

/* events.c */
extern bool holding, attaching;
long trace_options(void);
void handle(int tid, int status);
void resume(struct task *task);
void free_strays(void);

/* launch.c, attach.c */
void launch(char **command, const sigset_t *mask);
int launch_error(void);
bool has_vsyscall_filter(void);
void attach(int pid);
void detach(void);

/* syscalls.c */
enum { NR_URING_SETUP = 425, NR_URING_ENTER, NR_URING_REGISTER, OUR_FILTER = 0x7673 };
void on_syscall(struct task *task);
void first_exec(struct task *task);
void end_syscall(struct task *task, bool returned, i64 result);
void log_event(struct task *task, struct record *record);
extern bool counter_forbidden;

/* uring.c */
void find_rings(struct task *task);
void before_submission(struct task *task);
void after_uring_call(struct task *task, i64 result);
void poll_rings(void);
void drop_rings(int pid, int fd);

/* stacks.c */
enum { MAX_FRAME_TEXT = 1500 };
void start_serving(void);
void serve_region(struct region *region, bool wanted);
int frames_of(const struct arena *arena, u32 node, u32 frames[MAX_DEPTH + 1]);
u32 report_stack(const struct arena *arena, u32 node);
const char *frame_text(u32 frame);

/* tally.c */
#define NO_CLOCK (1ll << 32)
struct key {
    i64 clock;
    u32 kind, function, pid, tid, stack, padding;
};
void tally(struct key key, u64 calls, u64 fell);
u64 tallied(void);
void report_tally(void);

/* drain.c, format.c, perfetto.c, output.c */
void start_draining(void);
void drain_region(struct region *region);
void close_reader(struct reader *reader);
void finish_draining(void);
void format_record(const struct record *record, struct region *region);
extern const char *const kind_names[];
char *put_function(char *p, const struct record *record);
char *put_stack(char *p, const struct record *record, const struct region *region);
char *put_packets(char *p, const struct record *record, const struct region *region);
char *output_room(size_t size);
void output_advance(char *end);
void flush_output(void);
extern u64 records_written;
extern volatile int output_error;

#endif

/* What the tracer and Python say to each other over their socket.
 *
 * Only the tracer speaks first. A message is a header, the struct of the same name if there is one, and for some a
 * tail. A question is answered under the same header. Either side takes a type that it does not expect as an error. */
#ifndef PROTOCOL_MESSAGES_H
#define PROTOCOL_MESSAGES_H

#include "protocol/config.h"
#include "protocol/filter.h"
#include "protocol/plan.h"
#include "protocol/record.h"
#include "protocol/rules.h"
#include "protocol/warp.h"

enum message {
    /* Questions, and what answers them. */
    MESSAGE_SETTINGS = 1, /* struct settings */
    MESSAGE_NAMES,        /* a list of struct name */
    MESSAGE_PLAN,         /* its tail is a vDSO image. struct plan_header and the rest; nothing if it has no plan */
    MESSAGE_STEP,         /* struct step */
    MESSAGE_FRAME_TEXT,   /* the frame as the log shows it, in at most LONGEST_FRAME_TEXT bytes */
    MESSAGE_INTERPRETER,  /* struct cpython_layout */
    MESSAGE_CODE,         /* its tail is a name, a file's name and a table of lines. struct step */
    MESSAGE_SURROUNDINGS, /* the command's folder, or "" for ours, then its variables. Each ends with a 0 byte */
    MESSAGE_OPEN_LOG,     /* an i32: 0 if the log's file is ready, EAGAIN if the run may yet be refused, or an errno */
    /* Notifications, which get no answer. */
    MESSAGE_STARTED,  /* the command runs, or every process of an attach is watched */
    MESSAGE_ATTACHED, /* this or the next answers each ORDER_KIND_ATTACH */
    MESSAGE_REFUSED,
    MESSAGE_HOOKED,
    MESSAGE_PROBLEM,
    MESSAGE_PROGRESS,
    MESSAGE_PROGRAM,
    MESSAGE_THREAD,
    MESSAGE_EXECUTABLE, /* its tail is the path */
    MESSAGE_STACK,      /* its tail is the frames, a u32 each, outermost first */
    MESSAGE_COUNT,      /* calls that have not been told yet */
    MESSAGE_INTERVAL,   /* ends the counts that an ORDER_KIND_COUNT has asked for */
    MESSAGE_CLOCK,      /* answers an ORDER_KIND_CHANGE_CLOCK, once the change holds for every thread */
    /* The last message is one of these. */
    MESSAGE_FAILED,
    MESSAGE_DONE,
};

struct message_header {
    u32 type;
    u32 size; /* of what follows */
};

/* The tracer's exit status, for what it cannot put into a message. */
enum tracer_exit {
    TRACER_EXIT_DONE,
    TRACER_EXIT_FAILED,
    TRACER_EXIT_BAD_MESSAGE,
    TRACER_EXIT_NO_MEMORY = EXIT_NO_MEMORY,
};

/* Python gives orders over a pipe of their own, whenever it likes. SIGRTMAX from it means to detach and end. */
enum order_kind {
    ORDER_KIND_PASS_SIGNAL, /* that vdsoscope has got */
    ORDER_KIND_DESCRIBE,    /* just before an attach that walks stacks */
    ORDER_KIND_ATTACH,
    ORDER_KIND_ALL_ATTACHED, /* the trace may end from now on, and its duration counts from the last attach */
    ORDER_KIND_COUNT,
    ORDER_KIND_CHANGE_CLOCK,
    ORDER_KIND_END_WARP,
};

/* All of it happens at one moment. A change that is all zeros only asks for the time. */
struct clock_change {
    i64 step_ns; /* by which the date is set; or the new date */
    i64 advance_ns;
    u64 rate; /* 0 leaves it as it is */
    bool is_date;
    bool freezes;
    bool thaws;
    bool keeps_frozen_date; /* through the advance, as if that time had really passed */
    u32 unused;
};

enum change_outcome {
    CHANGE_OUTCOME_MADE,
    CHANGE_OUTCOME_OUT_OF_RANGE,
    CHANGE_OUTCOME_TIMER_OUT_OF_REACH,
    CHANGE_OUTCOME_RING_TIMEOUT_PENDING,
};

struct clock_message {
    i64 date_ns;
    i64 offset_ns; /* from the true date */
    u64 rate;
    u32 outcome;
    bool is_frozen;
    bool has_socket_timeouts; /* which do not follow a change */
    bool unused[2];
};

/* What lets the hook copy all that a walk needs from the process's very first call. Each may be 0. */
struct process_description {
    /* From its auxiliary vector. They show whether the process has run another program since it was described. */
    u64 loader_base;
    u64 entry_point;
    u64 random_bytes_address;
    u64 loader_count_address;
    u32 interpreter;
    u32 unused;
    struct cpython_layout layout;
};

struct order {
    u32 kind;
    i32 signal; /* with ORDER_KIND_PASS_SIGNAL */
    i32 pid;    /* with ORDER_KIND_DESCRIBE and ORDER_KIND_ATTACH */
    u32 unused;
    struct process_description description;
    struct clock_change change;
};

enum format { FORMAT_TEXT, FORMAT_JSON, FORMAT_PERFETTO };
enum stamp { STAMP_NONE, STAMP_SECONDS, STAMP_MICROSECONDS, STAMP_RELATIVE };

/* With MODE_WARP. The clocks start when the command does. */
struct warp_settings {
    i64 wall_ns; /* the date to start at, or its distance from the true date */
    u64 rate;
    u64 seed;
    u32 clocks; /* a bit for the id of each clock that is warped */
    bool is_date;
    bool is_frozen;
    bool warps_files;
    bool is_steered; /* Python may order changes. Then all clocks are warped, as they are if idle time is skipped */
    bool skips_idle_time;
    bool has_seed;
    bool unused[6];
};

struct settings {
    u64 start_ns;        /* CLOCK_MONOTONIC at the start of the trace */
    u64 wall_ns;         /* CLOCK_REALTIME at that moment */
    u64 duration_ns;     /* 0: until the end */
    u64 ignored_signals; /* for the command to ignore as well: bit 0 is signal 1 */
    i32 pid;             /* of an attach to one process, whose end is then told; else 0 */
    i32 output;          /* the log's descriptor; -1 for none */
    i32 orders;          /* the descriptor of their pipe */
    i32 program;         /* an O_PATH descriptor of the command's file; -1 for an attach */
    u32 mode;
    u32 watched;           /* a bit a function */
    u32 rehearsed_abis;    /* a bit for each ABI whose set-up the seccomp filters that we inherited allow */
    i32 rehearsed_filters; /* how many those were; -1 if the kernel does not say */
    i32 spawner;           /* for watch(): the thread of `pid` from which we descend; else 0 */
    /* By function: a bit for each clock that the vDSO serves without the kernel; bit 0 if it takes no clock. */
    u32 natively_served[FUNCTION_COUNT];
    u32 compat_served[FUNCTION_COUNT];
    struct filter filter;
    struct warp_settings warp;
    u16 format;
    u16 stamp;
    bool attaches;        /* to whatever it is ordered to, and starts no command */
    bool awaits_joiners;  /* it goes on even without a process */
    bool leaves_children; /* only `pid` is traced */
    bool hides_vdso;
    bool watches_syscalls;
    bool wants_unnamed_syscalls;
    bool watches_vsyscalls;
    bool forces_hook;
    bool is_foreground; /* a shell waits for vdsoscope in the command's place */
    bool wants_progress;
    bool wants_history; /* the progress, and more often while the trace is young */
    bool log_must_wait; /* until MESSAGE_OPEN_LOG says that its file is ready */
    bool shares_cgroup; /* vdsoscope itself runs in a cgroup that it traces */
    bool awaits_walks;  /* a thread may be held until its caller is known */
    bool unused[2];
};

enum name_table {
    NAME_TABLE_FUNCTION,
    NAME_TABLE_CLOCK,
    NAME_TABLE_ERRNO,
    NAME_TABLE_OPCODE,
    NAME_TABLE_NATIVE_SYSCALL,
    NAME_TABLE_COMPAT_SYSCALL,
};

enum { NAMES_PER_TABLE = 1024, NAME_ROOM = 40, NO_FUNCTION = 255, LONGEST_FRAME_TEXT = 1500, PROGRAM_NAME_ROOM = 16 };

struct name {
    u16 number;
    u8 table;
    u8 function;    /* the vDSO function that falls back to this syscall, or NO_FUNCTION */
    bool is_wanted; /* the user's filter lets it pass */
    u8 size;
    u8 text[NAME_ROOM];
};

struct step_message {
    u64 return_address;
    u32 tid;
    u32 serial; /* of its arena */
};

struct interpreter_message {
    u32 interpreter;
};

/* A place in a Python code object. Sizes are in bytes, and a width is that of a character. */
struct code_message {
    u32 interpreter;
    i32 instruction;
    i32 first_line;
    u32 name_size;
    u32 name_width;
    u32 file_size;
    u32 file_width;
    u32 lines_size;
};

struct frame_text_message {
    u32 frame;
};

struct started_message {
    i32 pid;              /* the command's */
    bool has_all_filters; /* the command has the seccomp filter of each feature that wants one */
    bool unused[3];
};

/* A problem that has kept it from being hooked is told before this. */
struct attached_message {
    i32 pid;
    u32 threads; /* 0 if it was ours already, as the child of another, or was left alone */
};

/* Plans are numbered from 0, in the order in which they were asked for. */
struct hooked_message {
    u32 plan;
};

/* Why a process is not watched, or not wholly. */
enum problem {
    PROBLEM_NONE,
    PROBLEM_NO_VDSO,
    PROBLEM_UNREADABLE,
    PROBLEM_NO_PLAN,
    PROBLEM_SECCOMP,
    PROBLEM_REHEARSAL_FAILED,
    PROBLEM_STRICT_SECCOMP,
    PROBLEM_USER_DISPATCH,
    PROBLEM_SET_UP_FAILED,
    PROBLEM_UNSTOPPABLE,
    PROBLEM_ORPHAN,
    PROBLEM_UNTRACED_TASK,
    PROBLEM_NOT_HIDDEN,
    PROBLEM_LOST_PRIVILEGES,
    PROBLEM_POLLED_RING,
    PROBLEM_SCRIBBLED,
    PROBLEM_NOT_RESTORED,
    PROBLEM_OVERWRITTEN,
    PROBLEM_NO_EXECUTABLE_MEMORY,
    PROBLEM_SHARES_MEMORY,
    PROBLEM_HANDLER_ON_HOOK,
    PROBLEM_UNREAD_SYSCALLS,
    PROBLEM_CALLS_MISSED,
    PROBLEM_OLD_CODE_IN_USE,
    /* A warp's own. */
    PROBLEM_READ_NOT_HOOKED,
    PROBLEM_NO_FILTER,
    PROBLEM_TIME_NAMESPACE,
    PROBLEM_NO_ROOM_ON_STACK,
    PROBLEM_UNKNOWN_TIMER,
    PROBLEM_UNKNOWN_RING,
    PROBLEM_TRIES_TO_TRACE,
    PROBLEM_RANDOM_ADDRESSES,
    /* These leave its counts whole. */
    PROBLEM_HOOK_STAYS,
    PROBLEM_MAPPINGS_STAY,
};

struct trouble {
    u32 problem;
    i32 error; /* with PROBLEM_SET_UP_FAILED */
    u32 plan;  /* with PROBLEM_NO_PLAN */
};

struct program_message {
    i32 pid;
    u8 name[PROGRAM_NAME_ROOM];
};

struct thread_message {
    i32 tid;
    u8 name[PROGRAM_NAME_ROOM];
};

struct executable_message {
    u32 executable; /* the number by which counts name it */
};

struct problem_message {
    struct program_message program;
    struct trouble trouble;
};

struct progress_message {
    u64 elapsed_ns;
    u64 calls;
};

struct stack_message {
    u32 stack;
};

/* What a count is of. Fields that its kind or the mode does not use are 0. */
struct count_key {
    u32 kind;
    u32 function;
    u32 has_clock;
    i32 clock;
    u32 abi;
    u32 syscall;
    u32 opcode;
    u32 unread;
    u32 executable; /* of a MESSAGE_EXECUTABLE */
    u32 pid;
    u32 tid;
    u32 caller; /* a frame */
    u32 stack;  /* of a MESSAGE_STACK */
    u32 vdso_would_serve;
};

struct count_message {
    struct count_key key;
    u64 calls;
    u64 fell_back;
};

/* What an exec would have given a program. */
enum privilege { PRIVILEGE_NONE, PRIVILEGE_USER, PRIVILEGE_GROUP, PRIVILEGE_CAPABILITIES };

enum failure {
    FAILURE_RESOURCES,
    FAILURE_EXEC,
    FAILURE_PTRACE,
    FAILURE_ALREADY_TRACED,
    FAILURE_CHILD_ALREADY_TRACED,
    FAILURE_GONE,
    FAILURE_LOST_PRIVILEGES,
};

struct failed_message {
    u32 failure;
    i32 error;
    i32 other_tracer; /* with FAILURE_ALREADY_TRACED */
    u32 privilege;    /* with FAILURE_LOST_PRIVILEGES */
};

struct refused_message {
    struct program_message program;
    struct failed_message why;
};

/* What tracing has added to the processes' CPU time: the sums of struct hook_timing over all arenas, and the stops. */
struct timing_totals {
    u64 calls;
    u64 work_ns;
    u64 gaps;
    u64 gap_ns;
    u64 syscall_stops;
};

/* Both times are from the start of the trace. */
struct interval_message {
    u64 elapsed_ns;
    u64 cpu_ns;
    u32 knows_cpu;
    u32 has_unwatched_time; /* the cgroups have used more CPU time than the traced processes */
    struct timing_totals timing;
};

struct done_message {
    struct interval_message times;
    u64 records_written;
    i32 wait_status; /* if the command has ended */
    i32 log_error;   /* the errno that stopped the log, or 0 */
    u16 command_has_ended;
    u16 has_detached; /* some process was still running at the end */
    u16 logged_coarse_times;
    u16 left_out; /* a bit for each function of which the filter has dropped a call from the counts */
};

#endif

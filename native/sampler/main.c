/* top's sampler. It reads the kernel's samples as they come, and keeps for Python only what concerns the vDSO.
 * protocol/sampler.h has their conversation. It exits with 0, or with an errno. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "common/memory.h"
#include "sampler/records.h"

enum {
    READ_EVERY_MS = 250,    /* or sooner, when a ring is half full */
    MOST_BACKLOG = 8 << 20, /* if Python stops asking we stop reading, and the kernel counts what is lost */
    MOST_EVENTS = 1 << 17,  /* each takes over a kilobyte of the kernel's memory */
    SPARE_DESCRIPTORS = 16,
    SEARCH_REST_RATIO = 300, /* after a search for new processes, we pause for this many times its CPU time */
};

#define SHORTEST_SEARCH_REST (500 * MILLISECOND)
#define LONGEST_SEARCH_REST (10 * SECOND)

static u64 now_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* The sampler exits when Python closes its stdin. */
static void receive(void *bytes, size_t size) {
    if (fread(bytes, 1, size, stdin) != size) {
        exit(0);
    }
}

static void send_to_python(const void *bytes, size_t size) {
    if (size > 0 && fwrite(bytes, 1, size, stdout) != size) {
        exit(errno);
    }
}

static u32 *receive_numbers(u32 count) {
    u32 *numbers = allocate(count * sizeof *numbers);
    receive(numbers, count * sizeof *numbers);
    return numbers;
}

/* Returns how many descriptors are left for the events of threads. */
static size_t raise_descriptor_limit(u32 cpu_count) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    size_t taken = cpu_count + SPARE_DESCRIPTORS;
    if (limit.rlim_cur < taken) {
        return 0;
    }
    if (limit.rlim_cur - taken > MOST_EVENTS) {
        return MOST_EVENTS;
    }
    return limit.rlim_cur - taken;
}

static void discover_processes(struct sampler *sampler) {
    DIR *pids = opendir("/proc");
    if (pids == NULL) {
        return;
    }
    for (int pid = next_number_in(pids); pid >= 0; pid = next_number_in(pids)) {
        if (id_table_find(&sampler->processes.living, pid) != NULL) {
            continue;
        }
        if (sampler->access.sees_machine || is_our_users(pid)) {
            find_or_discover(&sampler->processes, pid);
        }
    }
    closedir(pids);
}

/* A process that sshd or cron starts for the user does not inherit our events, so we must search for such processes. */
static void attach_to_newcomers(struct sampler *sampler) {
    if (sampler->processes.chooses_all) {
        discover_processes(sampler);
    }
    struct buffer candidates = {0};
    list_candidates(&sampler->processes, &candidates);
    read_records(sampler);
    close_spent_events(&sampler->threads);
    attach_to_candidates(&sampler->threads, &sampler->processes, &candidates);
    read_records(sampler);
    sampler->threads.round++;
    buffer_free(&candidates);
}

static void attach_to_chosen(struct sampler *sampler) {
    attach_to_newcomers(sampler);
    attach_to_newcomers(sampler); /* for the threads that were born meanwhile */
}

/* Returns when the next search is due. */
static u64 search(struct sampler *sampler) {
    u64 start = now_on(CLOCK_PROCESS_CPUTIME_ID);
    attach_to_newcomers(sampler);
    u64 rest = (now_on(CLOCK_PROCESS_CPUTIME_ID) - start) * SEARCH_REST_RATIO;
    if (rest < SHORTEST_SEARCH_REST) {
        rest = SHORTEST_SEARCH_REST;
    }
    if (rest > LONGEST_SEARCH_REST) {
        rest = LONGEST_SEARCH_REST;
    }
    return now_on(CLOCK_MONOTONIC) + rest;
}

static void choose_first_processes(struct sampler *sampler, const u32 *pids, u32 pid_count) {
    for (u32 i = 0; i < pid_count; i++) {
        struct process *process = find_or_discover(&sampler->processes, pids[i]);
        if (process != NULL) {
            process->is_chosen = true;
            process->is_named = true;
        }
    }
    if (!sampler->access.sees_machine) {
        attach_to_chosen(sampler);
    } else if (sampler->processes.chooses_all) {
        discover_processes(sampler); /* at once, because some will be gone by the time that we read their samples */
    }
    read_records(sampler);
}

/* Returns how many of the processes had not been chosen yet. */
static u32 choose_more_processes(struct sampler *sampler, const u32 *pids, u32 pid_count) {
    bool is_over = sampler->end != 0 && !sampler->is_counting;
    if (is_over) {
        return 0;
    }
    read_records(sampler); /* the child of a chosen process is chosen by the record of its fork */
    u32 new_count = 0;
    for (u32 i = 0; i < pid_count; i++) {
        struct process *process = find_or_discover(&sampler->processes, pids[i]);
        if (process != NULL && !process->is_chosen) {
            process->is_chosen = true;
            new_count += !process->is_kernel_thread;
        }
    }
    if (new_count > 0 && !sampler->access.sees_machine) {
        attach_to_chosen(sampler);
    }
    return new_count;
}

/* If there are chosen processes and none can be sampled, returns an errno that says why. Otherwise returns 0. */
static u32 refusal_of_all(const struct processes *processes) {
    if (processes->chooses_all) {
        return 0;
    }
    u32 refusal = 0;
    const struct id_table *living = &processes->living;
    for (const struct process *each = id_table_first(living); each != NULL; each = id_table_next(&each->entry)) {
        if (!each->is_chosen || each->is_kernel_thread) {
            continue;
        }
        refusal = each->update.refusal;
        if (each->knowledge == VDSO_UNKNOWN && !each->may_have_ended && refusal == 0) {
            refusal = EACCES;
        }
        if (refusal == 0) {
            break;
        }
    }
    return refusal;
}

static struct greeting set_up(struct sampler *sampler) {
    struct settings settings;
    receive(&settings, sizeof settings);
    u32 *cpus = receive_numbers(settings.cpu_count);
    u32 *pids = receive_numbers(settings.pid_count);
    sampler->duration_ns = settings.duration_ns;
    sampler->processes.chooses_all = settings.chooses_all;
    sampler->access.period_ns = settings.period_ns;
    sampler->threads.access = &sampler->access;
    sampler->threads.rings = &sampler->rings;
    sampler->threads.most_events = raise_descriptor_limit(settings.cpu_count);
    sampler->threads.round = 1;

    struct greeting greeting = {.failure = FAILURE_EVENT};
    if (find_access(&sampler->access)) {
        greeting.failure = open_rings(&sampler->rings, &sampler->access, cpus, settings.cpu_count);
    }
    if (greeting.failure == FAILURE_NONE) {
        choose_first_processes(sampler, pids, settings.pid_count);
        greeting.cpu_count = sampler->rings.count;
        greeting.sees_machine = sampler->access.sees_machine;
        greeting.sees_kernel = sampler->access.sees_kernel;
    } else {
        greeting.error = errno;
    }
    free(cpus);
    free(pids);
    return greeting;
}

static void check_timers(struct sampler *sampler) {
    if (!sampler->is_counting || !sampler->access.sees_machine) {
        return;
    }
    for (u32 i = 0; i < sampler->rings.count; i++) {
        sampler->batch.has_stopped_cpu |= !is_timer_running(sampler->rings.each[i].event);
    }
}

/* Python may take a while to ask for the last batch, and the timers would go on costing everyone. */
static void stop_sampling(struct sampler *sampler) {
    check_timers(sampler);
    sampler->is_counting = false;
    for (u32 i = 0; i < sampler->rings.count; i++) {
        disable_event(sampler->rings.each[i].event);
    }
    close_all_events(&sampler->threads);
}

static void catch_up(struct sampler *sampler) {
    u64 now = now_on(CLOCK_MONOTONIC);
    read_records(sampler);
    if (!sampler->is_counting) {
        return;
    }
    read_titles(&sampler->processes);
    sampler->batch.elapsed_ns += now - sampler->counted_until;
    sampler->counted_until = now;
    if (now >= sampler->end) {
        stop_sampling(sampler);
    }
}

static void send_batch(struct sampler *sampler) {
    mark_ended_processes(&sampler->processes);
    catch_up(sampler);
    check_timers(sampler);

    struct buffer body = {0};
    take_updates(&sampler->processes, &sampler->batch, &body);
    send_to_python(&sampler->batch, sizeof sampler->batch);
    send_to_python(body.bytes, body.size);
    sampler->batch = (struct batch){0};
    buffer_free(&body);
}

static void begin_counting(struct sampler *sampler) {
    read_records(sampler);
    sampler->counted_until = now_on(CLOCK_MONOTONIC);
    sampler->end = UINT64_MAX;
    if (sampler->duration_ns != 0) {
        sampler->end = sampler->counted_until + sampler->duration_ns;
    }
    sampler->is_counting = true;
}

static void answer_request(struct sampler *sampler) {
    struct request request;
    receive(&request, sizeof request);
    if (request.kind == REQUEST_KIND_CHOOSE) {
        u32 *pids = receive_numbers(request.pid_count);
        u32 new_count = choose_more_processes(sampler, pids, request.pid_count);
        free(pids);
        send_to_python(&new_count, sizeof new_count);
    } else if (request.kind == REQUEST_KIND_BEGIN) {
        begin_counting(sampler);
        u32 refusal = refusal_of_all(&sampler->processes);
        send_to_python(&refusal, sizeof refusal);
    } else {
        send_batch(sampler);
    }
}

static int milliseconds_to_wait(const struct sampler *sampler) {
    u64 end = sampler->end;
    u64 now = now_on(CLOCK_MONOTONIC);
    if (!sampler->is_counting || now + READ_EVERY_MS * MILLISECOND < end) {
        return READ_EVERY_MS;
    }
    if (now >= end) {
        return 0;
    }
    return (int)((end - now) / MILLISECOND) + 1;
}

static void serve(struct sampler *sampler) {
    nfds_t source_count = 1 + sampler->rings.count;
    struct pollfd *sources = allocate(source_count * sizeof *sources);
    sources[0] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
    for (u32 i = 0; i < sampler->rings.count; i++) {
        sources[1 + i] = (struct pollfd){.fd = sampler->rings.each[i].event, .events = POLLIN};
    }
    u64 search_due = now_on(CLOCK_MONOTONIC) + SHORTEST_SEARCH_REST;
    while (true) {
        sources[0].revents = 0;
        if (sampler->processes.backlog > MOST_BACKLOG) {
            poll(sources, 1, -1);
        } else {
            poll(sources, source_count, milliseconds_to_wait(sampler));
        }
        catch_up(sampler);
        if (sources[0].revents != 0) {
            answer_request(sampler);
        }
        if (sampler->is_counting && !sampler->access.sees_machine && now_on(CLOCK_MONOTONIC) >= search_due) {
            search_due = search(sampler);
        }
    }
}

int main(void) {
    /* These signals reach the whole process group. We must outlive them, because Python then asks for a last batch. */
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGQUIT, SIG_IGN);
    (void)signal(SIGTERM, SIG_IGN);
    (void)setvbuf(stdin, NULL, _IONBF, 0);
    (void)setvbuf(stdout, NULL, _IONBF, 0);

    struct sampler *sampler = allocate(sizeof *sampler);
    struct greeting greeting = set_up(sampler);
    send_to_python(&greeting, sizeof greeting);
    if (greeting.failure != FAILURE_NONE) {
        exit(0);
    }
    for (u32 i = 0; i < sampler->rings.count; i++) {
        send_to_python(&sampler->rings.each[i].cpu, sizeof(u32));
    }
    serve(sampler);
}

#include "tracer/sinks/output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

void open_output(struct output *output, int file) {
    struct stat ours;
    struct stat programs;
    output->file = file;
    output->shares_pipe = fstat(file, &ours) == 0 && fstat(STDERR_FILENO, &programs) == 0 && S_ISFIFO(ours.st_mode) &&
                          ours.st_ino == programs.st_ino;
}

/* A write to a pipe is whole only up to PIPE_BUF. */
static size_t size_of_next_write(const struct output *output, const char *start, size_t left) {
    if (!output->shares_pipe || left <= PIPE_BUF) {
        return left;
    }
    const char *last_newline = memrchr(start, '\n', PIPE_BUF);
    if (last_newline == NULL) {
        return left;
    }
    return last_newline + 1 - start;
}

void flush_output(struct output *output) {
    size_t done = 0;
    while (done < output->used && output->error == 0) {
        const char *start = output->buffer + done;
        ssize_t written = write(output->file, start, size_of_next_write(output, start, output->used - done));
        if (written >= 0) {
            done += written;
        } else if (errno == EAGAIN) {
            struct pollfd wanted = {.fd = output->file, .events = POLLOUT};
            poll(&wanted, 1, -1);
        } else if (errno != EINTR) {
            STORE(output->error, errno);
        }
    }
    if (output->error == 0) {
        STORE(output->records_written, output->records_written + output->records_waiting);
    }
    output->used = 0;
    output->records_waiting = 0;
}

struct line begin_record(struct output *output, size_t size) {
    if (output->used + size > sizeof output->buffer) {
        flush_output(output);
    }
    return (struct line){.end = output->buffer + output->used};
}

void end_remark(struct output *output, struct line line) {
    output->used = line.end - output->buffer;
}

void end_record(struct output *output, struct line line) {
    end_remark(output, line);
    output->records_waiting++;
}

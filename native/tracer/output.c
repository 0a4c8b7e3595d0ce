/* The log's buffer. It is written in whole records, which keeps them apart from the program's own output. */
#include "tracer.h"

#include <poll.h>
#include <sys/stat.h>

u64 records_written;
volatile int output_error;

static char buffer[1 << 19];
static size_t used, records;

/* A write to a pipe is whole only up to PIPE_BUF. */
static size_t piece(const char *from, size_t size) {
    static int shared_pipe = -1;
    struct stat ours, theirs;
    if (shared_pipe < 0)
        shared_pipe = !fstat(options.output, &ours) && !fstat(2, &theirs) && S_ISFIFO(ours.st_mode) &&
                      ours.st_ino == theirs.st_ino;
    const char *end = shared_pipe && size > 4096 ? memrchr(from, '\n', 4096) : NULL;
    return end ? (size_t)(end + 1 - from) : size;
}

void flush_output(void) {
    for (size_t done = 0; done < used && !output_error;) {
        ssize_t put = write(options.output, buffer + done, piece(buffer + done, used - done));
        if (put >= 0) done += put;
        else if (errno == EAGAIN) poll(&(struct pollfd){options.output, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR) output_error = errno;
    }
    if (!output_error) STORE(records_written, records_written + records);
    used = records = 0;
}

/* Room for one record, which output_advance then ends. */
char *output_room(size_t size) {
    if (used + size > sizeof buffer) flush_output();
    return buffer + used;
}

void output_advance(char *end) { used = end - buffer, records++; }

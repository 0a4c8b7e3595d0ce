/* The log's buffer. */
#include "tracer/sinks/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "check.h"

enum { RECORD_SIZE = 100, MANY_RECORDS = 3 * OUTPUT_ROOM / RECORD_SIZE };

static struct output output;

static void put_records(u32 count) {
    for (u32 i = 0; i < count; i++) {
        struct line line = begin_record(&output, RECORD_SIZE + 1);
        CHECK(line.end + RECORD_SIZE + 1 <= output.buffer + OUTPUT_ROOM);
        line.end += sprintf(line.end, "%*u\n", RECORD_SIZE - 1, i);
        end_record(&output, line);
    }
}

static void *expect_many_records(void *file) {
    FILE *stream = fdopen((int)(word)file, "r");
    char text[RECORD_SIZE + 1];
    for (u32 i = 0; i < MANY_RECORDS; i++) {
        CHECK(fgets(text, sizeof text, stream) != NULL);
        CHECK(strlen(text) == RECORD_SIZE && strtoul(text, NULL, 10) == i);
    }
    CHECK(fgetc(stream) == EOF);
    fclose(stream);
    return NULL;
}

static void test_records_count_once_they_are_written(void) {
    open_output(&output, memfd_create("log", 0));
    put_records(3);
    CHECK(output.records_written == 0 && lseek(output.file, 0, SEEK_END) == 0);
    flush_output(&output);
    flush_output(&output);
    CHECK(output.records_written == 3 && lseek(output.file, 0, SEEK_END) == 3L * RECORD_SIZE);
}

static void test_a_slow_reader_of_a_nonblocking_pipe_gets_everything(void) {
    int ends[2];
    CHECK(pipe(ends) == 0 && fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, expect_many_records, (void *)(word)ends[0]) == 0);
    open_output(&output, ends[1]);
    CHECK(!output.shares_pipe);
    put_records(MANY_RECORDS);
    flush_output(&output);
    close(ends[1]);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(output.error == 0 && output.records_written == MANY_RECORDS);
}

/* With O_DIRECT a pipe keeps the bounds of each write. */
static void test_a_pipe_shared_with_stderr_gets_whole_lines(void) {
    enum { LINES_PER_WRITE = PIPE_BUF / RECORD_SIZE };
    int ends[2];
    CHECK(pipe2(ends, O_DIRECT) == 0);
    int real_stderr = dup(STDERR_FILENO);
    dup2(ends[1], STDERR_FILENO);
    open_output(&output, ends[1]);
    dup2(real_stderr, STDERR_FILENO);
    put_records(LINES_PER_WRITE + 2);
    flush_output(&output);
    char packet[2 * PIPE_BUF];
    CHECK(read(ends[0], packet, sizeof packet) == (long)LINES_PER_WRITE * RECORD_SIZE);
    CHECK(read(ends[0], packet, sizeof packet) == 2L * RECORD_SIZE);
}

static void test_nothing_is_written_or_counted_after_an_error(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    signal(SIGPIPE, SIG_IGN);
    open_output(&output, ends[1]);
    put_records(2);
    flush_output(&output);
    close(ends[0]);
    put_records(1);
    flush_output(&output);
    CHECK(output.error == EPIPE);
    output.file = memfd_create("log", 0);
    put_records(MANY_RECORDS);
    flush_output(&output);
    CHECK(output.records_written == 2 && lseek(output.file, 0, SEEK_END) == 0);
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_records_count_once_they_are_written),
        TEST(test_a_slow_reader_of_a_nonblocking_pipe_gets_everything),
        TEST(test_a_pipe_shared_with_stderr_gets_whole_lines),
        TEST(test_nothing_is_written_or_counted_after_an_error),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}

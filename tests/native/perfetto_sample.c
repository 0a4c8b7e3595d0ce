/* Write a few events in Perfetto's format to stdout, for test_units.py to read. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "events.h"

static struct program_message program = {.name = "caf\xe9"};

static void put(struct sink *sink, struct record record, const struct stack_texts *stack) {
    static char buffer[ROOM_FOR_EVENT + ROOM_FOR_STACK];
    struct line line = {.end = buffer};
    sink->put_event(sink, &line, &(struct event){.record = &record, .program = &program, .stack = stack});
    fwrite(buffer, 1, line.end - buffer, stdout);
}

static void put_call_with_long_stack(struct sink *sink) {
    static char frame[LONGEST_FRAME_TEXT + 1];
    struct stack_texts stack = {.depth = DEEPEST_STACK, .is_complete = true};
    memset(frame, 'f', LONGEST_FRAME_TEXT);
    for (u32 i = 0; i < stack.depth; i++) {
        stack.frames[i] = frame;
    }
    put(sink, call_of(FUNCTION_TIME, 0), &stack);
}

int main(void) {
    static struct settings settings;
    static struct names names;
    add_usual_names(&names);
    struct sink *sink = new_perfetto_sink(&settings, &names);

    struct record failed = call_of(FUNCTION_CLOCK_GETTIME, 0);
    failed.flags |= RECORD_HAS_DURATION | RECORD_FELL_BACK | RECORD_TIME_IS_COARSE;
    failed.call.clock.clock = 1;
    failed.result = -EINVAL;
    failed.duration = 1ULL << 62;
    put(sink, failed, NULL);
    put_call_with_long_stack(sink);

    program = (struct program_message){.name = "after exec"};
    put(sink, record_of(KIND_SYSCALL), NULL);
    put(sink, (struct record){.kind = KIND_URING, .flags = RECORD_TIME_IS_UNKNOWN, .pid = SOME_PID, .uring.opcode = 1},
        NULL);
    put(sink, (struct record){.kind = KIND_VSYSCALL, .call.function = FUNCTION_GETCPU}, NULL);
    free(sink);
    return EXIT_SUCCESS;
}

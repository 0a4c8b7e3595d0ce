/* What the C tests share. A program runs the one test that its argument names, and ends at the first failed check. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/types.h"

struct test {
    const char *name;
    void (*run)(void);
};

#define TEST(function) \
    { #function, function }
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

static inline void check(bool holds, const char *text, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: not true: %s\n", file, line, text);
        _exit(EXIT_FAILURE);
    }
}

static inline int run_test(const struct test *tests, size_t count, int argument_count, char **arguments) {
    CHECK(argument_count == 2);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(tests[i].name, arguments[1]) == 0) {
            tests[i].run();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "there is no test %s\n", arguments[1]);
    return EXIT_FAILURE;
}

#endif

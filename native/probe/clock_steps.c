/* Watch the clock that times the loops take its steps. vdsoscope/host/timing/stopwatch.py judges them. */
#include "probe.h"

enum { NS_PER_SECOND = 1000000000 };

struct moment {
    i64 ns;
    u64 cycles;
};

static long read_moment(struct moment *moment) {
    i64 time[2] = {0, 0};
    long error = SYS(clock_gettime64, CLOCK_MONOTONIC_RAW, (long)time);
    moment->cycles = read_counter();
    moment->ns = time[0] * NS_PER_SECOND + time[1];
    return error;
}

/* Reads the clock until it leaves `*moment`, and moves that on to the first different reading. */
static long await_step(struct moment *moment, struct clock_step *step) {
    struct moment now;
    u64 readings = 0;
    do {
        long error = read_moment(&now);
        if (error) {
            return error;
        }
        readings++;
    } while (now.ns == moment->ns);

    step->ns = (u64)(now.ns - moment->ns);
    step->cycles = now.cycles - moment->cycles;
    step->readings = readings;
    *moment = now;
    return 0;
}

long watch_clock(struct clock_steps *seen) {
    struct moment moment;
    struct clock_step partial;

    seen->counter_hz = stated_counter_hz();
    long error = read_moment(&moment);
    if (error) {
        return error;
    }
    /* The first reading falls anywhere within a step, so that step cannot be timed. */
    error = await_step(&moment, &partial);
    for (word i = 0; i < COUNT(seen->steps) && !error; i++) {
        error = await_step(&moment, &seen->steps[i]);
    }
    return error;
}

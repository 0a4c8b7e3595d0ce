"""The judge is held against libseccomp and the kernel, on generated profiles and programs."""

import contextlib
import errno
import random

import pytest

import vdsoscope
from fixtures import fuzz
from tests.commands.audit.sandboxes import (
    ALLOW,
    BOTH,
    COMPAT,
    DENY,
    KILL,
    NATIVE,
    answering,
    assembled,
    compiled,
    kernel_says,
    profile,
    rule,
    save,
)
from vdsoscope.commands.audit.seccomp import bpf, filters

SEED = 1
NAMES = ["clock_gettime", "clock_getres", "gettimeofday"]
CLOCKS = {"CLOCK_REALTIME": 0, "CLOCK_MONOTONIC": 1, "CLOCK_PROCESS_CPUTIME_ID": 2, "CLOCK_BOOTTIME": 7}
ACTIONS = [(ALLOW, None), (ALLOW, None), (DENY, None), (DENY, 1), (DENY, 38), (DENY, 13), (KILL, None)]
SEEN_AS = {0: "allow", errno.EFAULT: "allow", "signal 31": "kill-process", 1: "EPERM", 38: "ENOSYS", 13: "EACCES"}


def generated_profile(chance):
    rules = []
    for _ in range(chance.randrange(6)):
        action, number = chance.choice(ACTIONS)
        args = [
            {
                "index": chance.choice((0, 0, 0, 1)),
                "op": "SCMP_CMP_" + chance.choice(("EQ", "EQ", "NE", "LT", "LE", "GT", "GE", "MASKED_EQ")),
                "value": chance.choice((0, 1, 2, 3, 7, 2**32 + 1)),
                "valueTwo": chance.randrange(3),
            }
            for _ in range(chance.choice((0, 0, 0, 1, 1, 2)))
        ]
        rules.append(rule(action, *chance.sample(NAMES, chance.randint(1, 2)), errnoRet=number, args=args))
    action, number = chance.choice(ACTIONS)
    return profile(action, rule(ALLOW, "exit_group"), *rules, defaultErrnoRet=number, architectures=BOTH)


def predicted(verdict, abi, name, clock):
    for call in verdict.calls:
        if (call.abi, call.syscall) == (abi.name, name) and clock in (call.clocks or [clock]):
            return {*call.actions, *["allow"] * call.conditional}
    return {"allow"}


@pytest.mark.mostly_slow
def test_profiles_and_their_programs_are_judged_as_the_kernel_acts(tmp_path, abi):
    abi = COMPAT if abi == "i386" else NATIVE
    chance = random.Random(SEED)
    paths = [save(tmp_path, generated_profile(chance), f"{n}.json") for n in range(40)]
    pairs = [pair for pair in zip(paths, compiled(*paths), strict=True) if pair[1].exists()]
    verdicts = vdsoscope.audit_seccomp([path for pair in pairs for path in pair]).profiles
    calls = [(name, clock) for name in NAMES[:2] for clock in CLOCKS] + [("gettimeofday", "CLOCK_REALTIME")]
    lines = [(abi.numbers[name], CLOCKS[clock], 0) for name, clock in calls]
    exact = []
    for n, (path, program) in enumerate(pairs):
        for call, seen in zip(calls, kernel_says("syscall", [program], lines, abi), strict=True):
            for verdict in verdicts[2 * n : 2 * n + 2]:
                possible = predicted(verdict, abi, *call)
                assert SEEN_AS[seen] in possible, (verdict.format, call, path.read_text())
                exact.append(len(possible) == 1)
    assert len(exact) > 600
    assert sum(exact) > 0.8 * len(exact)  # the others hang on a pointer, or on the order of overlapping rules


def generated_program(chance):
    """It works on the first argument of getppid, and returns the low bits as an errno."""
    codes = [0x00, 0x01, 0x02, 0x03, 0x05, 0x07, 0x20, 0x60, 0x61, 0x80, 0x81, 0x84, 0x87, 0x94, 0x28]
    codes += [
        code | x
        for code in (0x04, 0x14, 0x24, 0x34, 0x44, 0x54, 0x64, 0x74, 0xA4, 0x15, 0x25, 0x35, 0x45)
        for x in (0, 8)
    ]
    body = []
    for code in chance.choices(codes, k=chance.randint(1, 8)):
        constants = (0, 4, 16, 20, 18, 64) if code == 0x20 else (0, 1, 1, 2, 3, 7, 31, 33, 2**32 - 1)
        body.append((code, chance.randrange(3), chance.randrange(3), chance.choice(constants)))
    start = (0x20, 0, 0, 0), (0x15, 1, 0, NATIVE.numbers["getppid"]), (0x06, 0, 0, filters.ALLOW), (0x20, 0, 0, 16)
    end = (0x04, 0, 0, 0), (0x04, 0, 0, 0), (0x54, 0, 0, 0x7FF), (0x44, 0, 0, filters.ERRNO), (0x16, 0, 0, 0)
    return assembled(*start, (0x02, 0, 0, 1), *body, *end)


def as_seen(value):
    return value & 0xFFFF if value & filters.ACTION_MASK == filters.ERRNO else "signal 31"


def test_programs_are_refused_and_run_as_by_the_kernel(tmp_path):
    chance, refused = random.Random(SEED), 0
    for _ in range(120):
        raw, argument = generated_program(chance), chance.randrange(100)
        seen = kernel_says("syscall", [save(tmp_path, raw, "bpf")], [(NATIVE.numbers["getppid"], argument, 0)])
        try:
            outcomes = bpf.Stack([bpf.parse(raw)]).outcomes(NATIVE, "getppid", argument)
            assert list(map(as_seen, outcomes)) == seen, raw.hex()
        except bpf.BadProgram:
            assert seen == ["signal 6"], raw.hex()
            refused += 1
    assert 10 < refused < 80


def test_stacked_filters_combine_as_in_the_kernel(tmp_path):
    values = [filters.ERRNO | 1, filters.ERRNO | 13, filters.KILL_PROCESS, filters.ALLOW]
    for pair in ((older, newer) for older in values[:3] for newer in values):
        programs = [answering("getppid", value) for value in pair]
        files = [save(tmp_path, program, f"{n}.bpf") for n, program in enumerate(programs)]
        outcomes = bpf.Stack(list(map(bpf.parse, programs))).outcomes(NATIVE, "getppid")
        assert list(map(as_seen, outcomes)) == kernel_says("syscall", files, [(NATIVE.numbers["getppid"], 0, 0)])


def test_a_program_is_judged_for_the_abis_that_it_lets_run(tmp_path):
    (program,) = compiled(save(tmp_path, profile(DENY, rule(ALLOW, *NAMES))))
    result = vdsoscope.audit_seccomp(program)
    assert (result.profiles[0].abis, result.fallback_denied) == ((NATIVE.name,), ())
    careless = vdsoscope.audit_seccomp(save(tmp_path, answering("gettimeofday", 0)[16:]))
    assert careless.fallback_denied == ("gettimeofday",)
    assert "never checks the architecture" in careless.warnings[0]


def test_the_readers_survive_mutations(tmp_path):
    chance, judged = random.Random(SEED), 0
    for data, parsers in fuzz.seccomp_seeds() * 100:
        with contextlib.suppress(vdsoscope.InputError):
            path = save(tmp_path, fuzz.mutated(chance, data))
            chance.choice(parsers)(path, path)
            judged += 1
    assert judged > 5

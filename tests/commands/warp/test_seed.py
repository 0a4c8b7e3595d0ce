"""--seed gives the same random bytes on every run, and other bytes to each process and thread."""

import sys

import pytest

from fixtures.subjects import PROGRAMS
from tests.commands.trace.watching import program
from tests.commands.warp.warping import DATE, warp
from tests.support import subject, tool

PYTHON = "import random, uuid, secrets; print(random.random(), uuid.uuid4(), secrets.token_hex(), set('abcdefgh'))"
NODE = "console.log(Math.random(), require('crypto').randomUUID())"
PROGRAMS_BY_NAME = {
    "python": lambda: [sys.executable, "-c", PYTHON],
    "shell": lambda: ["sh", "-c", "head -c 20 /dev/urandom | od; cat < /dev/random | head -c 20 | od"],
    "node": lambda: [tool("node"), "-e", NODE],
    "openssl": lambda: [tool("openssl"), "rand", "-hex", "20"],
    "rust": lambda: [subject("drawing.rs")],
    "go": lambda: [subject("drawing.go")],
    "java": lambda: [tool("java"), PROGRAMS / "Drawing.java"],
}


def output(seed, *command):
    return warp("--at", DATE, "--freeze", *["--seed", seed] * (seed is not None), *command).stdout


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", PROGRAMS_BY_NAME)
def test_a_seed_repeats_a_run(name):
    first, again, other = (output(seed, *PROGRAMS_BY_NAME[name]()) for seed in (7, 7, 8))
    assert first == again != other


def test_two_seeds_share_no_word():
    one, other = (set(output(seed, "od", "-An", "-tx8", "-N200", "/dev/urandom").split()) for seed in (7, 9))
    assert len(one) == 25 and not one & other


@pytest.mark.mostly_slow
def test_every_source_is_seeded_and_no_two_draws_are_alike(abi):
    first, again, unseeded, unseeded_again = (
        output(seed, program("drawing.c", abi)).split() for seed in (0, 0, None, None)
    )
    assert first == again and len(set(first)) == len(first) >= 7
    assert not set(unseeded) & {*first, *unseeded_again}

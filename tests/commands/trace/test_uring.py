"""io_uring's operations under --all, in each mode of a ring and each way of naming one."""

import json
import signal
import subprocess

import pytest

from tests.support import COMMAND, counted, logged, running, subject, without_privilege
from vdsoscope.engine.names import OPCODES

USUAL = {"fsync": 10, "close": 10}
MIXED = {**USUAL, "nop128": 10}


@pytest.fixture
def rings(abi):
    def command(words):
        program = subject("rings.c", *["-m32"] * (abi == "i386"))
        tried = [word for word in words.split() if word != "attached"]
        if subprocess.run([program, *tried], capture_output=True).returncode == 77:
            pytest.skip(f"needs a kernel whose io_uring can do this: {words}")
        return [program, *words.split()]

    return command


def operations(data):
    return {row["function"]: row["count"] for row in data["calls"] if row["kind"] == "io_uring"}


def reasons(data):
    """All that the report says of io_uring's gaps, as one text."""
    texts = [*data["notes"], *(gap["reason"] for gap in data["not_watched"])]
    return " ".join(text for text in texts if "io_uring" in text)


def traced(command):
    data = counted("--all", *command, under=without_privilege(), stdin=subprocess.DEVNULL, timeout=60)
    assert data["stdout"] == "ok\n"
    return data


def attached(command, tmp_path):
    with running(*command) as child:
        trace = [*COMMAND, "trace", "--all", "-c", "--json", "-o", tmp_path / "report", "-p", str(child.pid)]
        with subprocess.Popen(trace, stderr=subprocess.PIPE) as tracer:
            any(b"attached" in line for line in tracer.stderr)
            said = child.communicate("x")[0]
            tracer.communicate()
    assert said == "ok\n"
    return json.loads((tmp_path / "report").read_text())


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "words",
    [
        "wide", "no-array", "rewind", "rewind wide", "own-memory", "disabled", "partly", "bad-index",
        "resized", "resized no-array own-memory", "resized rewind index-only",
        "registered", "registered closed", "duplicated rewind", "inherited rewind own-memory", "orphan rewind",
    ],
)  # fmt: skip
def test_opcodes(rings, words):
    data = traced(rings(words))
    assert (operations(data), reasons(data)) == (USUAL, "")


@pytest.mark.slow
@pytest.mark.parametrize("words", ["mixed", "mixed no-array", "mixed rewind"])
def test_the_second_half_of_an_entry_is_no_operation(rings, words):
    assert operations(traced(rings(words))) == MIXED


@pytest.mark.slow
def test_an_index_is_not_taken_for_a_descriptor(rings, tmp_path):
    (tmp_path / "empty").touch()
    with open(tmp_path / "empty") as empty:
        data = counted("--all", *rings("index-only no-array"), stdin=empty)
    assert (operations(data), data["stdout"]) == (USUAL, "ok\n")


@pytest.mark.slow
def test_an_opcode_without_a_name_has_its_number(rings):
    assert operations(traced(rings("invalid"))) == {**USUAL, "op_200": 10}


@pytest.mark.slow
def test_a_watched_ring_ends_when_the_program_lets_go(rings):
    assert operations(traced(rings("ends"))) == USUAL


@pytest.mark.slow
def test_memory_mapped_over_the_entries_is_not_taken_for_them(rings):
    assert operations(traced(rings("covered"))) == {"fsync": 1, "close": 1}


@pytest.mark.mostly_slow
def test_memory_that_has_gone(rings):
    data = traced(rings("truncated"))
    assert operations(data) == {"unknown": 2}
    assert "memory could not be read" in reasons(data)


@pytest.mark.mostly_slow
def test_a_false_head_invents_nothing(rings):
    data = traced(rings("false-head"))
    assert operations(data) == {"unlinkat": 1, "unknown": 1}
    assert "queue changed" in reasons(data)


@pytest.mark.mostly_slow
def test_threads_that_share_a_ring_invent_nothing(rings):
    found = operations(traced(rings("threads")))
    assert sum(found.values()) == 1200
    assert all(name in ("nop", "fsync", "close") and found[name] <= 400 for name in found.keys() - {"unknown"})


@pytest.mark.mostly_slow
def test_what_was_submitted_by_a_call_that_never_returns(rings):
    assert operations(traced(rings("waiting"))) == {"read": 1}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("words", ["polled", "polled tidy", "polled index-only", "polled registered closed"])
def test_polled_rings_are_counted(rings, words):
    data = traced(rings(words))
    assert operations(data) == {"unknown": 20}
    assert "polling thread took it" in reasons(data)
    assert "missing" not in reasons(data)


@pytest.mark.mostly_slow
def test_a_polled_ring_of_mixed_sizes_says_what_it_counts(rings):
    data = traced(rings("polled mixed"))
    assert operations(data) == {"unknown": 40}
    assert "counts as two" in reasons(data)


@pytest.mark.mostly_slow
def test_an_overwritten_head_is_not_believed(rings):
    _, calls, last = logged("--all", *rings("polled leaping-head"), timeout=60)
    assert sum(call["kind"] == "io_uring" for call in calls) <= 20
    assert "may be missing" in reasons(last)


@pytest.mark.mostly_slow
def test_an_operation_that_could_not_be_read_counts_against_a_limit_on_its_opcode(rings):
    data = counted("--all", "-e", "fsync", "--max-calls", 0, *rings("polled"), status=1)
    assert list(operations(data)) == ["unknown"]


def test_a_polled_ring_is_counted_up_to_a_kill(rings):
    data = counted("--all", *rings("polled killed"), status=-signal.SIGKILL)
    assert (operations(data), data["complete"]) == ({"unknown": 20}, True)


@pytest.mark.slow
@pytest.mark.parametrize("words", ["wide", "partly", "registered", "duplicated"])
def test_rings_from_before_an_attach(rings, words, tmp_path):
    data = attached(rings(f"attached {words}"), tmp_path)
    assert (operations(data), reasons(data)) == (USUAL, "")


@pytest.mark.mostly_slow
def test_mixed_entries_from_before_an_attach(rings, tmp_path):
    """Some kernels leave the entry after a wide one out of fdinfo, and list stale ones in its place."""
    assert operations(attached(rings("attached mixed"), tmp_path)) in (MIXED, {"nop128": 10, "unknown": 20})


@pytest.mark.mostly_slow
def test_every_name_in_fdinfo_is_understood(rings, tmp_path):
    rings("mixed")  # such a kernel knows all of these opcodes
    assert operations(attached(rings("attached wide every-opcode"), tmp_path)) == dict.fromkeys(OPCODES.values(), 1)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("rewind", "io_uring_setup call was not seen"),
        ("index-only", "could not be matched"),
        ("polled", "polling thread"),
        ("polled registered", "polling thread"),
        ("polled own-memory", "polling thread"),
    ],
)
def test_what_an_attach_cannot_read_is_counted_with_the_reason(rings, words, reason, tmp_path):
    data = attached(rings(f"attached {words}"), tmp_path)
    assert operations(data) == {"unknown": 20}
    assert reason in reasons(data)
    assert "missing" not in reasons(data)


@pytest.mark.slow
def test_a_polled_ring_that_an_attach_cannot_find(rings, tmp_path):
    assert "may be missing" in reasons(attached(rings("attached polled index-only"), tmp_path))

"""What a release stored still opens, and its command lines give the same answers, or answers of the same form."""

import shutil

import pytest

import vdsoscope
from fixtures.released.record import words_of
from tests.release.kept import changed_answers, changed_forms, each_entry, each_release, load, parse
from tests.release.removals import Removals
from tests.support import need, need_function_tracer, run, subject

# What a machine need not have, or a run need not come across.
DEPENDS_ON_THE_MACHINE = "|".join(
    [
        r"\.(reason|remedy|notes|evidence|unavailable|not_checked|first_call_syscalls|mitigations|settings)\b",
        r"\.(build_id|pti|hypervisor|cpu|random_generator|overhead_ns|recovered_after|duration_ns)\b",
        r"\.(cycles|cycle_last|mult|shift)$",  # of vvar, under a slow clocksource
        r"\((syscall \w+|vdso time|vdso getcpu)\)",
    ]
)
UNAVAILABLE = 3


def promised(release, name, entry):
    """The answer that the release stored, without the keys that were removed on purpose since."""
    command = entry["line"].split()[0]
    return Removals(release.name).taken_from(load(release / name), command)


def run_again(release, name, entry, folder):
    """The status and the answer of a recorded command line, given the files that the release stored."""
    words = entry["line"].split()
    if words[0] == "kernel-path":
        need_function_tracer()
    if words[0] == "top":
        need("perf")
    for word in words:
        if word.startswith("./"):
            shutil.copy(subject(f"{word[2:]}.c"), folder / word)
        elif (release / word).is_file():
            shutil.copy(release / word, folder)
    with words_of(entry["line"]) as words:
        done = run(*words, cwd=folder, status=None)
    assert done.returncode != UNAVAILABLE, done.stderr
    text = (folder / "output").read_text() if "output" in words else done.stdout
    assert text, done.stderr
    return done.returncode, parse(name, text)


@pytest.mark.mostly_slow
@each_entry("commands.json", where=lambda release, name, entry: entry["of_stored_files"])
def test_stored_files_give_the_same_answers(release, name, entry, tmp_path):
    status, answer = run_again(release, name, entry, tmp_path)
    assert list(changed_answers(promised(release, name, entry), answer)) == []
    assert status == entry["status"]


@pytest.mark.mostly_slow
@each_entry("commands.json", where=lambda release, name, entry: not entry["of_stored_files"])
def test_json_has_the_released_keys_and_types(release, name, entry, tmp_path):
    status, answer = run_again(release, name, entry, tmp_path)
    assert list(changed_forms(promised(release, name, entry), answer, DEPENDS_ON_THE_MACHINE)) == []
    assert answer.get("header", answer)["schema"] == 1
    assert status in ((0, 1) if name == "doctor.json" else (entry["status"],))
    if name.endswith(".jsonl"):
        check_log(answer, entry["line"].split())
    if "--compare" in entry["line"]:
        check_comparison(answer["comparison"], load(release / "bench.json"))


def check_comparison(comparison, saved):
    costs = {(row["mechanism"], row["call"]): row["ns"] for row in saved["results"] if row["abi"] != "i386"}
    rows = comparison["results"]
    assert {row["mechanism"] for row in rows if row["ratio"] is not None} == {"function-call", "syscall"}
    assert [row["saved_ns"] for row in rows] == [costs.get((row["mechanism"], row["call"])) for row in rows]


def check_log(log, words):
    """The format that docs/trace.md gives."""
    header, calls, last = log["header"], log["calls"], log["last"]
    assert (header["schema"], type(header["wall_time_ns"])) == (1, int)
    keys = {"time_ns", "pid", "tid", "kind", "function", "clock", "result", "value", "fell_back", "time_coarse"}
    keys |= {"duration_ns"} if "-T" in words else set()
    keys |= {"stack", "stack_complete"} if "-k" in words else set()
    assert [keys - set(call) for call in calls] == [set()] * len(calls)
    assert all(0 <= call["time_ns"] < 600 * 10**9 and type(call["value"]) is dict for call in calls)
    assert (last["lost"], last["total"], last["exit_status"]) == (0, len(calls), 0)
    assert last["strace_would_see"] == sum(call["fell_back"] or call["kind"] == "syscall" for call in calls)
    assert {"watched", "not_watched", "signal", "detached", "notes"} <= set(last) - {"calls"}


@each_entry("commands.json", where=lambda release, name, entry: name.endswith(".jsonl"))
def test_a_stored_log_is_in_the_documented_format(release, name, entry):
    check_log(load(release / name), entry["line"].split())


@each_entry("commands.json", where=lambda release, name, entry: name.endswith(".jsonl"))
def test_a_stored_log_still_opens(release, name, entry):
    stored = load(release / name)
    with vdsoscope.read_trace(release / name) as log:
        calls = [(event.time_ns, event.pid, event.function) for event in log]
    assert calls == [(call["time_ns"], call["pid"], call["function"]) for call in stored["calls"]]
    assert (log.header.wall_time_ns, log.end.total) == (stored["header"]["wall_time_ns"], stored["last"]["total"])


@each_release
def test_a_stored_dump_is_dumped_byte_for_byte(release):
    assert run("dump", "--file", release / "old.so", "-o", "-", text=False).stdout == (release / "old.so").read_bytes()

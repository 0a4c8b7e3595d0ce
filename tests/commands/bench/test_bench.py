import dataclasses
import io
import json

import pytest

import vdsoscope
from tests.support import MACHINE, need, report, run
from vdsoscope.commands.bench import aftermath, saved
from vdsoscope.host.timing.cases import MECHANISMS, Case
from vdsoscope.host.timing.workshop import CannotRun, Workshop
from vdsoscope.render.bench.plot import draw
from vdsoscope.render.bench.text import show_bench
from vdsoscope.render.screen import Screen


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    picture = tmp_path_factory.mktemp("bench") / "costs.svg"
    return {**report("bench", "--quick", "--indirect", "--plot", picture), "picture": picture.read_text()}


@pytest.mark.slow
def test_every_mechanism_has_a_figure_or_a_reason(quick):
    rows = quick["results"]
    assert {row["mechanism"] for row in rows} == set(MECHANISMS)
    assert all((row["ns"] is None) == (row["spread"] is None) != (row["reason"] is None) for row in rows)
    assert [row["batch"] for row in rows if row["mechanism"] == "io_uring"] == [1, 8, 64]
    figures = {(row["mechanism"], row["call"], row["abi"]) for row in rows if row["ns"]}
    assert {(name, "clock_gettime:CLOCK_MONOTONIC", MACHINE) for name in ("vdso", "libc", "syscall")} <= figures


def test_indirect_and_the_picture(quick):
    assert [len(each["passes_ns"]) for each in quick["indirect"]] == [8] * 6
    assert all(min(each["passes_ns"]) > 0 for each in quick["indirect"])
    assert "<svg" in quick["picture"]


def test_a_wrong_result_is_no_figure():
    with Workshop() as workshop, pytest.raises(CannotRun, match="wrong result"):
        job = workshop.prepare(Case("syscall", "gettimeofday"))
        workshop.run(job._replace(target=job.caller.number("sched_yield")), 1)


def test_a_perf_counter_counts_the_child():
    need("perf")
    with Workshop() as workshop:
        job = workshop.prepare(Case("vdso", "gettimeofday"))
        with aftermath.user_counter(job.caller, 1, 1) as counter:  # the task clock, which needs no hardware
            assert counter is not None
            workshop.run(job, 1000)
            assert aftermath.events(counter) > 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_saved_run_from_another_system(quick, tmp_path, encoding):
    (tmp_path / "plain").write_text(json.dumps(quick))
    (tmp_path / "other").write_bytes(json.dumps(quick, indent=1).replace("\n", "\r\n").encode(encoding))
    assert saved.load(tmp_path / "other") == saved.load(tmp_path / "plain")


@pytest.mark.slow
def test_compare_names_the_settings_that_differ(quick, tmp_path):
    other = {**quick, "machine": {**quick["machine"], "pti": not quick["machine"]["pti"]}}
    (path := tmp_path / "saved").write_text(json.dumps(other))
    text = run("bench", "--quick", "--only", "function-call", "--compare", path).stdout
    assert "pti: o" in text
    assert "kernel:" not in text


@pytest.mark.slow
def test_compare_gives_now_over_then(quick, tmp_path):
    (path := tmp_path / "saved").write_text(json.dumps({**quick, "results": [{**quick["results"][0], "ns": 0.01}]}))
    now = report("bench", "--quick", "--only", "function-call", "--compare", path)
    (row,) = now["comparison"]["results"]
    assert (row["saved_ns"], row["ratio"]) == (0.01, pytest.approx(100 * now["results"][0]["ns"]))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("content", "words"),
    [("", "empty"), ("{", "line 1"), ("[" * 99999, "nested"), ('{"schema": 1, "calls": []}', "no results"),
     ('{"schema": 2, "results": [1]}', "schema"), ('{"schema": 1, "results": [{"ns": "fast"}]}', "result 1")],
    ids=range(6),
)  # fmt: skip
def test_a_bad_saved_run(tmp_path, content, words):
    (tmp_path / "saved").write_text(content)
    assert words in run("bench", "--compare", tmp_path / "saved", status=2).stderr


def test_a_saved_run_that_is_not_unicode_is_refused_with_the_place(tmp_path):
    (tmp_path / "saved").write_bytes(b'{"cpu": "\xae"}')
    with pytest.raises(vdsoscope.InputError, match="byte 9 is not valid utf-8"):
        saved.load(tmp_path / "saved")


def test_bad_options():
    assert "Did you mean syscall" in run("bench", "--only", "sycall", status=2).stderr
    assert ".svg" in run("bench", "--plot", "costs.gif", status=2).stderr
    assert "Did you mean write" in run("kernel-path", "wrte", status=2).stderr


@pytest.mark.slow
def test_the_text_says_what_each_mechanism_is_and_the_plot_does_not_magnify_noise():
    result = vdsoscope.bench(quick=True, only="function-call")
    rows = [dataclasses.replace(result.results[0], mechanism=name) for name in MECHANISMS]
    lines = [
        aftermath.Aftermath("cache", after, (1000 + extra,) * 8, (extra,) * 8, 10, False, 0, None, None)
        for after, extra in (("nothing", 0), ("syscall", 2))
    ]
    text = io.StringIO()
    show_bench(Screen(text), dataclasses.replace(result, results=rows))
    explained = text.getvalue().partition("What each mechanism is\n")[2].partition("\n\n")[0].splitlines()
    assert {line.split()[0] for line in explained if len(line.split()) > 4} == set(MECHANISMS)
    axes = draw(dataclasses.replace(result, indirect=lines)).axes[-1]
    assert axes.get_ylim()[0] == 0
    assert "after syscall: within the noise" in [text.get_text() for text in axes.get_legend().get_texts()]

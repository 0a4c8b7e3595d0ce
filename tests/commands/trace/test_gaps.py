"""Whatever a trace did not watch is one record, which the text, the JSON, the metrics and the limit all follow."""

import json

import pytest

import vdsoscope
from tests.commands.trace.watching import attached
from tests.render.counts import count_of
from tests.support import output_of, run, running, subject
from vdsoscope.calls import UNKNOWN_EXPORT


def test_every_format_has_the_same_gap(tmp_path):
    report = vdsoscope.trace([subject("calls.c"), "scribble", "10"], log=tmp_path / "log", max_calls=10**6)
    gap = report.gaps[0]
    assert "overwrote" in gap.reason
    assert (report.complete, report.within_limit, report.why_incomplete[0]) == (False, False, str(gap))
    assert json.loads(vdsoscope.to_json(report))["gaps"][0] == vars(gap)
    with vdsoscope.read_trace(tmp_path / "log") as log:
        list(log)
    assert log.end.gaps == report.gaps
    metrics = vdsoscope.to_prometheus(report)
    assert f"vdsoscope_trace_gaps {len(report.gaps)}\n" in metrics
    assert (
        f'vdsoscope_trace_gap_info{{subject="{gap.subject}",reason="{gap.reason}",remedy="{gap.remedy}"}} 1' in metrics
    )


def test_a_log_from_before_gaps_were_recorded_does_not_claim_to_have_none(tmp_path):
    vdsoscope.trace(["true"], log=tmp_path / "log")
    *lines, last = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert last.pop("gaps") == []
    (tmp_path / "log").write_text("".join(json.dumps(line) + "\n" for line in (*lines, last)))
    with vdsoscope.read_trace(tmp_path / "log") as log:
        list(log)
    assert (log.end.gaps, log.end.complete) == (None, True)


def test_many_gaps_make_few_series_and_each_reason_is_among_them():
    common = [vdsoscope.Gap(f'"worker"\n (pid {pid})', "it is frozen", "Thaw it.") for pid in range(5000)]
    report = count_of(gaps=(*common, vdsoscope.Gap("the cgroup", "it is rare", "Look.")))
    metrics = vdsoscope.to_prometheus(report)
    assert (metrics.count("gap_info{"), "it is rare" in metrics, "trace_gaps 5001\n" in metrics) == (20, True, True)
    assert (len(report.why_incomplete), "and 4,992 more" in report.why_incomplete[0]) == (2, True)
    output_of("promtool", "check", "metrics", input=metrics)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["sleep 1", "sleep 1 &"], ids=["the command", "its child"])
def test_a_limit_does_not_pass_on_the_start_of_a_command(script):
    options = ["--max-calls", 1000, "--duration", 0.2]
    assert "still running" in run("trace", *options, "--", "sh", "-c", script, status=1).stderr


def test_a_limit_passes_on_a_command_that_ends_in_time_and_a_count_may_end_early():
    assert vdsoscope.trace(["true"], duration=60, max_calls=1000).within_limit
    assert vdsoscope.trace(["sleep", "0.3"], duration=0.05).complete


def test_a_limit_does_not_pass_on_a_part_of_the_duration():
    with running(subject("on_request.c")) as child:
        with attached("count", child.pid, options=["--max-calls", "0", "--duration", "600"], status=1) as seen:
            pass
        assert vdsoscope.trace(pid=child.pid, duration=0.01, max_calls=0).within_limit
    assert "--duration" in seen.summary["gaps"][0]["reason"]


def test_a_limit_on_every_call_does_not_pass_over_an_unknown_export(monkeypatch):
    monkeypatch.setattr("vdsoscope.commands.trace.facts.Facts.left_alone", lambda _: [("new_call", UNKNOWN_EXPORT)])
    assert [gap.subject for gap in vdsoscope.trace(["true"], max_calls=0).gaps] == ["new_call"]
    assert vdsoscope.trace(["true"], max_calls=0, only=["clock_gettime"]).within_limit

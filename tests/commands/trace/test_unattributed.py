"""Calls that are in the total, but were charged to no caller."""

import json

import pytest

import vdsoscope
from vdsoscope._native import protocol
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.report import make_report, report_of_interval
from vdsoscope.commands.trace.request import Output, make_request
from vdsoscope.engine.handler import End
from vdsoscope.engine.session import Session
from vdsoscope.render.trace.endings import ending, interval_text


def facts_of_lost_calls(**options):
    request = make_request(Output(), command="true", **options)
    facts = Facts(request, Session(request.target, request.actions()))
    for caller, calls in ((protocol.Frame.NONE, 1000), (protocol.Frame.LOST, 234)):
        facts.totals.add(protocol.CountMessage(protocol.CountKey(kind=protocol.Kind.VDSO, caller=caller), calls))
    return facts


@pytest.mark.parametrize("options", [{"by": "caller"}, {"by": "caller", "stacks": True}, {"stacks": True}])
def test_they_have_a_row_a_figure_and_a_note(options):
    report = make_report(facts_of_lost_calls(**options), End(protocol.DoneMessage()))
    assert (report.total, report.unattributed, len(report.calls)) == (1234, 1234, 1)
    assert [gap.subject for gap in report.gaps] == ["the command"]  # which never ran; the calls add no gap
    assert json.loads(vdsoscope.to_json(report))["unattributed"] == 1234
    assert "vdsoscope_trace_unattributed_total 1234\n" in vdsoscope.to_prometheus(report)
    (note,) = report.notes
    assert note.startswith("1,234 of the 1,234 calls are unattributed")


def test_every_format_names_their_row(tmp_path):
    facts = facts_of_lost_calls(by="caller", stacks=True)
    part = report_of_interval(facts, protocol.IntervalMessage())
    with open(tmp_path / "text", "w") as file:
        assert "1,234 unattributed" in interval_text(part, facts.request, file.fileno())
        assert "  [unattributed]\n" in ending(part, facts.request, file.fileno())
    assert 'caller="[unattributed]"} 1234\n' in vdsoscope.to_prometheus(part)
    assert vdsoscope.to_folded(part) == "[unattributed];clock_gettime 1234\n"


@pytest.mark.parametrize("by", [None, "caller"])
def test_an_ordinary_count_has_none(by):
    report = vdsoscope.trace(["date"], by=by)
    assert (report.total > 0, report.unattributed, report.notes) == (True, 0, ())

"""`audit PATH...` and `audit --pid`."""

import sys

import vdsoscope
from vdsoscope.commands.audit.here import on_this_machine
from vdsoscope.errors import InputError
from vdsoscope.gates import Verdict, judge
from vdsoscope.render.audit.programs import show_failures, show_gaps, show_programs
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen, warn

_STATUS = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.UNPROVEN: 2}


def run_on_programs(
    paths: list[str],
    pid: int | None,
    root: str | None,
    fail_on: list[str],
    exclude: list[str],
    json: bool,
) -> int:
    result = vdsoscope.audit_programs(paths, pid=pid, root=root, fail_on=fail_on, exclude=exclude)
    if json:
        print_json(result)
    else:
        show_programs(Screen(), result, on_this_machine(result), pid, is_gate=bool(fail_on))
    sys.stdout.flush()
    for pattern in result.unused_patterns:
        warn(f"--exclude {pattern} matched no file.")
    if fail_on:
        show_gaps(Screen(sys.stderr), result)
        show_failures(Screen(sys.stderr), result)
        return _STATUS[judge(any(failure.kinds for failure in result.failures), result.gaps)]
    if result.failures:
        first, *others = result.failures
        more = f" (and {len(others):,} more)" if others else ""
        raise InputError(f"cannot audit {first.path}: {first.error}{more}", first.remedy or "")
    return 0

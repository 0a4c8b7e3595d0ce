"""`audit PATH...` and `audit --pid`."""

import sys

import vdsoscope
from vdsoscope.commands.audit.here import on_this_machine
from vdsoscope.errors import InputError
from vdsoscope.render.audit_programs import show_failures, show_gaps, show_programs
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def run_on_programs(
    paths: list[str], pid: int | None, root: str | None, fail_on: list[str], json: bool, verbose: bool
) -> int:
    result = vdsoscope.audit_programs(paths, pid=pid, root=root, fail_on=fail_on)
    if json:
        print_json(result)
    else:
        show_programs(Screen(), result, on_this_machine(result), pid, verbose, root)
    sys.stdout.flush()
    if fail_on:
        show_gaps(Screen(sys.stderr), result)
    if any(failure.kinds for failure in result.failures):
        show_failures(Screen(sys.stderr), result)
        return 1
    if result.failures:
        first, *others = result.failures
        more = f" (and {len(others):,} more)" if others else ""
        raise InputError(
            f"cannot audit {first.path}: {first.error}{more}",
            first.remedy or "Give whole programs, libraries or scripts.",
        )
    return 0

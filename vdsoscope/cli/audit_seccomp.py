"""`audit --seccomp`."""

import sys

import vdsoscope
from vdsoscope.render.audit_fix import print_fixed, show_fix
from vdsoscope.render.audit_seccomp import show_failures, show_seccomp
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen
from vdsoscope.saving import save


def run_on_profiles(
    sources: list[str], fail_on: list[str], fix: bool, output: str | None, json: bool, verbose: bool
) -> int:
    result = vdsoscope.audit_seccomp(sources, fail_on=fail_on, fix=fix)
    if result.fixed is not None and output is not None:
        save(output, result.fixed.encode(), replace=True)
    if json:
        print_json(result)
    elif result.fixed is not None:
        if output is None:
            print_fixed(result.fixed)
        show_fix(Screen(sys.stderr), result)
    else:
        show_seccomp(Screen(), result, verbose)
    sys.stdout.flush()
    show_failures(Screen(sys.stderr), result)
    return 1 if result.failures else 0

"""`audit --seccomp`."""

import os
import stat
import sys

import vdsoscope
from vdsoscope.commands.audit.seccomp.results import ONLY_GAPS
from vdsoscope.errors import InputError
from vdsoscope.opening import input_name
from vdsoscope.render.audit.fix import encoded, print_fixed, show_fix
from vdsoscope.render.audit.seccomp import show_failures, show_gaps, show_seccomp
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen
from vdsoscope.saving import save

_STDIN, _STDOUT = 0, 1


def _check_stdout_is_not(source: str) -> None:
    try:
        read, written = os.stat(_STDIN if source == "-" else source), os.stat(_STDOUT)
    except OSError:
        return  # the audit says what is wrong with the source
    if not stat.S_ISREG(read.st_mode) or not os.path.samestat(read, written):
        return
    both = f"{input_name(source)} is the same file as standard output"
    advice = "To fix a profile in place, use --fix -o FILE instead of a redirection."
    if read.st_size == 0:
        raise InputError(f"{both}, and the shell has emptied it", f"Restore it from a copy. {advice}")
    raise InputError(f"{both}, so the output would corrupt it", advice)


def run_on_profiles(sources: list[str], fail_on: list[str], fix: bool, output: str | None, json: bool) -> int:
    for source in sources:
        _check_stdout_is_not(source)
    if output == "-":
        output = None
    result = vdsoscope.audit_seccomp(sources, fail_on=fail_on, fix=fix)
    if result.fixed is not None and output is not None:
        save(output, encoded(result.fixed), replace=True)
    if json:
        print_json(result)
    elif result.fixed is not None:
        if output is None:
            print_fixed(result.fixed)
        show_fix(Screen(sys.stderr), result, output)
    else:
        show_seccomp(Screen(), result)
    sys.stdout.flush()
    if fail_on or fix:
        show_gaps(Screen(sys.stderr), result)
    show_failures(Screen(sys.stderr), result)
    if result.failures == ONLY_GAPS:
        return 2
    return 1 if result.failures else 0

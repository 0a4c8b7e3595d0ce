"""`audit --seccomp`."""

import vdsoscope
from vdsoscope.errors import InputError
from vdsoscope.render.audit_seccomp import show_seccomp
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def run_on_profile(source: str, fail_on: list[str], json: bool) -> int:
    if fail_on:
        raise InputError("--seccomp audits a profile, not programs", "Run the two audits apart.")
    result = vdsoscope.audit_seccomp(source)
    if json:
        print_json(result)
    else:
        show_seccomp(Screen(), result)
    return 0

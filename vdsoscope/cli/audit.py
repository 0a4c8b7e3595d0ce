from typing import Annotated

from typer import Argument, Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.errors import InputError
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def command(
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Programs, libraries, scripts or folders.")
    ] = None,
    pid: options.Pid = None,
    root: Annotated[str | None, Option(metavar="DIR", help="Look for paths and libraries in this image.")] = None,
    fail_on: Annotated[list[str] | None, Option(metavar="KIND,...", help="Exit 1 on such a finding.")] = None,
    seccomp: Annotated[str | None, Option(metavar="PROFILE", help="Audit an OCI or Docker profile.")] = None,
    json: options.Json = False,
) -> None:
    """Say what strace misses: here, or in a program.

    \b
    Examples:
      vdsoscope audit
      vdsoscope audit /usr/bin --fail-on vsyscall,io_uring
      vdsoscope audit --seccomp profile.json
    """
    if seccomp is not None:
        if paths or pid is not None or root:
            raise InputError("--seccomp audits a profile, not programs", "Run the two audits apart.")
        from vdsoscope.cli.audit_seccomp import run_on_profile

        raise Exit(run_on_profile(seccomp, fail_on or [], json))
    if paths or pid is not None or root or fail_on:
        from vdsoscope.cli.audit_programs import run_on_programs

        raise Exit(run_on_programs(paths or [], pid, root, fail_on or [], json))
    if json:
        print_json(vdsoscope.audit_machine())
    else:
        from vdsoscope.render.audit_machine import show_machine

        show_machine(Screen(), vdsoscope.audit_machine())

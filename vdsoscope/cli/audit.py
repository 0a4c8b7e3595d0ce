import sys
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
    of_programs = bool(paths or pid is not None or root or fail_on)
    if seccomp is not None and of_programs:
        raise InputError("--seccomp audits a profile, not programs", "Run the two audits apart.")
    if of_programs:
        raise Exit(_programs(paths or [], pid, root, fail_on or [], json))
    if json:
        print_json(vdsoscope.audit_machine() if seccomp is None else vdsoscope.audit_seccomp(seccomp))
    elif seccomp is None:
        from vdsoscope.render.audit_machine import show_machine

        show_machine(Screen(), vdsoscope.audit_machine())
    else:
        from vdsoscope.render.audit_seccomp import show_seccomp

        show_seccomp(Screen(), vdsoscope.audit_seccomp(seccomp))


def _programs(paths: list[str], pid: int | None, root: str | None, fail_on: list[str], json: bool) -> int:
    from vdsoscope.commands.audit.here import on_this_machine
    from vdsoscope.render.audit_programs import show_failures, show_programs

    result = vdsoscope.audit_programs(paths, pid=pid, root=root, fail_on=fail_on)
    if json:
        print_json(result)
    else:
        show_programs(Screen(), result, on_this_machine(result), pid)
    sys.stdout.flush()
    if any(failure.kinds for failure in result.failures):
        show_failures(Screen(sys.stderr), result)
        return 1
    if result.failures:
        first, *others = result.failures
        more = f" (and {len(others):,} more)" if others else ""
        raise InputError(
            f"cannot audit {first.path}: {first.error}{more}", "Give whole programs, libraries or scripts."
        )
    return 0

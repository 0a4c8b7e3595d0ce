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
    pids: Annotated[list[int] | None, Option("--pid", metavar="PID", help="Read a running process.")] = None,
    roots: Annotated[
        list[str] | None, Option("--root", metavar="DIR", help="Look for paths and libraries in this image.")
    ] = None,
    fail_on: Annotated[
        list[str] | None, Option(metavar="KIND,...", help="Exit 1 on such a finding; with --seccomp, a JSON list.")
    ] = None,
    seccomp: Annotated[
        list[str] | None, Option(metavar="SOURCE", help="Audit a seccomp profile, a BPF program or pid:PID.")
    ] = None,
    fix: Annotated[bool, Option("--fix", help="Print the profile with the vDSO's fallbacks allowed.")] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Leave nothing out of the text.")] = False,
    json: options.Json = False,
) -> None:
    """Say what strace misses: here, or in a program.

    \b
    Examples:
      vdsoscope audit
      vdsoscope audit /usr/bin --fail-on vsyscall,io_uring
      vdsoscope audit --seccomp profile.json --fail-on fallback_denied
      vdsoscope audit --seccomp profile.yaml --fix
    """
    warnings: list[str] = []
    pid = options.last_of("--pid", pids, warnings)
    root = options.last_of("--root", roots, warnings)
    is_of_programs = bool(paths or pid is not None or root)
    if seccomp and is_of_programs:
        remedy = "Run the two audits apart." if pid is None else f"For that process's filters: --seccomp pid:{pid}."
        raise InputError("--seccomp audits a profile, not programs", remedy)
    if fix and not seccomp:
        warnings.append("--fix is ignored: it needs a profile, from --seccomp.")
    if verbose and json:
        warnings.append("--verbose is ignored: the JSON always holds everything.")
    elif verbose and fix and seccomp:
        warnings.append("--verbose is ignored: --fix prints only the profile.")
    elif verbose and not (seccomp or is_of_programs or fail_on):
        warnings.append("--verbose is ignored: the audit of this machine leaves nothing out.")
    for warning in warnings:
        Screen(sys.stderr).line("vdsoscope: ", f"warning: {warning}")

    if seccomp:
        from vdsoscope.cli.audit_seccomp import run_on_profiles

        raise Exit(run_on_profiles(seccomp, fail_on or [], fix, json, verbose))
    if is_of_programs or fail_on:
        from vdsoscope.cli.audit_programs import run_on_programs

        raise Exit(run_on_programs(paths or [], pid, root, fail_on or [], json, verbose))
    if json:
        print_json(vdsoscope.audit_machine())
    else:
        from vdsoscope.render.audit_machine import show_machine

        show_machine(Screen(), vdsoscope.audit_machine())

from typing import Annotated

from typer import Argument, Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.errors import InputError
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen, warn

_PROGRAMS = "What a program can do that strace misses"
_PROFILES = "What a seccomp profile breaks, or fails to block"


def command(
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Programs, libraries, scripts or folders.")
    ] = None,
    pid: Annotated[
        int | None, Option("--pid", "-p", metavar="PID", help="Audit a running process.", rich_help_panel=_PROGRAMS)
    ] = None,
    root: Annotated[
        str | None,
        Option(metavar="DIR", help="Find paths and libraries under this root folder.", rich_help_panel=_PROGRAMS),
    ] = None,
    seccomp: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="Audit a profile, a unit, BPF or pid:PID.", rich_help_panel=_PROFILES),
    ] = None,
    fix: Annotated[
        bool, Option("--fix", help="Print the profile with the vDSO's fallbacks allowed.", rich_help_panel=_PROFILES)
    ] = False,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="With --fix: write the profile there. It may be the file that was read.",
            rich_help_panel=_PROFILES,
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="KIND,...",
            help="Exit 1 on such a finding. Programs: vdso, vsyscall, io_uring, instruction, rseq, shared-data, "
            "syscall. Profiles: fallback_denied, io_uring_bypassed, or another list of the JSON.",
            rich_help_panel="For CI",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="GLOB",
            help="Leave out these programs, libraries or folders, as to accept one that cannot be read. Repeats.",
            rich_help_panel="For CI",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Check a program, a seccomp profile or this machine.

    \b
    Examples:
      vdsoscope audit
      vdsoscope audit /usr/bin --fail-on vsyscall,io_uring
      vdsoscope audit --seccomp profile.json --fail-on fallback_denied
      vdsoscope audit --seccomp profile.yaml --fix -o profile.yaml
    """
    is_of_programs = bool(paths or pid is not None or root)
    if seccomp and is_of_programs:
        remedy = "Run the two audits apart." if pid is None else f"For that process's filters: --seccomp pid:{pid}."
        raise InputError("--seccomp audits a profile, not programs", remedy)
    if fix and not seccomp:
        warn("--fix is ignored: it needs a profile, from --seccomp.")
    if output is not None and not (fix and seccomp):
        raise InputError("-o names the file for a mended profile", "Add --seccomp FILE --fix, or redirect the report.")
    if exclude and not is_of_programs:
        warn("--exclude is ignored: it leaves files out of an audit of programs.")
    verbose = Screen.is_verbose
    if verbose and fix and seccomp and not json:
        warn("--verbose is ignored: --fix prints only the profile.")

    if seccomp:
        from vdsoscope.cli.audit_seccomp import run_on_profiles

        raise Exit(run_on_profiles(seccomp, fail_on or [], fix, output, json, verbose))
    if is_of_programs or fail_on:
        from vdsoscope.cli.audit_programs import run_on_programs

        raise Exit(run_on_programs(paths or [], pid, root, fail_on or [], exclude or [], json, verbose))
    if json:
        print_json(vdsoscope.audit_machine())
    else:
        from vdsoscope.render.audit.machine import show_machine

        show_machine(Screen(), vdsoscope.audit_machine())

from typing import Annotated

from typer import Argument, Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.errors import InputError
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen, warn

_PROGRAMS = "Auditing programs"
_PROFILES = "Auditing seccomp profiles"


def command(
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="The programs, libraries, scripts or folders to audit.")
    ] = None,
    pid: Annotated[
        int | None,
        Option(
            "--pid",
            "-p",
            metavar="PID",
            help="Audit the files that this running process has loaded.",
            rich_help_panel=_PROGRAMS,
        ),
    ] = None,
    root: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Look up each PATH and its libraries inside DIR, such as an unpacked container image.",
            rich_help_panel=_PROGRAMS,
        ),
    ] = None,
    seccomp: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="Audit a seccomp profile, a systemd unit or a BPF file. Write pid:PID to audit the filter of a "
            "running process. Can be repeated.",
            rich_help_panel=_PROFILES,
        ),
    ] = None,
    fix: Annotated[
        bool,
        Option(
            "--fix",
            help="Print the profile, changed to allow the syscalls that the vDSO falls back to.",
            rich_help_panel=_PROFILES,
        ),
    ] = False,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the profile from --fix to FILE, which may be the original file.",
            rich_help_panel=_PROFILES,
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="KIND,...",
            help="Exit with 1 if there is a finding of one of these kinds, or with 2 if something could not be "
            "checked. For programs: vdso, vsyscall, io_uring, instruction, rseq, shared-data, syscall. For profiles: "
            "fallback_denied, io_uring_bypassed, other_fallbacks_denied, broken_here, bypassed, conditional, warnings.",
            rich_help_panel="For CI",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="GLOB",
            help="Skip files and folders that match GLOB, so that --fail-on can pass without them. Can be repeated.",
            rich_help_panel="For CI",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Find what strace and seccomp miss in a program or on this machine.

    With no arguments, audit lists the calls that strace cannot see on this machine. With a PATH or --pid, it
    searches the program and its libraries for such calls, without running anything. With --seccomp, it checks a
    seccomp profile: which clock calls would fail under it, and which calls get past it through the vDSO or io_uring.

    \b
    Examples:
      vdsoscope audit
      vdsoscope audit /usr/bin --fail-on vsyscall,io_uring
      vdsoscope audit --seccomp profile.json --fail-on fallback_denied
      vdsoscope audit --seccomp profile.yaml --fix -o profile.yaml
    """
    is_of_programs = bool(paths or pid is not None or root)
    if seccomp and is_of_programs:
        remedy = "Run the two audits separately."
        if pid is not None:
            remedy = f"To audit the filter of that process, use --seccomp pid:{pid}."
        raise InputError("--seccomp audits a profile, not programs", remedy)
    if fix and not seccomp:
        warn("--fix is ignored: it works only with --seccomp.")
    if output is not None and not (fix and seccomp):
        raise InputError("-o works only with --seccomp and --fix", "To save a report, redirect it with >.")
    if exclude and not is_of_programs:
        warn("--exclude is ignored: it works only with a PATH or --pid.")
    if Screen.is_verbose and fix and seccomp and not json:
        warn("--verbose is ignored: --fix prints only the profile.")

    if seccomp:
        from vdsoscope.cli.audit_seccomp import run_on_profiles

        raise Exit(run_on_profiles(seccomp, fail_on or [], fix, output, json))
    if is_of_programs or fail_on:
        from vdsoscope.cli.audit_programs import run_on_programs

        raise Exit(run_on_programs(paths or [], pid, root, fail_on or [], exclude or [], json))
    if json:
        print_json(vdsoscope.audit_machine())
    else:
        from vdsoscope.render.audit.machine import show_machine

        show_machine(Screen(), vdsoscope.audit_machine())

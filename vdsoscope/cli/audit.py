import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.cli.render import Screen, print_json
from vdsoscope.errors import InputError
from vdsoscope.values import suggest

if TYPE_CHECKING:
    from vdsoscope.commands.audit.seccomp import SeccompAudit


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
        from vdsoscope.cli.audit_machine import show_machine

        show_machine(Screen(), vdsoscope.audit_machine())
    else:
        _show_profile(Screen(), vdsoscope.audit_seccomp(seccomp))


def _programs(paths: list[str], pid: int | None, root: str | None, fail_on: list[str], json: bool) -> int:
    from vdsoscope.cli.audit_programs import show_programs
    from vdsoscope.commands.audit.findings import KINDS

    kinds = {kind.strip() for text in fail_on for kind in text.split(",")}
    for kind in sorted(kinds - set(KINDS)):
        raise InputError(f"there is no kind '{kind}'", suggest(kind, list(KINDS)))
    result = vdsoscope.audit_programs(paths, pid=pid, root=root)
    if json:
        print_json(result)
    else:
        show_programs(Screen(), result, pid)
    sys.stdout.flush()
    failing = [(target, kinds.intersection(finding.kind for finding in target.findings)) for target in result.targets]
    for target, found in (each for each in failing if each[1]):
        Screen(sys.stderr).line(("FAILED  ", "red"), f"{target.path} uses {', '.join(sorted(found))}")
    if any(found for _, found in failing):
        return 1
    # A gate must not pass over what it could not read.
    if unread := [target for target in result.targets if target.error and (target.named or kinds)]:
        others = f" (and {len(unread) - 1:,} more)" * (len(unread) > 1)
        raise InputError(
            f"cannot audit {unread[0].path}: {unread[0].error}{others}", "Give whole programs, libraries or scripts."
        )
    return 0


def _show_profile(screen: Screen, result: "SeccompAudit") -> None:
    sections = (
        (result.bypassed, "Denied, but the vDSO serves them anyway", "No seccomp rule can stop these reads."),
        (
            result.fallback_denied,
            "Denied fallbacks",
            ("Programs work until the clocksource goes bad; then their clock reads fail. Allow these."),
        ),
        (
            result.other_fallbacks_denied,
            "Denied, and needed now and then on any machine",
            "For CPU-time clocks, and to seed the random generator.",
        ),
    )
    for n, (names, title, advice) in enumerate(sections):
        if names or n < 2:
            screen.heading(title, gap=n > 0)
            shown = [
                name + " (32-bit)" * name.endswith("64") + " (conditionally)" * (name in result.conditional)
                for name in names
            ]
            screen.line("  ", (", ".join(shown), "yellow") if names else "none")
        if names:
            screen.line("  ", (advice, "dim"))

"""The text of `audit --seccomp`."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen

if TYPE_CHECKING:
    from vdsoscope.commands.audit.seccomp import SeccompAudit


def show_seccomp(screen: Screen, result: "SeccompAudit") -> None:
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

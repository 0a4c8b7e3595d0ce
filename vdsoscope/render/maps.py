"""The text of `maps`."""

from typing import TYPE_CHECKING

from vdsoscope.render.next_steps import Step
from vdsoscope.render.screen import Screen

if TYPE_CHECKING:
    from vdsoscope.commands.maps.report import Maps


_MODES = {
    "none": "the page is not there, and a call to it is a SIGSEGV",
    "xonly": "the page can be called, but not read",
    "emulate": "the page can be called and read",
}


def show_maps(screen: Screen, result: "Maps") -> None:
    screen.heading(f"Kernel mappings in process {result.pid}", gap=False)
    marks = {True: "yes", False: "no", None: "?"}
    rows = [
        (m.name, f"{m.start:x}-{m.end:x}", m.perms, " ".join(marks[page.readable] for page in m.pages))
        for m in result.mappings
    ]
    screen.table(rows, ("name", "addresses", "perms", "pages readable"), indent=2)
    if any(page.readable is None for mapping in result.mappings for page in mapping.pages):
        screen.line("  ", ("?: this page of another process could not be tried", "dim"))
    if not any(mapping.name == "[vdso]" for mapping in result.mappings):
        screen.line("  ", ("This process has no vDSO.", "yellow"))
    screen.line("  ", f"vsyscall mode is {result.vsyscall}: {_MODES[result.vsyscall]}")
    screen.heading("Auxiliary vector")
    screen.table(
        [(str(e.type), e.name or "unknown", f"{e.value!r}  {e.text or ''}") for e in result.auxv],
        (">type", "name", "value"),
        2,
    )


def after_maps(result: "Maps", pid: int | None) -> list[Step]:
    """`pid` is the one that the user gave."""
    names = {mapping.name for mapping in result.mappings}
    if "[vdso]" not in names:
        return [Step("learn whether this machine gives processes a vDSO", ("doctor",))]
    process = () if pid is None else ("--pid", str(pid))
    return [Step("see which image is in [vdso]", ("info", *process))]

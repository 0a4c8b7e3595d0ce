"""The text of `maps`."""

import os
from typing import TYPE_CHECKING

from vdsoscope.render.next_steps import Step
from vdsoscope.render.screen import Screen
from vdsoscope.render.words import listed
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.maps.report import KernelMapping, Maps


_PURPOSES = {
    "[vdso]": "the vDSO's code",
    "[vvar]": "the time and other data that the kernel writes for the vDSO",
    "[vvar_vclock]": "the hypervisor's clock, if there is one",
    "[vsyscall]": "the legacy page that the vDSO replaced",
}
_VSYSCALL_MODES = {
    "none": "there is no vsyscall page, so calling it raises SIGSEGV",
    "xonly": "the page can be called, but not read",
    "emulate": "the page can be called and read",
}
# The entries of the auxiliary vector that spare a program a syscall.
_WHY_IT_MATTERS = {
    "AT_SYSINFO_EHDR": "how libc finds the vDSO",
    "AT_SYSINFO": "what a 32-bit program calls to make a syscall",
    "AT_RANDOM": "the address of 16 random bytes",
    "AT_RSEQ_FEATURE_SIZE": "the kernel has rseq, which tells a thread its CPU",
}


def _readable_pages(mapping: "KernelMapping") -> str:
    readable = [page.readable for page in mapping.pages]
    if None in readable:
        return f"{readable.count(None)} of {len(readable)} unknown"
    numbers = [str(number) for number, is_readable in enumerate(readable) if is_readable]
    which = f" (only page{'s' * (len(numbers) > 1)} {listed(numbers)})" if 0 < len(numbers) < len(readable) else ""
    return f"{len(numbers)} of {len(readable)}{which}"


def _show_mappings(screen: Screen, result: "Maps") -> None:
    whose = " (vdsoscope itself)" * (result.pid == os.getpid())
    screen.heading(f"What the kernel has mapped into process {result.pid}{whose}", gap=False)
    screen.table(
        [(each.name, f"{each.start:x}-{each.end:x}", each.perms, _readable_pages(each)) for each in result.mappings],
        ("name", "addresses", "perms", "readable pages"),
        indent=2,
        captions=[_PURPOSES.get(each.name, "") for each in result.mappings],
    )
    if any(page.readable is None for mapping in result.mappings for page in mapping.pages):
        screen.line("  ", ("Pages are unknown where only the process itself could try to read them.", "dim"))
    if not any(mapping.name == "[vdso]" for mapping in result.mappings):
        screen.line("  ", ("This process has no vDSO.", "yellow"))
    screen.line("  ", f"The vsyscall mode is {result.vsyscall}: {_VSYSCALL_MODES[result.vsyscall]}.")


def _show_auxv(screen: Screen, result: "Maps") -> None:
    screen.heading("Auxiliary vector, which the kernel passes to the program at exec")
    shown = [entry for entry in result.auxv if not screen.is_short or entry.name in _WHY_IT_MATTERS]
    rows = [
        (entry.name or "unknown", repr(entry.value), entry.text or (_WHY_IT_MATTERS.get(entry.name or "", ""), "dim"))
        for entry in shown
    ]
    if screen.is_short:
        screen.table(rows, indent=2)
        screen.line("  ", (f"-v shows {count(len(result.auxv) - len(shown), 'other value')}.", "dim"))
    else:
        numbered = [(str(entry.type), *row) for entry, row in zip(shown, rows, strict=True)]
        screen.table(numbered, (">type", "name", "value", ""), indent=2)


def show_maps(screen: Screen, result: "Maps") -> None:
    _show_mappings(screen, result)
    _show_auxv(screen, result)


def after_maps(result: "Maps") -> list[Step]:
    if any(mapping.name == "[vdso]" for mapping in result.mappings):
        return []
    return [Step("learn whether this machine gives processes a vDSO", ("doctor",))]

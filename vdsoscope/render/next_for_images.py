"""What to run after a command that reads an image. Each suggestion reads the same one."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vdsoscope.calls import CLOCKS, FINE_CLOCKS, FUNCTIONS, short_name
from vdsoscope.render.next_steps import DOCTOR, Step, as_argument, can_be_read_again

if TYPE_CHECKING:
    from vdsoscope.commands.diff.results import Difference
    from vdsoscope.commands.dump.report import Dump
    from vdsoscope.commands.symbols.report import Symbols
    from vdsoscope.commands.where.results import Whereabouts
    from vdsoscope.listing.results import Disassembly, SteppedCall

_TAKE_A_DEBUG_FILE = ("disasm", "where")
_FAULTS_OF_THE_PROGRAM = ("bad-pointer", "bad-stack", "vsyscall", "elsewhere")


@dataclass(frozen=True)
class ImageChoice:
    """The options with which the user chose an image."""

    abi: str | None = None
    pid: int | None = None
    file: str | None = None
    index: int | None = None
    debug_file: str | None = None

    def steps(self, purpose: str, command: str, *arguments: str) -> list[Step]:
        """One, or none if the image came through a pipe."""
        if self.file is not None and not can_be_read_again(self.file):
            return []
        options = {"--file": self.file, "--pid": self.pid, "--abi": self.abi, "--index": self.index}
        if command in _TAKE_A_DEBUG_FILE and self.debug_file and can_be_read_again(self.debug_file):
            options["--debug-file"] = self.debug_file
        words = [command, *arguments]
        for option, value in options.items():
            if value is not None:
                words += [option, str(value)]
        return [Step(purpose, tuple(words))]


def list_exports(image: ImageChoice) -> list[Step]:
    return image.steps("list its exports and their fallbacks", "symbols")


def after_dump(result: "Dump") -> list[Step]:
    return list_exports(ImageChoice(file=result.path))


def after_symbols(result: "Symbols", image: ImageChoice) -> list[Step]:
    names = [short_name(each.name) for each in result.symbols if each.type == "FUNC" and each.fallbacks is not None]
    if not names:
        return image.steps("see how the image is laid out", "info")
    name = "clock_gettime" if "clock_gettime" in names else names[0]
    return image.steps(f"see how {name} works", "disasm", name)


def after_disasm(result: "Disassembly", image: ImageChoice, syntax: str) -> list[Step]:
    name = short_name(result.functions[0].name) if result.explanation else ""
    is_own = image.file is None and image.pid is None
    if is_own and name in FUNCTIONS:
        call = [f"{name}:MONOTONIC"] if FUNCTIONS[name].takes_clock else [name, "--run"]
        if syntax != "intel":
            call += ["--syntax", syntax]
        return image.steps("see only what a real call runs, with its values", "disasm", *call)
    is_comparable = result.abi == os.uname().machine and image.index is None
    if name and is_comparable and image.file and can_be_read_again(image.file):
        abi = ("--abi", image.abi) if image.abi else ()
        path = image.file if image.file.startswith(("/", "./")) else f"./{image.file}"  # never an option, live or pid:
        return [Step("compare it with this machine's vDSO", ("diff", "live", path, *abi))]
    if name:
        return image.steps("get its control flow as a graph, for Graphviz", "disasm", name, "--dot")
    return list_exports(image)


def after_path(call: "SteppedCall", image: ImageChoice) -> list[Step]:
    if call.syscalls and call.function != "clock_getres" and call.clock in {CLOCKS[each] for each in FINE_CLOCKS}:
        return [DOCTOR]
    if call.arithmetic:
        return [Step("see the data page that it read, for every clock", ("vvar",))]
    return ImageChoice(abi=image.abi).steps("see which calls stay in user space", "verify")


def after_where(result: "Whereabouts", image: ImageChoice, program: str | None) -> list[Step]:
    """`program` is the executable that a core file names."""
    steps = []
    is_callers_fault = result.crash and result.crash.kind in _FAULTS_OF_THE_PROGRAM
    if is_callers_fault and image.file and can_be_read_again(image.file):
        program = as_argument(program) if program and can_be_read_again(program) else "PROGRAM"
        words = ("-batch", "-ex", "backtrace", program, as_argument(image.file))
        steps.append(Step("see which line of the program led there", words, "gdb"))
    if result.crash and result.crash.kind == "seccomp":
        steps.append(Step("see all that the filter's profile breaks", ("audit", "--seccomp", "PROFILE")))
    addresses = [place.address for place in result.places if place.region == "code"]
    if addresses:
        commonest = hex(Counter(addresses).most_common(1)[0][0])
        steps += image.steps(f"see the whole function around {commonest}", "disasm", commonest)
    return steps if steps or result.crash else list_exports(image)


def after_diff(result: "Difference", b: str) -> list[Step]:
    """`b` is the second side, as the user gave it."""
    image = ImageChoice(abi=result.b.abi, file=b)
    if b == "live":
        image = ImageChoice(abi=None if result.b.abi == os.uname().machine else result.b.abi)
    elif b.startswith("pid:") and b[4:].isdecimal():
        image = ImageChoice(pid=int(b[4:]))
    elif result.b.index:
        image = ImageChoice(file=b, index=result.b.index)
    for change in result.changes:
        if change.hunks and change.abi == result.b.abi and all(change.fallbacks or (True,)):
            name = short_name(change.name)
            return image.steps(f"read all of {name} in B", "disasm", name)
    return image.steps("list the exports of B and their fallbacks", "symbols")

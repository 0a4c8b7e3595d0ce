"""What to run after a command that reads an image. Each suggestion reads the same one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from vdsoscope.arch import ABIS
from vdsoscope.render.next_steps import Step, can_be_read_again

if TYPE_CHECKING:
    from vdsoscope.commands.dump.report import Dump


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
        if self.debug_file and can_be_read_again(self.debug_file):
            options["--debug-file"] = self.debug_file
        words = [command, *arguments]
        for option, value in options.items():
            if value is not None:
                words += [option, str(value)]
        return [Step(purpose, tuple(words))]


def after_dump(result: "Dump") -> list[Step]:
    """A dump with symbols ends with the commands for gdb and perf instead."""
    if not (result.path and result.exports and result.abi in ABIS) or result.functions is not None:
        return []
    name = "clock_gettime" if "clock_gettime" in result.exports else result.exports[0]
    return ImageChoice(file=result.path).steps(f"read the code of {name} with an explanation", "disasm", name)

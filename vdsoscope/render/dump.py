"""What `dump` says once it has written a file."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen

if TYPE_CHECKING:
    from vdsoscope.commands.dump.report import Dump


def show_dump(screen: Screen, result: "Dump") -> None:
    screen.line(f"Wrote the {result.abi} vDSO to {result.path}: {result.size:,} bytes")
    screen.line((f"sha256 {result.sha256}", "dim"))

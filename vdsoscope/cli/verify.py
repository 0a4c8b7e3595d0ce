from typing import Annotated

from typer import Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.host.helpers import leave_no_cores
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen
from vdsoscope.render.verify import show_verify


def command(
    abi: Annotated[str | None, Option("--abi", metavar="ABI", help="Check the vDSO of this ABI, such as i386.")] = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="CALL", help="Exit with status 1 unless this FUNCTION[:CLOCK] stays in user space. Can be repeated."
        ),
    ] = None,
    witness: Annotated[
        str | None,
        Option(
            metavar="seccomp|sud",
            help="Detect syscalls with a seccomp filter or Syscall User Dispatch. Default: the first that works.",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Prove which calls stay in user space.

    Calls every vDSO function with every clock, detects whether the call makes a syscall, and compares its result
    with the real syscall's.

    \b
    Examples:
      vdsoscope verify
      vdsoscope verify --require clock_gettime:monotonic
    """
    leave_no_cores()
    result = vdsoscope.verify(abi=abi, require=require or (), witness=witness)
    if json:
        print_json(result)
    else:
        show_verify(Screen(), result, require or ())
    raise Exit(not result.has_passed)

from typing import Annotated

from typer import Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.host.helpers import leave_no_cores
from vdsoscope.render.doctor import show_doctor
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen

_FORMATS = ["text", "json", "prometheus"]


def command(
    format: Annotated[str | None, Option(metavar="text|json|prometheus", help="Default: text.")] = None,
    json: options.Json = False,
) -> None:
    """Find a slow or odd clock, its cause and its remedy.

    \b
    Example:
      vdsoscope doctor --format prometheus
    """
    format = options.chosen_format(format, json, _FORMATS)
    leave_no_cores()
    result = vdsoscope.doctor()
    if format == "json":
        print_json(result)
    elif format == "prometheus":
        print(vdsoscope.to_prometheus(result), end="")
    else:
        show_doctor(Screen(), result)
    raise Exit(bool(result.problems))

from typer import Exit

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.host.helpers import leave_no_cores
from vdsoscope.render.doctor.text import show_doctor
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def command(format: options.Format = None, json: options.Json = False) -> None:
    """Check that clock reads on this machine are fast and correct.

    Lists problems first, each with its cause and how to fix it. The exit status is 1 if there is a problem. doctor
    changes no settings, and does not need root.

    \b
    Examples:
      vdsoscope doctor
      vdsoscope doctor --format prometheus
    """
    format = options.chosen_format(format, json, options.FORMATS)
    leave_no_cores()
    result = vdsoscope.doctor()
    if format == "json":
        print_json(result)
    elif format == "prometheus":
        print(vdsoscope.to_prometheus(result), end="")
    else:
        show_doctor(Screen(), result)
    raise Exit(bool(result.problems))

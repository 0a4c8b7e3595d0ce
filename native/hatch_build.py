"""Put the native helpers into vdsoscope/_native while the package is built."""

import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = ROOT / "vdsoscope" / "_native"
GENERATED = ROOT / "build" / "include"
sys.path.insert(0, str(ROOT))  # the package is not installed yet

from native import toolchains  # noqa: E402
from native.compile import compile_all  # noqa: E402


class NativeHelpers(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        tools = toolchains.chosen()
        if tools is None:
            build_data["shared_scripts"][str(ROOT / "native" / "launcher" / "plain")] = "vdsoscope"
            return
        names = compile_all(tools, OUTPUT, GENERATED)
        build_data["shared_scripts"][str(OUTPUT / "launcher")] = "vdsoscope"
        build_data["artifacts"] += [f"/vdsoscope/_native/{name}" for name in names if name != "launcher"]
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{tools.tag()}"


if __name__ == "__main__" and (found := toolchains.chosen()):
    compile_all(found, OUTPUT, GENERATED)

"""While the package is built, put the native helpers into vdsoscope/_native, and write the man pages."""

import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = ROOT / "vdsoscope" / "_native"
GENERATED = ROOT / "build" / "include"
MAN_PAGES = ROOT / "build" / "man"
sys.path.insert(0, str(ROOT))  # the package is not installed yet

from native import man_pages, toolchains  # noqa: E402
from native.compile import compile_all  # noqa: E402


class HelpersAndManPages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for page in man_pages.write_pages(MAN_PAGES):
            build_data["shared_data"][str(page)] = f"share/man/man1/{page.name}"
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

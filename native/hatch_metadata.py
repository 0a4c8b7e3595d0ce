"""Give hatchling the dependencies in pyproject.toml, without those that have no wheel where this one will install."""

import os
import platform
import sys
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # hatchling loads this file by its path

from native.toolchains import MACHINES, PORTABLE_VARIABLE, WHEELS_GLIBC


def has_glibc_wheels() -> bool:
    if os.environ.get(PORTABLE_VARIABLE):
        return True  # its tag lets it install nowhere else
    libc, version = platform.libc_ver()
    if libc != "glibc" or platform.machine() not in MACHINES or sys.maxsize < 1 << 32:
        return False
    return tuple(map(int, version.split(".")[:2])) >= WHEELS_GLIBC


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = self.config["dependencies"] + self.config["glibc-dependencies"] * has_glibc_wheels()

"""Give hatchling the dependencies in pyproject.toml, without those that have no wheel for this machine."""

import platform
import sys
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

OLDEST_GLIBC = (2, 28)


def has_glibc_wheels() -> bool:
    libc, version = platform.libc_ver()
    if libc != "glibc" or platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 1 << 32:
        return False
    return tuple(map(int, version.split(".")[:2])) >= OLDEST_GLIBC


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = self.config["dependencies"] + self.config["glibc-dependencies"] * has_glibc_wheels()

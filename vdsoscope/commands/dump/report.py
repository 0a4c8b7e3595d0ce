"""Copy an image out, byte for byte."""

from dataclasses import dataclass, field

from vdsoscope.host.source import load
from vdsoscope.values import StrPath


@dataclass(frozen=True)
class Dump:
    """An image's bytes, and the file that they were written to, if any."""

    path: str | None
    size: int
    sha256: str
    abi: str
    data: bytes = field(repr=False)


def dump(
    output: StrPath | None = None,
    *,
    force: bool = False,
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
) -> Dump:
    """The image, byte for byte. It is also written to `output`, if that is given."""
    import hashlib
    import os

    from vdsoscope.saving import save

    vdso, _ = load(abi, pid, file, index)
    path = None if output is None else os.fspath(output)
    if path is not None:
        save(path, vdso.data, replace=force)
    return Dump(path, len(vdso.data), hashlib.sha256(vdso.data).hexdigest(), vdso.abi, vdso.data)

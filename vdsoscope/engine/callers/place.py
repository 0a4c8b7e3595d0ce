"""A return address that the hook has asked about."""

from typing import NamedTuple

from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine


class Place(NamedTuple):
    process: Process  # by the id of the thread that asks, and waits
    maps: list[MapsLine]
    line: MapsLine  # that holds the call
    pc: int
    holder: NativeObject | None  # None: no file, or one that cannot be read
    linked: int | None  # `pc`, as the holder was linked

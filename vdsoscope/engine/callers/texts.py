"""Frames as a log shows them."""

import json
from collections.abc import Sequence

from vdsoscope._native.protocol import LONGEST_FRAME_TEXT
from vdsoscope.engine.frames import Caller
from vdsoscope.values import plain, printable

_LONGEST = LONGEST_FRAME_TEXT - 100  # with room for what goes around it
_NAME_SIZES = (999, 300, 100, 30)
_MOST_INLINED = 3  # that are kept of a frame whose text is too long even with the shortest names


def _as_json(frame: Caller, size: int) -> str:
    return json.dumps({key: value[:size] if isinstance(value, str) else value for key, value in plain(frame).items()})


def _as_line(frame: Caller, size: int) -> str:
    """In strace's manner."""
    source = f" {frame.file[-size:]}:{frame.line}" if frame.file and frame.line else ""
    if frame.object and frame.address is not None:
        text = f"{frame.object[-size:]}({(frame.symbol or '')[:size]}) [{frame.address:#x}]{source}"
    else:
        text = str(frame)[:size] + source
    return "\n > " + printable(text) + " (inlined)" * frame.inlined


def text_of(frames: Sequence[Caller], as_json: bool) -> bytes:
    """Those of one site, innermost first. Names are cut as far as it takes to fit them."""
    spell, separator = (_as_json, ", ") if as_json else (_as_line, "")
    innermost_and_own = [*frames[:-1][:_MOST_INLINED], frames[-1]]
    texts = (
        separator.join(spell(frame, size) for frame in kept).encode()
        for kept in (frames, innermost_and_own, frames[-1:])
        for size in _NAME_SIZES
    )
    return next(text for text in texts if len(text) <= _LONGEST)

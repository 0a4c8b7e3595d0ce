"""Which image of one source is held against which of the other."""

import itertools
import os
import re

from vdsoscope.errors import InputError
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.host.source import choose, load
from vdsoscope.image.vdso import Vdso

Pair = tuple[Vdso | None, Vdso | None]


def _images(name: str, abi: str | None) -> list[Vdso]:
    if name.startswith("pid:") and not os.path.exists(name):
        if not re.fullmatch(r"[0-9]{1,10}", name[4:]):
            raise InputError(f"'{name}' is not a valid pid", "Put a number after pid:, as in pid:1234.")
        return load(None, int(name[4:]), None, None)[1]
    return load(abi if name == "live" else None, None, None if name == "live" else name, None)[1]


def sources(a: str, b: str, abi: str | None) -> tuple[list[Vdso], list[Vdso]]:
    """All the images of each. Against a single image, `live` is this machine's of that ABI."""
    if a == b == "-":
        raise InputError("standard input can be read only once", "Give a file for one of them.")
    found = {name: _images(name, abi) for name in dict.fromkeys((a, b)) if name != "live"}
    single = next((images[0].abi for images in found.values() if len(images) == 1), None)
    if "live" in (a, b):
        found["live"] = _images("live", abi or (single if single in LIVE_ABIS else None))
    return found[a], found[b]


def _likeness(pair: tuple[Vdso, Vdso]) -> tuple[bool, float]:
    first, second = ({vdso.data[at : at + 8] for at in range(vdso.loaded)} for vdso in pair)
    same_id = pair[0].build_id is not None and pair[0].build_id == pair[1].build_id
    return same_id, len(first & second) / len(first | second)


def _of_one_abi(old: list[Vdso], new: list[Vdso]) -> list[tuple[Vdso, Vdso]]:
    """Copies go together; the rest in order, or by likeness if one side has more."""
    old, new, pairs = list(old), list(new), []
    candidates = list(itertools.product(old, new))
    if len(old) == len(new):
        candidates = [(x, y) for x, y in candidates if x.data == y.data] + candidates
    else:
        candidates.sort(key=_likeness, reverse=True)
    for x, y in candidates:
        if x in old and y in new:
            pairs.append((x, y))
            old.remove(x)
            new.remove(y)
    return pairs


def pair_up(old: list[Vdso], new: list[Vdso], abi: str | None) -> tuple[list[tuple[Vdso, Vdso]], list[Pair]]:
    """The pairs, with the native one first; and the images that one kernel has and the other lacks."""
    natives = choose(old, abi, None), choose(new, abi, None)
    old, new = ([vdso for vdso in side if abi in (None, vdso.abi)] for side in (old, new))
    pairs = []
    for each in dict.fromkeys(vdso.abi for vdso in old):
        pairs += _of_one_abi([x for x in old if x.abi == each], [y for y in new if y.abi == each])
    pairs = sorted(pairs, key=lambda pair: (-pair[0].elf.bits, old.index(pair[0]))) or [natives]
    if not (old[0].in_kernel and new[0].in_kernel):
        return pairs, []  # a process or a dump does not show what else its kernel has
    paired_old, paired_new = zip(*pairs, strict=True)
    lone: list[Pair] = [(x, None) for x in old if x not in paired_old]
    return pairs, lone + [(None, y) for y in new if y not in paired_new]

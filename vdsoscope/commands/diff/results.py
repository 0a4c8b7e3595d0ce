"""What a comparison is made of."""

from dataclasses import dataclass

from vdsoscope.commands.diff.patches import Patch
from vdsoscope.values import Address


@dataclass(frozen=True)
class DiffSide:
    """One image of one of the two sources. `index` picks it, as in `info`."""

    source: str
    abi: str
    build_id: str | None
    index: int = 0


@dataclass(frozen=True)
class HunkLine:
    """An instruction with its real operands. `sign` is "-" if only A has it, "+" if only B, and " " if both."""

    sign: str
    address: Address  # as linked; in B, unless only A has it
    text: str
    note: str | None


@dataclass(frozen=True)
class Hunk:
    """A run of changed instructions with a few around it, and the function and block where it starts."""

    function: str | None
    block: str | None
    lines: tuple[HunkLine, ...]


@dataclass(frozen=True)
class ExportChange:
    """How an export that both images have differs between them."""

    name: str
    version: tuple[str | None, str | None] | None  # each of these: in A and in B, or None if they agree
    binding: tuple[int, int] | None
    fallbacks: tuple[tuple[str, ...] | None, tuple[str, ...] | None] | None
    code: tuple[str, ...]  # a unified diff
    hunks: tuple[Hunk, ...] = ()  # the same, with addresses and notes
    abi: str | None = None  # of the image in B


@dataclass(frozen=True)
class ImageDifference:
    """What differs between an image of A and its counterpart in B. One of the two is None if it has none."""

    a: DiffSide | None
    b: DiffSide | None
    identical: bool
    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    aliases: tuple[tuple[str, ...], ...] = ()  # each: names for one address, in every image that has them
    same_build: bool = False
    changes: tuple[ExportChange, ...] = ()
    patches: tuple[Patch, ...] = ()
    patches_left_out: int = 0
    limits: str | None = None  # what could not be compared


@dataclass(frozen=True)
class Difference:
    """What differs between two sources. `added`, `removed` and `changed` name exports of any image, from A to B.

    `a`, `b` and `same_build` are of the first of `images`, the native pair. `changes` has an entry for each name in
    `changed`, from the first pair in which it changed.
    """

    identical: bool
    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    a: DiffSide
    b: DiffSide
    same_build: bool
    changes: tuple[ExportChange, ...]
    patches: tuple[Patch, ...]
    images: tuple[ImageDifference, ...] = ()
    left_out: tuple[DiffSide, ...] = ()  # images that were not compared

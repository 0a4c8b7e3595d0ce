"""What a running warp says of its clock."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WarpClock:
    """A warp's clock, just after a change."""

    now: str  # in ISO 8601, in UTC
    offset_ns: int  # from the true date
    rate: float
    frozen: bool
    notes: tuple[str, ...] = ()  # what has not followed the change

"""The number of calls over time, in bounded room."""

_MOST_READINGS = 400


class History:
    """Readings are running totals, so dropping one only joins two spans, and no call is lost."""

    def __init__(self) -> None:
        self._readings = [(0, 0)]
        self._shortest_span_ns = 1

    def add(self, elapsed_ns: int, calls: int) -> None:
        if elapsed_ns - self._readings[-1][0] < self._shortest_span_ns:
            return
        self._readings.append((elapsed_ns, calls))
        if len(self._readings) > _MOST_READINGS:
            self._shortest_span_ns = 2 * elapsed_ns // _MOST_READINGS
            readings, self._readings = self._readings[1:], self._readings[:1]
            for reading in readings:
                self.add(*reading)

    def ending_with(self, elapsed_ns: int, calls: int) -> tuple[tuple[int, int], ...]:
        """A last span that is much shorter than the one before joins it, as its rate would be mostly noise."""
        readings = [(time, min(count, calls)) for time, count in self._readings if time < elapsed_ns]
        if len(readings) > 1 and 2 * (elapsed_ns - readings[-1][0]) < readings[-1][0] - readings[-2][0]:
            readings.pop()
        return (*readings, (elapsed_ns, calls))

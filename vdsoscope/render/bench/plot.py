"""A benchmark as a picture."""

import importlib.util
import io
import os
from typing import TYPE_CHECKING, Any

from vdsoscope.commands.bench.aftermath import Aftermath
from vdsoscope.commands.bench.results import Benchmark, BenchmarkComparison, Cost
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.render.bench.text import headline, label
from vdsoscope.saving import save
from vdsoscope.values import StrPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USER, _KERNEL, _SAVED = "#2a9d8f", "#e07a3f", "#9a9a9a"
_STAY_OUT = ("function-call", "vdso", "libc")


def check_plot(path: str) -> None:
    """Refuse a picture that could not be saved. This can be asked before a long run."""
    if os.path.splitext(path)[1].lower() not in (".png", ".svg"):
        raise InputError(f"cannot tell which image format to use for {path}", "End the name in .png or .svg.")
    if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise InputError(f"cannot write {path}", "Choose a file in a folder that you can write.")
    if not importlib.util.find_spec("matplotlib"):
        raise UnavailableError(
            "--plot needs matplotlib", "Install the plot extra, or run 'pip install matplotlib' beside vdsoscope."
        )


def _bars(axes: Any, rows: list[tuple[str, Cost]], comparison: BenchmarkComparison | None) -> None:
    earlier = {(c.mechanism, c.call, c.abi, c.batch): c.saved_ns for c in (comparison.results if comparison else ())}
    shift, height = (0.2, 0.4) if comparison else (0, 0.7)
    named = set()
    for y, (_, cost) in enumerate(rows):
        kind = ("vDSO or plain call", _USER) if cost.mechanism in _STAY_OUT else ("enters the kernel", _KERNEL)
        then = earlier.get((cost.mechanism, cost.call, cost.abi, cost.batch))
        for ns, at, (name, colour) in ((cost.ns, y - shift, kind), (then, y + shift, ("saved run", _SAVED))):
            if ns:
                bars = axes.barh(at, ns, height, color=colour, label=None if name in named else name)
                axes.bar_label(bars, [f"{ns:,.{ns < 100:d}f}"], padding=3, fontsize=8)
                named.add(name)
        if not cost.ns:
            axes.text(
                0.005, y - shift, "cannot run here", transform=axes.get_yaxis_transform(), va="center", color=_SAVED
            )
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6), xlabel="ns for one gettimeofday or no-op (log scale)")
    axes.set_xlim(0.5, 3 * max([1, *(cost.ns or 0 for _, cost in rows), *(ns or 0 for ns in earlier.values())]))
    if named:
        axes.legend(loc="upper right", frameon=False)


def _passes(axes: Any, lines: list[Aftermath]) -> None:
    """The axis starts at zero and the noise is drawn, so that a difference looks as large as it is."""
    for each in lines:
        colour = {"nothing": _SAVED, "vdso": _USER}.get(each.after, _KERNEL)
        numbers = range(1, len(each.passes_ns) + 1)
        name = f"after {each.after}"
        if each.after == "nothing":
            noise = max(line.noise_ns for line in lines)
            below, above = ([ns + side * noise for ns in each.passes_ns] for side in (-1, 1))
            axes.fill_between(numbers, below, above, color=colour, alpha=0.3, linewidth=0)
            name += f", ±{noise:,.1f} ns of noise"
        elif each.significant:
            name += f": {each.extra_ns[0]:+,.1f} ns in the first pass"
        else:
            name += ": within the noise"
        axes.plot(numbers, each.passes_ns, "o-", color=colour, markersize=3, label=name)
    axes.set_ylim(0, 1.15 * max(ns + each.noise_ns for each in lines for ns in each.passes_ns))
    axes.set(title=f"User code after a call: {lines[0].work}", xlabel="pass of the same work", ylabel="ns")
    axes.legend(frameon=False, loc="best", fontsize=8)


def draw(result: Benchmark) -> "Figure":
    from matplotlib.figure import Figure

    rows, comparison = [(label(cost), cost) for cost in headline(result)], result.comparison
    works = list(dict.fromkeys(each.work for each in result.indirect or ()))
    tall = 1.6 + (0.42 if comparison else 0.3) * len(rows)
    figure = Figure(figsize=(9, tall + 2.8 * bool(works)), dpi=120, layout="constrained")
    parts: Any = figure.subfigures(2, 1, height_ratios=[tall, 2.8]) if works else [figure]
    machine = result.machine
    title = f"{machine.cpu or 'Unknown CPU'}, Linux {machine.kernel}, clocksource {machine.clocksource}"
    figure.suptitle(f"What entering the kernel costs\n{title}", fontsize=11, parse_math=False)
    _bars(parts[0].subplots(), rows, comparison)
    for work, axes in zip(works, parts[-1].subplots(1, len(works), squeeze=False)[0] if works else (), strict=True):
        _passes(axes, [each for each in result.indirect or () if each.work == work])
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def save_plot(result: Benchmark, path: StrPath) -> None:
    """Draw a benchmark as `bench --plot` does, into a .png or .svg file. It needs matplotlib."""
    path = os.fspath(path)
    check_plot(path)
    picture = io.BytesIO()
    draw(result).savefig(picture, format=path[-3:].lower())
    save(path, picture.getvalue(), replace=True)

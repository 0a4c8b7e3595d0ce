"""How long Chromium takes to open and to use a page of 20,000 different stacks, beside a page of one."""

import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from selenium.webdriver.chrome.webdriver import WebDriver

import vdsoscope
from benchmarks.harness import VDSOSCOPE, fastest, show
from fixtures.browser import chromium
from fixtures.subjects import build

STACKS = 20_000
DEPTH = 40
ROUNDS = 5
AFTER_PAINT = "requestAnimationFrame(() => setTimeout(arguments[0]))"
SEARCH = "const box = document.getElementById('search'); box.value = 'r'; box.dispatchEvent(new Event('input'));"
ZOOM = "document.querySelectorAll('.frame')[6].click();"


def deep_and_unalike(like: vdsoscope.Trace) -> vdsoscope.Trace:
    """The hardest case: stacks that share next to nothing, from 5,000 functions."""
    choices = random.Random(0).choices
    functions = [
        vdsoscope.Caller(f"Service{n // 9}.step_{n}", None, None, f"/srv/part_{n // 50}.py", n, "python")
        for n in range(5000)
    ]
    stacks = (tuple(choices(functions, k=DEPTH)) for _ in range(STACKS))
    rows = (
        replace(like.calls[0], count=1 + STACKS // n, caller=frames[-1], stack=tuple(map(str, frames)), frames=frames)
        for n, frames in enumerate(stacks, 1)
    )
    calls = tuple(rows)
    return replace(like, calls=calls, total=sum(row.count for row in calls))


def seconds_in(browser: WebDriver, page: Path) -> list[float]:
    """To open it, to search and to zoom, each until the result is painted."""
    browser.get("about:blank")
    times = [time.perf_counter()]
    browser.get(page.as_uri())
    for script in ("", SEARCH, ZOOM):
        browser.execute_async_script(script + AFTER_PAINT)
        times.append(time.perf_counter())
    return [times[n + 1] - times[n] for n in range(3)]


def main(folder: Path) -> None:
    program = build("branching.c")
    small, real, hard = (folder / f"{name}.html" for name in ("small", "real", "hard"))
    one = vdsoscope.trace([program, "1"], by="caller", stacks=True)
    small.write_text(vdsoscope.to_html(one))
    hard.write_text(vdsoscope.to_html(deep_and_unalike(one)))
    outputs = {"html": real, "folded": folder / "folded"}
    commands = {
        format: [*VDSOSCOPE, "trace", "--format", format, "-o", str(path), program, str(STACKS)]
        for format, path in outputs.items()
    }
    runs = fastest(commands, 2)
    show(f"trace {STACKS:,} stacks and write the page", runs["html"].seconds, "s")
    show("the same / --format folded", runs["html"].seconds / runs["folded"].seconds, "x")
    pages = {"one stack": small, f"{STACKS:,} traced stacks": real, f"{STACKS:,} unalike, {DEPTH} deep": hard}
    with chromium() as browser:
        for name, page in pages.items():
            rounds = [seconds_in(browser, page) for _ in range(ROUNDS)]
            opening, search, zoom = map(min, zip(*rounds, strict=True))
            show(f"{name}: open ({page.stat().st_size / 1e6:.2f} MB)", opening, "s", 2)
            show(f"{name}: search", search, "s")
            show(f"{name}: zoom", zoom, "s")


if __name__ == "__main__":
    print(__doc__)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

"""The page, in a browser."""

import re

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.render.counts import count_of, native, python, row
from tests.support import run, subject
from vdsoscope import Gap, NotWatched, to_html
from vdsoscope.commands.trace.results import Occasion

MAIN, SERVE = native("main"), python("serve")
SERVICE = count_of(
    row(600, MAIN, SERVE, python("measure", 7)),
    row(100, MAIN, SERVE, python("measure", 8), native("helper"), python("measure", 9)),
    row(200, MAIN, SERVE, python("log", 3, "/srv/journal.py")),
    row(100, MAIN, native("tick")),
)


@pytest.mark.slow
def test_a_traced_program(page):
    run("trace", "--format", "html", "-o", page.path, subject("branching.c"), 8)
    page.open()
    assert page.texts("h1") == [f"{subject('branching.c')} 8"]
    assert re.search("This program spends .* of its CPU time on 8 clock reads", page.one("#verdict").text)
    assert re.match(r"accept_client branching.c:\d+ clock_gettime MONOTONIC 8 100% ", " ".join(page.texts("td")))
    assert "syscalls" in page.texts("dt")
    page.one("#search").send_keys("main")
    assert page.one("#matched").text == "Matched: 100.0%, 8 calls"


def test_zoom(page):
    page.open(SERVICE)
    assert (page.share("serve"), page.share("log"), page.one("#reset").is_enabled()) == (0.9, 0.2, False)
    page.frame("log").click()
    assert page.texts(".frame") == ["all calls", "main", "serve", "log", "clock_gettime:CLOCK_MONOTONIC"]
    assert page.share("log") == 1
    page.frame("serve").click()
    assert page.share("log") == 0.22
    page.one("#reset").click()
    assert page.share("log") == 0.2


@pytest.mark.parametrize(
    ("query", "said", "marked"),
    [
        ("MEAS", "Matched: 70.0%, 700 calls", ["measure", "measure"]),  # a call under two matches counts once
        ("journal", "Matched: 20.0%, 200 calls", ["log"]),
        ("(.*[", "No match", []),
    ],
)
def test_search(page, query, said, marked):
    page.open(SERVICE)
    page.press("/", query)
    assert (page.one("#matched").text, page.texts(".match")) == (said, marked)


def test_hover_and_colours(page):
    page.open(SERVICE)
    ActionChains(page.browser).move_to_element(page.frame("measure")).perform()
    assert page.texts("#details div") == ["measure", "/srv/app.py:7, 8", "700 calls · 70.0% of all · Python"]
    assert page.texts("#legend li") == ["Python", "Native code", "The call"]
    colours = [page.frame(name).value_of_css_property("background-color") for name in ("serve", "log", "main")]
    assert colours[0] == colours[1] != colours[2]


def test_the_keyboard_alone(page):
    page.open(SERVICE)
    page.one("#flame").send_keys(Keys.DOWN * 3, Keys.RIGHT)
    assert page.texts("#details .function") == ["log"]
    page.press(Keys.ENTER)
    assert page.share("log") == 1
    page.press(Keys.UP)
    assert page.texts("#details .function") == ["serve"]
    page.press(Keys.ESCAPE)
    assert page.share("log") == 0.2
    page.press("/", "tick", Keys.ENTER)
    assert page.share("tick") == 1


def test_other_views(page):
    page.open(SERVICE)
    page.one("#scripts-only").click()
    assert (page.texts(".frame.native"), page.share("serve")) == (["main", "tick"], 0.9)
    page.one("#inverted").click()
    assert page.texts(".frame")[:3] == ["all calls", "clock_gettime:CLOCK_MONOTONIC", "measure"]


@pytest.mark.slow
def test_the_long_tail_is_summed_and_can_be_reached(page):
    page.open(count_of(row(7500, MAIN, native("f1")), *(row(1, MAIN, native(f"f{n}")) for n in range(10, 2510))))
    assert page.texts("tbody tr:last-child td")[:3] == ["Show 2,489 more rows", "", "2,489"]
    page.one("td .name").click()
    assert page.one("#matched").text == "Matched: 75.0%, 7,500 calls"
    page.press("/", "f1999")
    assert (page.one("#matched").text, len(page.texts(".bundle.match"))) == ("Matched: <0.1%, 1 call", 1)
    page.press(Keys.ENTER)
    assert page.share("f1999") == 1
    page.one("#reset").click()
    page.one(".bundle").click()
    assert 1 < len(page.texts(".frame.native:not(.ancestor)")) < 500
    page.one("#more").click()
    assert sum(int(text.replace(",", "")) for text in page.texts("td:nth-child(3)")) == 10_000


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</script><img src=x onerror=alert(1)>", None),
        ("<!--<script></title></style>", None),
        ("\"'><b id=x> &amp; $script ${x}", None),
        ("a\u202eb\x1b\0\n\u2028\udcff 时钟", r"a\u202eb\x1b\x00\n\u2028\udcff 时钟"),
        ("__proto__", None),
    ],
    ids=["script", "comment", "quotes", "controls", "proto"],
)
def test_names_stay_text(page, name, shown):
    shown = shown or name
    rows = row(5, python(name, file=name), pid=1, tid=1, program=name, thread=name)
    words = {"notes": (name,), "not_watched": (NotWatched(name, None, name),), "occasion": Occasion(name)}
    page.open(count_of(rows, gaps=(Gap(name, name, name),), **words))
    for selector in ("h1", "td .name", ".frame.python", ".notes li", "dt", "dd"):
        assert page.texts(selector) == [shown]
    assert page.texts(".faults li") == [f"Incomplete: {shown}: {shown}. {shown}"]
    assert (page.browser.title, page.one("td .name").get_attribute("title")) == (f"vdsoscope: {shown}", shown)
    assert page.browser.execute_script("return document.querySelectorAll('img, b, script').length") == 2


def test_a_huge_name_neither_swells_nor_widens_a_narrow_page(page):
    name = "n" * 10**6
    page.resize(360, 700)
    page.open(count_of(row(10**9, python(name, file=name)), notes=(name,), occasion=Occasion(name)))
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert page.one("#callers").rect["width"] <= 360
    page.activate(page.one("td .name"))
    assert page.is_in_window(page.one("#details")) and page.is_in_view(page.one(".cursor"))
    assert page.path.stat().st_size < 100_000


def test_the_policy_stops_a_script_that_is_not_ours(page):
    page.path.write_text(to_html(SERVICE).replace("</main>", "</main><script>document.title = 'ran'</script>"))
    page.open()
    assert page.browser.title != "ran"
    assert ["Content Security Policy" in entry["message"] for entry in page.browser.get_log("browser")] == [True]


def test_bars_are_drawn_to_their_axes(page):
    readings = (0, 0), (10**9, 400), (3 * 10**9, 400), (5 * 10**9, 600)
    page.open(count_of(row(600, MAIN), occasion=Occasion(readings=readings)))
    assert page.texts("#rate text") == ["0", "100", "200", "300", "400", *(f"{n} s" for n in range(6))]
    bars = page.browser.find_elements("css selector", "#rate rect")
    places = [[float(bar.get_dom_attribute(name)[:-1]) for name in ("x", "width", "height")] for bar in bars]
    assert places == [[0, 20, 100], [60, 40, 25]]


def test_a_trace_without_calls(page):
    run("trace", "--format", "html", "-o", page.path, "true")
    page.open()
    assert (page.one("#verdict").text, page.texts("h2")) == ("No calls were seen.", ["Not watched"])
    assert "--all" in page.one(".notes").text


@pytest.mark.slow
def test_without_a_vdso_there_are_calls_but_no_stacks(page):
    run("trace", "--format", "html", "--no-vdso", "-o", page.path, subject("branching.c"), 9)
    page.open()
    assert page.texts("td")[:2] == ["clock_gettime MONOTONIC [syscall]", "9"]
    assert "because --no-vdso hides" in page.one("main").text

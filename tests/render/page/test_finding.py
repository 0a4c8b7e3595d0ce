"""Finding a caller in the flame graph, on a desktop and on a phone."""

from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from tests.render.counts import count_of, native, python, row
from vdsoscope import Caller

WINDOWS = {"desktop": (1920, 950), "phone": (390, 844, True), "phone on its side": (844, 390, True)}
MAIN = native("main")

# Seven ways to one function, each far deeper than a window is high.
DEEP = count_of(
    *(row(100 - way, MAIN, *(python(f"way{way}_{n}") for n in range(60 + 9 * way)), python("hot")) for way in range(7))
)

HANDLE = python("handle", 11, "/srv/svc.py")
NAMESAKES = count_of(
    row(500, MAIN, python("handle", 11, "/srv/other.py")),
    row(200, MAIN, HANDLE, native("call"), python("cached", 7, "/srv/svc.py")),
    row(100, MAIN, python("handle", 70, "/srv/svc.py")),
    row(90, MAIN, python("handle_all", 17, "/srv/svc.py")),
    replace(row(60, MAIN, HANDLE), clock="CLOCK_REALTIME"),
    row(30, MAIN, HANDLE),
    row(4, MAIN, python("retry"), HANDLE),
    row(10, MAIN, python("skipped"), native("tick")),
    row(6, MAIN, Caller("tick", "/srv/server", 0x99)),
)


@pytest.fixture(params=WINDOWS)
def sized(page, request):
    page.resize(*WINDOWS[request.param])
    return page


def assert_shows(page, name, calls, step):
    cursor = page.one(".cursor")
    assert page.is_in_view(cursor)
    assert (cursor.text, "match" in cursor.get_attribute("class")) == (name, True)
    assert page.is_in_window(page.one("#details"))
    assert page.texts("#details .function") == [name]
    assert page.texts("#details div")[2].startswith(f"{calls} calls")
    assert page.browser.switch_to.active_element == page.one("#flame")
    assert page.one("#step").text == step
    assert page.is_in_view(page.one("#step"))


def click_row(page, calls):
    page.activate(page.browser.find_element("xpath", f"//tr[td[text()='{calls}']]//button"))


@pytest.mark.mostly_slow
def test_each_match_that_is_stepped_to_comes_into_view(sized):
    sized.open(DEEP)
    sized.press("/", "hot")
    for way in (*range(7), 0):
        sized.press(Keys.ENTER)
        assert_shows(sized, "hot", 100 - way, f"{way + 1} of 7")
    sized.one("#flame").send_keys(Keys.SHIFT, Keys.ENTER)
    assert_shows(sized, "hot", 94, "7 of 7")


@pytest.mark.mostly_slow
def test_a_clicked_row_comes_into_view_and_buttons_step_on(sized):
    sized.open(DEEP)
    sized.activate(sized.one("td .name"))
    assert_shows(sized, "hot", 100, "1 of 7")
    sized.activate(sized.one("#previous"))
    assert_shows(sized, "hot", 94, "7 of 7")
    sized.activate(sized.one("#next"))
    assert_shows(sized, "hot", 100, "1 of 7")


@pytest.mark.mostly_slow
def test_a_click_or_a_tap_on_a_frame_tells_of_it(sized):
    sized.open(NAMESAKES)
    sized.activate(sized.frame("cached"))
    assert sized.texts("#details div") == ["cached", "/srv/svc.py:7", "200 calls · 20.0% of all · Python"]
    assert sized.is_in_window(sized.one("#details")) and sized.is_in_view(sized.frame("cached"))
    assert sized.share("cached") == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("calls", "share"), [(34, "3.4%"), (10, "1.0%"), (60, "6.0%")])
def test_a_row_matches_its_own_calls_whatever_is_ticked(page, calls, share):
    page.open(NAMESAKES)
    click_row(page, calls)
    for box in ("#inverted", "#scripts-only", "#inverted", None):
        assert page.one("#matched").text == f"Matched: {share}, {calls} calls"
        assert page.texts(".match")
        if box:
            page.activate(page.one(box))


def test_a_frame_says_how_many_of_its_calls_match(page):
    page.open(NAMESAKES)
    click_row(page, 34)
    assert page.one("#search").get_attribute("value") == "handle svc.py:11"
    assert page.texts("#details div")[2:] == ["390 calls · 39.0% of all · Python", "Matched: 30 of them"]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("svc.py:7", "Matched: 20.0%, 200 calls"),  # neither line 70 nor line 17
        ("/srv/svc.py:70", "Matched: 10.0%, 100 calls"),
        ("svc.py:", "Matched: 48.4%, 484 calls"),
        ("handle svc.py:11", "Matched: 29.4%, 294 calls"),
        ("tick server+0x99", "Matched: 0.6%, 6 calls"),
        ("clock_gettime REALTIME", "Matched: 6.0%, 60 calls"),
        ("svc.py:8", "No match"),
    ],
)
def test_what_the_table_shows_can_be_searched_for(page, query, said):
    page.open(NAMESAKES)
    page.press("/", query)
    assert page.one("#matched").text == said


def test_a_search_says_that_it_leaves_out_hidden_frames(page):
    page.open(count_of(row(5, MAIN, python("serve"))))
    page.one("#scripts-only").click()
    page.press("/", "main")
    assert page.one("#matched").text == "No match in the frames shown"


@pytest.mark.mostly_slow
def test_the_table_keeps_every_column_and_splits_no_word(sized):
    name = "ConnectionPoolManager.evict_expired_connections_eagerly"
    heavy = row(123_456_789, python(name, 1234, "/srv/connection_pool.py"), pid=123456, program="gunicorn")
    sized.open(count_of(heavy, row(5, python("log"), pid=7, program="gunicorn"), strace_would_see=1))
    titles = ["Caller", "Process", "Call", "Calls", "Share", "Est. cost", "CPU", "CPU if slow clock", "strace sees"]
    assert sized.texts("th") == titles
    sized.browser.execute_script("document.getElementById('callers').scrollIntoView()")
    assert all(map(sized.is_in_view, sized.browser.find_elements("css selector", "th, td")))
    split_words = """
        const texts = document.createTreeWalker(document.getElementById("callers"), NodeFilter.SHOW_TEXT), split = [];
        while (texts.nextNode()) {
          for (const word of texts.currentNode.data.matchAll(/[a-z0-9,]+/gi)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) split.push(word[0]);
          }
        }
        return split;
    """
    assert sized.browser.execute_script(split_words) == []

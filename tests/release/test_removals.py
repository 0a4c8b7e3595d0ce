"""The changelog excuses exactly the removals that it announces. The other tests of this folder rest on that."""

import pytest

from tests.release.removals import Removals

CHANGELOG = """
## Unreleased

- `top --interval` is faster.

| If you relied on | Now |
|---|---|
| `dump --force` replacing a read-only file | Make the file writable first |
| `disasm --fields` or `disasm(fields=)` | Removed. Use `disasm --run` |
| `CallCount.stack`, which is `calls[].stack` in JSON, or `pid` | Removed. Read `frames` |

## 0.2.0

| `info --all` | Removed. Leave it out |
"""


@pytest.mark.parametrize(
    "path",
    ["disasm --fields", "disasm(fields=)", "CallCount.stack", "trace.calls[].stack", "trace.calls[].stack[].line"],
)
def test_an_announced_removal_is_accepted(path):
    assert path in Removals("0.2.0", CHANGELOG)


@pytest.mark.parametrize(
    "path",
    [
        "top --interval",  # named outside the table
        "dump --force",  # changed, but not removed
        "disasm --run",  # named as the remedy
        "vvar --fields",  # of another command
        "trace.calls[].stack_complete",  # a longer name
        "trace.header.pid",  # named without its owner
        "info --all",  # removed before this release, which would have had to offer it again
    ],
)
def test_nothing_else_is_accepted(path):
    assert path not in Removals("0.2.0", CHANGELOG)


def test_a_removal_holds_for_every_earlier_release():
    removals = Removals("0.1.0", CHANGELOG)
    assert "info --all" in removals
    assert "disasm --fields" in removals


def test_only_the_removed_keys_are_taken_from_a_report():
    report = {"stack": 1, "calls": [{"stack": [], "count": 2}]}
    assert Removals("0.2.0", CHANGELOG).taken_from(report, "trace") == {"stack": 1, "calls": [{"count": 2}]}

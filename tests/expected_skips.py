"""A pytest plugin that fails a run in which a test skipped for a reason that nobody expected.

It is active when VDSOSCOPE_EXPECTED_SKIPS names a file of reasons, one to a line. In a line, * stands for any text.
"""

import os
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

VARIABLE = "VDSOSCOPE_EXPECTED_SKIPS"
TESTS_SHOWN = 3


class SkipGuard:
    def __init__(self, path):
        lines = Path(path).read_text().splitlines()
        self.patterns = [line for line in lines if line and not line.startswith("#")]
        self.unexpected = defaultdict(list)

    def pytest_runtest_logreport(self, report):
        if not report.skipped or hasattr(report, "wasxfail"):
            return
        _, _, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if not any(fnmatchcase(reason, pattern) for pattern in self.patterns):
            self.unexpected[reason].append(report.nodeid)

    def pytest_collectreport(self, report):
        """A whole module can skip while it is imported."""
        self.pytest_runtest_logreport(report)

    def pytest_sessionfinish(self, session):
        if self.unexpected:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if not self.unexpected:
            return
        terminalreporter.section("FAILED: unexpected skips", red=True)
        terminalreporter.line("Supply what is missing. If a machine may lack it, add the reason to .ci/expected-skips.")
        for reason, tests in sorted(self.unexpected.items()):
            terminalreporter.line(f"unexpected skip: {reason}")
            terminalreporter.line(f"    {len(tests)} skipped, such as {', '.join(tests[:TESTS_SHOWN])}")


def pytest_configure(config):
    """Under xdist, the controller receives every worker's reports, so it alone judges them."""
    if os.environ.get(VARIABLE) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(SkipGuard(os.environ[VARIABLE]))

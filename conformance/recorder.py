"""The pytest plugin that records each test's outcome."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import outcomes


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", required=True, help="the file to record outcomes in")
    parser.addoption("--only", help="a JSON file that lists the tests to keep")
    parser.addoption("--show-failures", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # Workers send their reports to the controller.
        config.pluginmanager.register(_Recorder(config))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.only:
        kept = set(json.loads(Path(config.option.only).read_text()))
        items[:] = [item for item in items if item.nodeid in kept]


@dataclass(eq=False)
class _Recorder:
    config: pytest.Config

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._show(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.passed and report.when != "call":
            return
        status = "expected to fail" if hasattr(report, "wasxfail") else report.outcome
        crash = getattr(report.longrepr, "reprcrash", None)
        message = (crash.message if crash else report.longreprtext).partition("\n")[0]
        outcome = outcomes.Outcome(report.nodeid, status, message, report.longreprtext)
        outcomes.append(Path(self.config.option.outcomes), outcome)
        if report.failed and self.config.option.show_failures:
            self._show(report)

    def _show(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        """Print at once, so that a run that is cut short still tells what failed."""
        writer = self.config.get_terminal_writer()
        writer.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)

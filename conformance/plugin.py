"""The pytest plugin that runs inside the suite: it selects tests and records their outcomes."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

from . import outcomes

_LINALG = (
    "array_api_tests/test_linalg.py::",
    "array_api_tests/test_signatures.py::test_extension_func_signature[linalg.",
    "array_api_tests/test_has_names.py::test_has_names[linalg-",
    "array_api_tests/test_has_names.py::test_has_names[linear_algebra-",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--part", choices=["linalg", "rest"], required=True)
    parser.addoption("--only", help="a JSON file that lists the tests to keep")
    parser.addoption("--outcomes", required=True, help="the file to record outcomes in")
    parser.addoption("--shrink", action="store_true")


@pytest.hookimpl(tryfirst=True)  # The suite's own profile then inherits from this one.
def pytest_configure(config: pytest.Config) -> None:
    phase = hypothesis.Phase
    hypothesis.settings.register_profile(
        "conformance",
        database=None,
        phases=[phase.explicit, phase.generate] + [phase.shrink] * config.option.shrink,
        report_multiple_bugs=False,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],  # A GPU compiles as it draws.
    )
    hypothesis.settings.load_profile("conformance")
    if not hasattr(config, "workerinput"):  # Workers send their reports to the controller.
        config.pluginmanager.register(_Recorder(config))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wants_linalg = config.option.part == "linalg"
    items[:] = [item for item in items if item.nodeid.startswith(_LINALG) == wants_linalg]
    if config.option.only:
        kept = set(json.loads(Path(config.option.only).read_text()))
        items[:] = [item for item in items if item.nodeid in kept]


def pytest_runtest_setup(item: pytest.Item) -> None:
    # The special cases call Hypothesis's `example`, which shuffles with the global generator.
    random.seed(item.config.option.hypothesis_seed)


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
        if report.failed and self.config.option.part == "linalg":
            self._show(report)

    def _show(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        """Print at once, so that a run that is cut short still tells what failed."""
        writer = self.config.get_terminal_writer()
        writer.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)

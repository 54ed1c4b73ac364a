"""The pytest plugin that selects and seeds the official suite's tests."""

import random

import hypothesis
import pytest

_LINALG = (
    "array_api_tests/test_linalg.py::",
    "array_api_tests/test_signatures.py::test_extension_func_signature[linalg.",
    "array_api_tests/test_has_names.py::test_has_names[linalg-",
    "array_api_tests/test_has_names.py::test_has_names[linear_algebra-",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--part", choices=["linalg", "rest"], required=True)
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


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wants_linalg = config.option.part == "linalg"
    items[:] = [item for item in items if item.nodeid.startswith(_LINALG) == wants_linalg]


def pytest_runtest_setup(item: pytest.Item) -> None:
    # The special cases call Hypothesis's `example`, which shuffles with the global generator.
    random.seed(item.config.option.hypothesis_seed)

"""The pytest hooks that choose which cases of a test run."""

import zlib
from collections import defaultdict

import pytest

from .support import targets

QUICK_CASES = 2


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help=f"run {QUICK_CASES} cases of each test that is not marked slow",
    )


def pytest_generate_tests(metafunc):
    """A test that does not name its targets takes its module's `TARGETS`, or else all of them."""
    named = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "target" in metafunc.fixturenames and not any("target" in names for names in named):
        names = getattr(metafunc.module, "TARGETS", targets.ALL)
        metafunc.parametrize("target", targets.parameters(names), indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    groups = defaultdict(list)
    for item in items:
        reasons = [x.kwargs["reason"] for x in item.iter_markers("skipif") if x.args[0] is True]
        groups[item.nodeid.partition("[")[0], *reasons].append(item)
    kept = set()
    for (_, *reasons), cases in groups.items():
        if reasons:  # One case reports the reason for a skip. There would be thousands.
            kept.add(cases[0])
        else:
            kept.update(_sample(cases) if config.option.quick else cases)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _sample(cases):
    """Every run and every worker draws the same cases, so their builds stay in the cache."""
    fast = [case for case in cases if not case.get_closest_marker("slow")]
    return sorted(fast, key=lambda case: zlib.crc32(case.name.encode()))[:QUICK_CASES]

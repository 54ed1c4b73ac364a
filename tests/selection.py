"""The pytest hooks that choose which cases of a test run."""

import zlib
from collections import defaultdict

import pytest

from xla_linalg_backends.cpu import extension

from .support import targets
from .support.calls import is_left_to_others

QUICK_CASES = 2
SIZES = ("m", "n", "k", "columns")
# On the host and in JAX a case costs a build. Around a library's routines our code is the same, and
# the baseline CPU kernels have the source of the wider ones.
THINNED = [*targets.HOST_KERNELS, "numpy-host-vendor", *targets.JAX, *targets.LIBRARY]
THINNED += ["numpy-cpu-baseline"] * (len(extension.instruction_sets()) > 1)
SAMPLED = "jax-cpu-library"  # XLA takes half a second over a portable form.


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help=f"run {QUICK_CASES} cases of each test that is not marked slow",
    )
    parser.addoption(
        "--all-combinations",
        action="store_true",
        help="cross each test's parameters fully on every target",
    )
    parser.addoption("--largest", type=int, help="leave out the cases of larger sizes")


def pytest_configure(config):
    config.addinivalue_line("markers", "repeats(where): the cases that only a GPU runs")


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
        if config.option.largest and _size(item) > config.option.largest:
            continue
        reasons = [x.kwargs["reason"] for x in item.iter_markers("skipif") if x.args[0] is True]
        groups[item.nodeid.partition("[")[0], *reasons].append(item)
    kept = set()
    for (_, *reasons), cases in groups.items():
        if reasons:  # One case reports the reason for a skip. There would be thousands.
            kept.add(cases[0])
        else:
            if not (config.option.sanitize or config.option.extension):  # These name their cases.
                cases = [case for case in cases if not _is_a_repeat(case)]
                cases = cases if config.option.all_combinations else _thinned(cases)
            kept.update(_sample(cases, QUICK_CASES) if config.option.quick else cases)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _arguments(case):
    return case.callspec.params if hasattr(case, "callspec") else {}


def _size(case):
    sizes = map(_arguments(case).get, SIZES)
    return max((size for size in sizes if isinstance(size, int)), default=0)


def _is_a_repeat(case):
    arguments = _arguments(case)
    if is_left_to_others(arguments.get("target", ""), arguments.get("call")):
        return True
    marks = [] if case.get_closest_marker("gpu") else case.iter_markers("repeats")
    return any(mark.kwargs["where"](**arguments) for mark in marks)


def _thinned(cases):
    by_target = defaultdict(list)
    for case in cases:
        by_target[_arguments(case).get("target")].append(case)
    for target, own in by_target.items():
        if target == SAMPLED and own[0].path.parent.name != "on_jax":
            yield from _sample(own, 1)
        else:
            yield from _with_each_value(own) if target in THINNED else own


def _with_each_value(cases):
    """Where a test crosses several lists, keep each value of each, but not every combination.

    The cases with the most new values go first. Among those, every test prefers the same sizes and
    dtypes together, so that they share the host's builds.
    """

    def rank(case):
        build = [_arguments(case).get(name) for name in (*SIZES, "dtype")]
        return zlib.crc32(repr(build).encode()), zlib.crc32(case.name.encode())

    values, seen = {case: _values(case) for case in sorted(cases, key=rank)}, set()
    for wanted in range(max(map(len, values.values())), 0, -1):
        for case, own in values.items():
            if len(own - seen) >= wanted:
                seen |= own
                yield case


def _values(case):
    """Where a target is listed with sizes and dtypes, those count as two lists.

    Sizes beyond a warp's reach have other kernels, and so take a real and a complex dtype.
    """
    target, dtype = (str(_arguments(case).get(name, "")) for name in ("target", "dtype"))
    names = (x.replace(dtype, "") if target in x else x for x in case.callspec._idlist)
    is_large = _size(case) > targets.LARGEST_IN_A_WARP
    return {dtype, *enumerate(names), *[("large", "complex" in dtype)] * is_large}


def _sample(cases, count):
    """Every run and every worker draws the same small cases, so their builds stay in the cache."""

    def rank(case):
        return _size(case) > targets.LARGEST_IN_A_WARP, zlib.crc32(case.name.encode())

    return sorted((case for case in cases if not case.get_closest_marker("slow")), key=rank)[:count]

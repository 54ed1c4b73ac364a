"""The pytest hooks that choose which cases of a test run."""

import zlib
from collections import defaultdict

import pytest

from xla_linalg_backends.cpu import extension

from .support import targets
from .support.calls import is_left_to_others

QUICK_CASES = 2
# The cases of each test that a target keeps. XLA takes a second over the portable forms, so those
# take one test in several.
JAX_CASES = {"jax-cpu-simd": 1, "jax-cpu-library": 1, "jax-cuda-kernels": 5}
TESTS_FOR_EACH_PORTABLE = 6
SIZES = ("m", "n", "k", "columns")
TURNS = ("float32", "complex64", "float64", "complex128")
THINNED = [*targets.HOST_KERNELS, "numpy-host-vendor", *targets.LIBRARY]
THINNED += ["numpy-cpu-baseline"] * (len(extension.instruction_sets()) > 1)


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help=f"run {QUICK_CASES} cases of each test that is not marked slow",
    )
    parser.addoption(
        "--all-combinations",
        action="store_true",
        help="cross each test's parameters fully on the host, the libraries and the baseline too",
    )
    parser.addoption(
        "--more-jax", type=int, default=1, help="run so many times as many cases on JAX's targets"
    )
    parser.addoption("--largest", type=int, help="leave out the cases of larger sizes")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: its sizes take the dtypes in turn on some targets")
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
        if config.option.largest and _is_large(item, config.option.largest):
            continue
        reasons = [x.kwargs["reason"] for x in item.iter_markers("skipif") if x.args[0] is True]
        groups[item.nodeid.partition("[")[0], *reasons].append(item)
    kept = set()
    for (_, *reasons), cases in groups.items():
        if reasons:  # One case reports the reason for a skip. There would be thousands.
            kept.add(cases[0])
        else:
            if not (config.option.sanitize or config.option.extension):  # These name their cases.
                cases = _with_dtypes_in_turn([case for case in cases if not _is_a_repeat(case)])
                cases = cases if config.option.all_combinations else _with_each_value(cases)
            cases = _with_few_for_jax(cases, config.option.more_jax)
            kept.update(_sample(cases) if config.option.quick else cases)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _is_a_repeat(case):
    values = case.callspec.params if hasattr(case, "callspec") else {}
    if is_left_to_others(values.get("target", ""), values.get("call")):
        return True
    marks = [] if case.get_closest_marker("gpu") else case.iter_markers("repeats")
    return any(mark.kwargs["where"](**case.callspec.params) for mark in marks)


def _with_each_value(cases):
    """Where a test crosses several lists, keep each value of each, but not every combination.

    Every test prefers the same sizes and dtypes together, so that they share the host's builds.
    """

    def rank(case):
        build = [case.callspec.params.get(name) for name in (*SIZES, "dtype")]
        return zlib.crc32(repr(build).encode()), zlib.crc32(case.name.encode())

    seen, thinned = defaultdict(set), []
    for case in cases:
        if hasattr(case, "callspec") and case.callspec.params.get("target") in THINNED:
            thinned.append(case)
    kept = {*cases} - {*thinned}
    for case in sorted(thinned, key=rank):
        values, known = {*enumerate(case.callspec._idlist)}, seen[case.callspec.params["target"]]
        if not values <= known:
            kept.add(case)
        known |= values
    return [case for case in cases if case in kept]


def _with_dtypes_in_turn(cases):
    """Thin a sweep's grid of sizes and dtypes. Each size and each dtype remains.

    On the host each pair costs a build. Around a library's routines our code is the same, and the
    baseline CPU kernels have the source of the wider ones, which keep the whole grid.
    Sizes beyond a warp's reach share their builds, so each takes a real and a complex dtype.
    """
    kept, grids = [], defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for case in cases:
        values = case.callspec.params if hasattr(case, "callspec") else {}
        sizes = tuple(values[name] or 0 for name in SIZES if name in values)
        target = values.get("target", "")
        is_thinned = case.get_closest_marker("sweep") and target in THINNED
        if is_thinned and sizes and "dtype" in values:
            grids[target][sizes][values["dtype"]].append(case)
        else:
            kept.append(case)
    for grid in grids.values():
        for turn, (sizes, by_dtype) in enumerate(sorted(grid.items())):
            dtypes = sorted(by_dtype, key=TURNS.index)
            is_large = max(sizes) > targets.LARGEST_IN_A_WARP
            indices = {turn, turn + is_large, *range(turn, len(dtypes), len(grid))}
            if is_large and sizes == max(grid):  # The widest dtype outgrows shared memory first.
                indices.add(-1)
            for index in indices:
                kept += by_dtype[dtypes[index % len(dtypes)]]
    return kept


def _with_few_for_jax(cases, times):
    """The kernels are those of the other targets. JAX's own tests keep all of their cases."""
    by_target = defaultdict(list)
    for case in cases:
        is_thinned = hasattr(case, "callspec") and case.path.parent.name != "on_jax"
        by_target[case.callspec.params.get("target") if is_thinned else None].append(case)
    if (
        cases
        and zlib.crc32(cases[0].name.partition("[")[0].encode()) % TESTS_FOR_EACH_PORTABLE >= times
    ):
        by_target.pop("jax-cpu-library", None)
    kept = []
    for target, own in by_target.items():
        if target in JAX_CASES:
            small = [case for case in own if "cuda" in target or not _is_large(case)]
            own = _drawn(own if times > 1 else small or own, JAX_CASES[target] * times)
        kept += own
    return kept


def _is_large(case, limit=targets.LARGEST_IN_A_WARP):
    values = case.callspec.params if hasattr(case, "callspec") else {}
    return any((values.get(name) or 0) > limit for name in SIZES)


def _sample(cases):
    return _drawn([case for case in cases if not case.get_closest_marker("slow")], QUICK_CASES)


def _drawn(cases, count):
    """Every run and every worker draws the same cases, so their builds stay in the cache."""
    return sorted(cases, key=lambda case: zlib.crc32(case.name.encode()))[:count]

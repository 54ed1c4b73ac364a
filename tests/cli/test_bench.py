import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from xla_linalg import linalg
from xla_linalg.cli._bench import _latency, _lists, _measure
from xla_linalg.cli._bench._cases import CASES
from xla_linalg.cli._bench._grid import DTYPES, Row
from xla_linalg.cli._libraries import KINDS, best_device
from xla_linalg.cli._main import main
from xla_linalg_backends.cpu.extension import instruction_sets

from ..support import targets

SMALL = "bench --device cpu --function inv --dtype float32 --shape 200x4x4"
EAGER = f"{SMALL} --library numpy scipy torch"
TRAINING = [name for name, case in CASES.items() if case.differentiated]
ONLY_IN_TORCH = ("lstsq", "eig+host", "ldl_solve")  # NumPy's lstsq takes no batch.


@pytest.fixture(autouse=True)
def _one_call_takes_a_millisecond(monkeypatch):
    monkeypatch.setattr(_measure, "median_seconds", lambda call, budget=0: 1e-3)


def records(role=None, library=None):
    with Path("out.csv").open() as file:
        found = list(csv.DictReader(file))
    return [r for r in found if role in (None, r["role"]) and library in (None, r["library"])]


def plant(monkeypatch, **changes):
    monkeypatch.setitem(CASES, "inv", replace(CASES["inv"], **changes))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [name for name in CASES if name not in TRAINING])
def test_every_spelling_passes_its_check(function, dtype):
    libraries = [KINDS[name]("cpu") for name in ("numpy", "scipy", "torch")]
    result = _measure.measure(Row(function, dtype, 3, 5), libraries)
    assert [cell.failure for cell in result.cells if not cell.seconds] == []
    assert [cell.library for cell in result.of("ours")] == ["numpy", "torch"]
    peers = {cell.library for cell in result.of("peer")}
    not_in_numpy = "solve" in function or function in ("matrix_exp", "schur", "sqrtm", "logm")
    not_in_numpy |= function in ("lu", "qr_pivoted", "ldl_factor")
    assert "torch" in peers
    assert function in ONLY_IN_TORCH or ("scipy" if not_in_numpy else "numpy") in peers


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", TRAINING)
def test_a_backward_pass_is_timed_where_a_library_has_one(function, dtype):
    libraries = [KINDS[name]("cpu") for name in ("numpy", "scipy", "torch")]
    result = _measure.measure(Row(function, dtype, 3, 5), libraries)
    assert [(cell.role, cell.library, cell.failure) for cell in result.cells] == [
        (role, "torch", "") for role in ("copy", "ours", "peer")
    ]


@pytest.mark.parametrize("function", CASES)
def test_a_check_notices_a_small_error_in_any_output(function):
    case = CASES[function]
    inputs = case.inputs(3, 5, "complex128")
    if case.differentiated:
        torch = KINDS["torch"]("cpu")
        both_passes = torch.with_gradients(case.ours, case.differentiated)
        result = tuple(map(torch.get, both_passes(*map(torch.put, inputs))))
    else:
        result = case.ours(*inputs, **case.options)
    outputs = list(result) if isinstance(result, tuple) else [result]
    assert (case.check(*inputs, *outputs) < 1e-14).all()
    for position in range(len(outputs)):
        spoiled = [x.copy() for x in outputs]
        spoiled[position][1] += 1 if outputs[position].dtype.kind == "i" else 1e-6
        assert list(case.check(*inputs, *spoiled) > 1e-11) == [False, True, False]


@pytest.mark.parametrize("index", [0, 199])
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_wrong_result_of_ours_is_not_timed_and_fails_the_run(index, factor, monkeypatch, capsys):
    right = linalg.inv

    def inv(x):
        result = right(x)
        if len(result) > index:
            result[index] *= factor
        return result

    monkeypatch.setattr(linalg, "inv", inv)
    monkeypatch.setattr(_measure, "slow_trial", lambda *_: None)
    plant(monkeypatch, ours=inv)
    assert main(f"{EAGER} --csv out.csv --plot out.svg".split()) == 1
    assert f"ours (numpy): wrong: matrix {index} " in capsys.readouterr().out
    assert {(r["microseconds"], r["speedup"]) for r in records("ours")} == {("", "")}


def test_a_failing_peer_is_reported_and_the_run_goes_on(monkeypatch, capsys):
    def refuse(x):
        raise RuntimeError("batch too large\nand a long trace")

    peers = {"numpy": lambda _: refuse, "scipy": lambda _: np.copy}
    plant(monkeypatch, peers={**CASES["inv"].peers, **peers})
    assert main(f"{EAGER} --csv out.csv".split()) == 0
    assert "peer (numpy): error: RuntimeError: batch too large\n" in capsys.readouterr().out
    assert records("peer", "scipy")[0]["failure"].startswith("wrong")
    assert all(record["speedup"] for record in records("ours"))


def test_a_slow_peer_is_scaled_and_marked(monkeypatch, capsys):
    slow_batches = []

    def slow(x):
        slow_batches.append(len(x))
        return np.linalg.inv(x)

    def seconds(call, budget=0):
        before = len(slow_batches)
        call()
        return 0.01 * slow_batches[-1] if len(slow_batches) > before else 1e-4

    monkeypatch.setattr(_measure, "median_seconds", seconds)
    plant(monkeypatch, peers={"scipy": lambda _: slow})
    assert main(f"{EAGER} --csv out.csv".split()) == 0
    (peer,) = records("peer")
    assert int(peer["scaled_from"]) == max(slow_batches) < 20
    assert float(peer["microseconds"]) == pytest.approx(200 * 0.01e6)
    (ours,) = records("ours", "numpy")
    assert (ours["scaled_from"], float(ours["speedup"])) == ("", pytest.approx(20_000))
    assert {"~2000000", "~20000.00"} <= set(capsys.readouterr().out.split())


@pytest.mark.slow
def test_a_real_run_writes_its_csv_and_plot(fresh_process):
    printed = fresh_process(f"{SMALL} 1x3x3 --csv out.csv --plot out.png")
    assert "200x4x4" in printed
    large, single = records("ours", "numpy")
    assert (single["batch"], single["n"], single["route"]) == (
        "1",
        "3",
        f"{instruction_sets()[0]}:inv",
    )
    assert [r["route"] for r in records("ours", "jax")] == [large["route"], single["route"]]
    assert int(large["peak_bytes"]) >= 200 * 4 * 4 * 4
    for role, column, power in (("peer", "speedup", -1), ("copy", "copy_ratio", 1)):
        best = min(float(r["microseconds"]) for r in records(role) if r["n"] == "4")
        expected = (float(large["microseconds"]) / best) ** power
        assert float(large[column]) == pytest.approx(expected, rel=1e-3)
    assert imread("out.png").std() > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--csv kept.png", "already exists"),
        ("--plot kept.png", "already exists"),
        ("--csv new.csv --plot missing/new.png", "no directory missing"),
        ("--plot new.txt", "must end in"),
        ("--csv new.png --plot new.png", "both name"),
        ("--shape 10x4x5", "square matrices"),
        ("--shape 0x4x4", "square matrices"),
        ("--function invert", "invalid choice"),
        ("--latency --csv new.csv", "no other flag"),
        ("--foreach --csv new.csv", "no other flag"),
        ("--foreach --steps", "excludes the others"),
        ("--device cpu --library scipy", "cannot run on cpu through scipy"),
        ("--sweep --csv new.csv", "no other flag"),
        ("--function det", "only with --sweep"),
        ("--sweep --function eig+host", "only without --sweep"),
    ],
)
def test_bad_flags_are_refused_before_the_run(flags, cause, refused):
    Path("kept.png").write_text("kept")
    assert cause in refused(f"bench {flags}")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"kept.png": "kept"}


def test_a_backward_pass_is_refused_without_torch_or_jax(refused):
    assert "need torch or JAX" in refused("bench --library numpy --function solve+grad")


def test_a_list_is_timed_beside_a_loop(monkeypatch, capsys):
    assert _lists.preconditioners() == {384: 96, 576: 24, 768: 48}
    monkeypatch.setattr(_lists, "_SHARE_ON_A_CPU", 192)
    monkeypatch.setattr(_lists, "median_seconds", lambda call: 1e-3)
    assert main(["bench", "--library", "numpy", "--foreach", "eigh", "powmh"]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[-2:] == ["powmh foreach numpy 1.0 168.00", "powmh loop numpy 168.0 1.00"]


def test_a_missing_gpu_is_refused(refused):
    if best_device() == "cuda":
        pytest.skip("there is a GPU")
    assert "finds a GPU" in refused("bench --device cuda")


def test_latency_is_reported_for_a_library(monkeypatch):
    monkeypatch.setattr(_latency, "_FIRST_CALLS", [("complex64", 4)])
    imported, _, warm, first = _latency.report([KINDS["numpy"]("cpu")])
    assert imported.startswith("import xla_linalg adds")
    assert "over a copy" in warm
    assert "4x4 complex64" in first


@pytest.mark.parametrize("name", targets.parameters(targets.GPU_KERNELS))
def test_bench_on_a_gpu(name, fresh_process):
    fresh_process("bench --function inv --dtype complex64 --shape 1000x4x4 --csv out.csv")
    library = name.partition("-")[0]
    (ours,) = records("ours", library)
    assert ours["route"] == "cuda:inv"
    assert 1 <= int(ours["peak_bytes"]) / (1000 * 4 * 4 * 8) < 1.5
    assert float(records("peer", library)[0]["microseconds"]) > 0

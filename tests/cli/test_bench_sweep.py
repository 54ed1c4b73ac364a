from dataclasses import replace

import pytest

from xla_linalg.cli import _libraries, _timing
from xla_linalg.cli._bench import _sweep
from xla_linalg.cli._bench._sweep_cases import SWEEP_CASES
from xla_linalg.cli._main import main


@pytest.fixture(autouse=True)
def _without_jax(monkeypatch):
    monkeypatch.setitem(_libraries._ON_DEVICE, "cpu", ("numpy", "scipy", "torch"))


def sweep(flags, capsys, status=0):
    assert main(f"bench --sweep --device cpu {flags}".split()) == status
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_every_case_runs_on_both_sides(monkeypatch, capsys):
    monkeypatch.setattr(_timing, "median_seconds", lambda call: call())
    lines = sweep("--shape 2x3x3", capsys)
    assert [line for line in lines if "!" in line] == []
    assert {line.split()[0] for line in lines if "torch torch" in line} == set(SWEEP_CASES)
    assert any(line.startswith("lu_factor float32 numpy scipy") for line in lines)


def test_the_tables_follow_from_the_times(monkeypatch, capsys):
    # Ours wins at the first batch, loses at the second, and wins from the third.
    # The fourth is so slow that the fifth is left out.
    times = iter([(1e-6, 2e-6), (240e-6, 100e-6), (1e-4, 2e-4), (0.01, 0.02)])
    monkeypatch.setattr(_sweep, "alternated_seconds", lambda *_: next(times))
    monkeypatch.setattr(_sweep, "_ORDERS", (2,))
    lines = sweep("--function det+grad", capsys)
    assert "det+grad float32 torch torch 32" in lines
    assert any(line.startswith("1 of 4 rows exceed") for line in lines)
    assert lines[-1] == "det+grad float32 torch torch 4 2 240 100 2.00"


def test_an_error_of_ours_is_shown_and_fails_the_run(monkeypatch, capsys):
    def refuse(x):
        raise RuntimeError("no memory\nand a long trace")

    monkeypatch.setitem(SWEEP_CASES, "det+grad", replace(SWEEP_CASES["det+grad"], ours=refuse))
    lines = sweep("--function det+grad", capsys, status=1)
    assert "det+grad float32 torch torch ! ours at 1x2x2: RuntimeError: no memory" in lines

"""The examples run as scripts, and learn."""

import re
import runpy

from ..support.processes import ROOT


def before_and_after(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return map(float, re.findall(r"-?\d+\.\d", capsys.readouterr().out))


def test_eigenvalue_activations(capsys):
    before, after = before_and_after("eigenvalue_activations.py", capsys)
    assert before < 70
    assert after > 95


def test_mvdr_beamformer(capsys):
    before, after = before_and_after("mvdr_beamformer.py", capsys)
    assert before < 5
    assert after > 15


def test_shampoo(capsys):
    before, after = before_and_after("shampoo.py", capsys)
    assert before > 100
    assert after < 10

"""The code blocks of the README and of the manual."""

import re
import shlex

import numpy as np
import pytest
import torch

from xla_linalg.cli._main import _parser

from .support import targets
from .support.processes import ROOT

PAGES = {page.stem: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
ON_A_GPU = "# On a GPU"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def run(page, with_gpu=False):
    """Run the page's Python in order, as a reader would in one session."""
    scope = {"__name__": "manual"}
    torch.manual_seed(0)
    for block in blocks(page, "python"):
        if with_gpu or not block.startswith(ON_A_GPU):
            exec(compile(block, page, "exec"), scope)
    return scope


def test_each_block_names_a_language_that_is_tested_or_is_plain_text():
    for page, text in PAGES.items():
        assert set(re.findall(r"^ *```(.*)", text, re.M)[::2]) <= {"python", "sh", "text"}, page


@pytest.mark.parametrize(
    "page",
    sorted(page for page in PAGES if blocks(page, "python") and page not in ("tutorial", "fuse")),
)
def test_a_pages_python_runs(page):
    assert len(run(page)) > 2


@targets.only(["cupy-cuda-kernels"])
def test_the_graph_of_the_routing_page_replays_on_new_values(target):
    scope = run("routing", with_gpu=True)
    scope["cupy"].cuda.Device().synchronize()
    assert (target.get(scope["inverse"]) == np.eye(4) / 2).all()


@pytest.mark.slow
@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
def test_each_step_of_the_tutorial_gives_the_same_gradient(target, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: target.on_gpu)
    scope = run("tutorial", target.on_gpu)
    firsts = [float(x) for x in re.findall(r"starts with (\S+)", capsys.readouterr().out)]
    assert firsts == pytest.approx([firsts[0]] * (4 + target.on_gpu), abs=2e-4)
    assert scope["served"].calls["eigvalsh"]
    assert scope["plan"].kernels == 1 + target.on_gpu


def test_the_fused_update_moves_each_mean_halfway():
    scope = run("fuse")
    np.testing.assert_allclose(scope["mean"][0, :, 0], [0.5, 0.5, 0, 0])
    assert scope["plan"].kernels > 0


def commands():
    for page in PAGES:
        for block in blocks(page, "sh"):
            for line in block.replace("\\\n", "").splitlines():
                yield shlex.split(line, comments=True)


def test_our_commands_are_accepted(tmp_path, monkeypatch):
    """Most would take minutes. tests/cli runs each on a small input."""
    monkeypatch.chdir(tmp_path)
    ours = [words[words.index("xla-linalg") + 1 :] for words in commands() if "xla-linalg" in words]
    assert len(ours) > 5
    for arguments in ours:
        assert _parser().parse_args(arguments).command == arguments[0]


def test_the_files_that_commands_name_exist():
    named = {w for words in commands() for w in words if re.match("scripts/|examples/|tests/", w)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []

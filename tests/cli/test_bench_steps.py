"""`xla-linalg bench --steps`, on small batches."""

from xla_linalg.cli._bench import _step_table
from xla_linalg.cli._libraries import KINDS


def test_every_step_is_timed_although_a_peer_fails(monkeypatch, capsys):
    def refuse(*arguments, **options):
        raise RuntimeError("no compiler\nand more")

    steps = {name: step._replace(batch=40) for name, step in _step_table.STEPS.items()}
    monkeypatch.setattr(_step_table, "STEPS", steps)
    monkeypatch.setattr(_step_table, "median_seconds", lambda call: 2e-6)
    monkeypatch.setattr(_step_table, "import_module", refuse)
    assert _step_table.report([], [KINDS[name]("cpu") for name in ("numpy", "torch")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert sum(row[:3] == ["fused", "torch", "2.0"] for row in rows) == 2 * len(steps)
    assert sum(row[-3:] == ["RuntimeError:", "no", "compiler"] for row in rows) == 2 * len(steps)

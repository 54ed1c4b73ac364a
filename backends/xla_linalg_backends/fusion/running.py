"""Chooses how a traced graph runs."""

from collections.abc import Callable, Sequence
from typing import Any

from ..core.backend import Backend
from .evaluate import Evaluator
from .graph import Graph


def runner(
    backend: Backend, graph: Graph, device: str, records: bool
) -> Callable[..., Sequence[Any]]:
    return Evaluator(backend, graph, device)

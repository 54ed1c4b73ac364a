"""Calls that get a generated kernel, and how the tests count launches."""

import torch

from xla_linalg import linalg

COMPOSITES = {"sqrtmh", "logmh", "expmh", "powmh", "polar", "nearest_rotation", "matrix_rank"}
COMPOSITES |= {"cholesky_inverse", "matrix_power", "eigh_generalized", "eigvalsh_generalized"}
COMPOSITES |= {"logm"}
THIN = {
    "pinv": (linalg.pinv, torch.linalg.pinv),
    "lstsq": (
        lambda a: linalg.lstsq(a, a[..., :1] ** 2)[0],
        lambda a: a.pinverse() @ a[..., :1] ** 2,
    ),
    "svdvals": (linalg.svdvals, torch.linalg.svdvals),
    "matrix_norm": (linalg.matrix_norm, torch.linalg.matrix_norm),
}
WITHOUT_LAUNCH = (
    "AccumulateGrad",
    "Permute",
    "Squeeze",
    "Unsqueeze",
    "View",
    "Transpose",
    "Reshape",
    "Clone",
)


def launches(target):
    entries = [launch.source.entry.removeprefix("xla_linalg_") for launch in target.launched]
    target.launched.clear()
    return entries


def steps_of(results):
    """Return the names of the nodes of autograd that launch something."""
    nodes, pending = set(), [y.grad_fn for y in results]
    while pending:
        nodes.add(node := pending.pop())
        pending += [earlier for earlier, _ in node.next_functions if earlier]
    return [node.name() for node in nodes if not any(x in node.name() for x in WITHOUT_LAUNCH)]

"""Each spelling gives what the plain function gives: shapes, dtypes, values and gradients."""

import itertools

import numpy as np
import pytest

import xla_linalg
from xla_linalg import fuse, linalg
from xla_linalg_backends.fusion import graph

from ..support import targets
from ..support.calls import CALLS, assert_close, directly
from .tracing import ARRAYS, NUMPY, TORCH, assert_same, assert_same_with_gradients

TARGETS = [NUMPY, TORCH, *targets.GPU_KERNELS]
pytestmark = pytest.mark.filterwarnings("error:fuse")

# The standard has these for real numbers only, although a library may go further.
REAL_ONLY = graph.names("greater greater_equal less less_equal logaddexp maximum minimum")


STANDARD = """
a[..., 1:, ::2], a[0], a[-1, None, :, 1], a[..., 3:], v[:, None], a[1, 2, 0], a[:, [2, 0, 1]]
a[:, [0, 1], [1, 2]], a[[0, 1], :, [1, 2]], a[0, :, [1, 2]], v[..., []], a[:, i[0]]
a[xp.arange(5)[:, None], i], a[:, [True, False, True]], a[:, [[0], [2]], [0, 1]]
xp.take(a, i[0], axis=1), xp.take_along_axis(v, i, axis=-1), xp.take(w, xp.argsort(w))
xp.reshape(a, (5, -1)), xp.permute_dims(a, (2, 0, 1)), xp.moveaxis(a, 0, -1), a.mT
xp.expand_dims(v, axis=1), xp.squeeze(a[:, :1], axis=1), xp.broadcast_to(w, (2, 3))
xp.concat([a, b], axis=-1), xp.concat([v, w], axis=None), xp.stack([a, h], axis=1)
*xp.unstack(b, axis=-1), *xp.broadcast_arrays(w, v), *xp.meshgrid(w, w[:2]), xp.flip(a, axis=1)
xp.flip(v), xp.roll(a, (1, -1), axis=(1, 2)), xp.roll(v, 4), xp.tile(v, (2, 1, 2))
xp.repeat(v, 2, axis=1), xp.tril(b), xp.triu(z, k=1), xp.tril(a > 0), xp.sum(a), xp.sum(i, axis=0)
xp.sum(a > 0, axis=-1), xp.prod(v, axis=-1, keepdims=True), xp.max(a, axis=(1, 2)), xp.min(v)
xp.argmax(a, axis=1), xp.argmin(a), xp.count_nonzero(i), xp.mean(z, axis=1)
xp.var(a, axis=-1, correction=1), xp.std(v), xp.all(i, axis=0), xp.any(i)
xp.cumulative_sum(v, axis=1, include_initial=True), xp.cumulative_prod(w), xp.diff(a, n=2)
xp.sort(v, descending=True), xp.argsort(v, axis=0), xp.sum(v, axis=1, dtype=xp.float64)
xp.where(a > 0, a, 0), xp.where(i > 0, v, w), xp.clip(a, -0.5, 0.5), xp.clip(v, max=v[0])
xp.zeros_like(a), xp.ones_like(i), xp.full_like(v, 2.5), xp.zeros_like(a)
xp.astype(3 * v, xp.int32), a + xp.eye(3, dtype=a.dtype, device=a.device)
xp.eye(3, 2, k=-1, device=a.device) * b, v * xp.arange(1, 7, 2, device=v.device)
v * xp.linspace(0, 1, 3, device=v.device), v * xp.asarray([1.0, 2.0, 3.0], device=v.device)
xp.full((2,), 7, device=v.device), a @ b, a @ v[0], v[0] @ a, v[0] @ v[1], v @ a[0]
xp.vecdot(z, z), xp.tensordot(a, b[0], axes=1), 1 - a, 2 / h, 2.0**v, v**2, -z, +v, abs(z), i // 2
i % 2, ~(v > 0), (v > 0) & (i == 0), i << 1, a * 1j, i * 0.5, i / 2, (v > 0) * 2, v * w, v * w[0]
i * w[0], xp.multiply(v, w[0]), i + True, xp.einsum("...ij,...j->...i", a, v), xp.einsum("bii", z)
xp.linalg.diagonal(b, offset=-1), xp.clip(v, min=w), xp.matmul(i, i.mT)
"""

OF_NUMPY = """
np.exp(a), np.arctan2(v, w), np.power(v, 2), np.maximum(v, 0), np.add.reduce(a, axis=1)
np.sqrt(abs(i)), np.float64(2) * v, v * np.float32(2), np.sqrt(2) + i, np.ones(3) - v, np.eye(3) @ a
np.sinc(v), a.sum(1), a.mean(axis=(1, 2)), a.max(-1, keepdims=True), a.std(0, ddof=1), a.argmax()
a.cumsum(1), a.T, a.reshape(5, 9), a.transpose(1, 0, 2), a.swapaxes(0, 1), a.ravel(), a.flatten()
a.copy(), z.real, z.imag, z.conj(), np.angle(z), a.astype("float64"), a.clip(0, 1), a[..., ::-1]
a * a.size, np.concatenate([a, b], -1), np.stack([v, v], 1), np.hstack([v, i]), np.vstack([v, w])
*np.split(a, 3, 1), np.block([[a, b], [b.mT, b.mT @ b]]), np.kron(a[0], b[0]), np.outer(w, w)
np.diag(w), np.diag(a[0]), np.dot(a, w), np.dot(v, b), np.einsum("bij,bjk", a, b)
np.trace(a, axis1=1, axis2=2), np.cross(v, w), np.where(v > 0, v, 0.0), np.tril(a, -1), np.sort(v)
np.roll(a, 1, 2), np.squeeze(a[:1]), np.nan_to_num(v), np.linalg.solve(h, b), np.linalg.inv(h)
*np.linalg.slogdet(h), np.linalg.cholesky(h), np.linalg.det(h), np.linalg.eigvalsh(a, "U")
np.linalg.svd(b, compute_uv=False), np.linalg.norm(v, axis=1), np.linalg.pinv(h), np.asarray(v) * 2
np.array([v[0, 0], 1.0]), np.zeros_like(v), v * isinstance(v, np.ndarray), np.clip(v, w, None)
np.diag(w, -1), np.pad(a, ((0, 0), (0, 1), (2, 0))), np.column_stack([w, w]), np.append(v, v, 1)
np.average(v, 1, w), np.inner(v, v), np.vdot(z, z), np.isclose(v, 0.5, atol=1), np.vecmat(v, z)
np.subtract.outer(w, v), np.fliplr(v), np.atleast_2d(w), np.radians(v), v * hasattr(v, "tolist")
np.logaddexp.reduce(v, axis=-1), np.divide(v, 2, out=v * 0, where=v > 0), np.atleast_3d(w)
np.fmin(np.where(v > 0, v, np.nan), 1), np.nanmean(np.where(a == a.max(), np.nan, a), axis=1)
np.swapaxes(a, axis1=1, axis2=2), np.reshape(a, (5, 9), order="C"), np.nansum(i), np.nanmean(i)
np.pad(v, ((0, 0), (4, 1)), "reflect"), np.pad(w, 2, "edge"), np.delete(a, [0, -1], 1), np.ptp(a, 1)
np.median(b, (1, 2), keepdims=True), np.median(np.where(v > 1, np.nan, v), 1)[:1] > 0, np.median(i)
np.gradient(a, 0.5, axis=1), np.trapezoid(v, w), np.trapezoid(a, dx=2, axis=1), np.delete(w, 1)
"""

OF_TORCH = """
torch.exp(a), torch.atan2(v, v + 1), v.pow(2), v.mul(2).add(v, alpha=3), torch.rsqrt(v.abs())
i.exp(), np.float64(2) * v, torch.ones(3, device=v.device) - v, torch.eye(3, device=v.device) @ a
1 / v, a.sum(1), a.mean(dim=(1, 2)), a.amax(-1, keepdim=True), a.std(0), a.var(1, False), a.argmax()
a.cumsum(1), *a.max(1), a.min(), torch.max(a, a.mT), *v.sort(descending=True), *v.topk(2)
a.prod(-1), (a > 0).all(1), a.logsumexp(-1), a.softmax(1), F.log_softmax(a, dim=-1)
F.normalize(v, dim=-1), v.norm(dim=1), a.norm(), v.sigmoid(), F.softplus(30 * v), F.relu(v)
F.silu(v), v.clamp(min=0), torch.lerp(v, 2 * v, 0.3), a[0].T, a.view(5, 9), a.transpose(0, 1)
a.permute(2, 0, 1), a.flatten(1), v.unsqueeze(-1), a[:1].squeeze(), v[:, None].expand(-1, 2, 3)
v.repeat(1, 2), a.flip(1), a.narrow(1, 1, 2), *a.chunk(2, 1), *a.split([1, 2], -1), z.real, z.imag
z.mH, z.angle(), torch.view_as_real(z), torch.complex(a, a), torch.polar(a.abs(), a), a.double()
a.to(h), a.to(torch.float64), a.type_as(h), a.detach() * a, a.clone(), a.new_ones(2), a * a.size(0)
torch.cat([a, b], dim=-1), torch.stack([v, v], 1), *a.unbind(-1), torch.diag_embed(v)
a.diagonal(dim1=1, dim2=2), v.gather(1, i.abs()[:2]), a.index_select(1, i[0].abs())
v.masked_fill(i > 0, 1), torch.where(v > 0, v, 0.0), torch.bmm(a, b)
torch.einsum("bij,bj->bi", a, v), torch.cross(v, v.flip(1), dim=-1), F.linear(v, a[0], v[0])
torch.linalg.solve(h, v.double()), h.inverse(), h.logdet(), *torch.linalg.cholesky_ex(h)
torch.linalg.det(h), torch.linalg.solve_triangular(h, h, upper=True, left=False)
torch.cholesky_solve(h, torch.linalg.cholesky(h)), torch.linalg.eigvalsh(h), torch.linalg.svdvals(b)
torch.linalg.matrix_norm(z), torch.linalg.norm(v, dim=1), torch.as_tensor(v) * 2
v * torch.is_tensor(v), v * isinstance(v, torch.Tensor), v * v.requires_grad, v * v.shape.numel()
torch.diag_embed(v, 1, 0, 2), torch.block_diag(a[0], b[0]), torch.baddbmm(a, a, a, beta=2)
torch.cdist(a, a + 1), F.pad(a, (1, 0, 0, 2), value=1.0), F.elu(v), F.logsigmoid(v), (v * 1).tanh_()
F.mse_loss(v, 2 * v), F.l1_loss(v, 2 * v, reduction="none"), F.cosine_similarity(v, v + 1)
F.layer_norm(v, (3,)), F.one_hot(i.abs(), 3), F.dropout(v, 0.5, False), F.relu(v * 1, inplace=True)
torch.xlogy(i, v.abs()), v.sigmoid().logit(), *torch.meshgrid(w, w[:2], indexing="xy"), v.dist(-v)
torch.linalg.lstsq(h, b.double()).solution, *torch.linalg.solve_ex(h, v.double()), h.pinverse()
torch.distributions.MultivariateNormal(w, h, validate_args=False).log_prob(v.double())
h.svd().V.abs(), torch.linalg.lu_factor(h).LU, torch.addcdiv(v, v, v.exp()), v.type(torch.float64)
*torch.linalg.lu(h)[1:], torch.linalg.ldl_solve(*torch.linalg.ldl_factor(d := h.detach()), 2 * d)
*torch.var_mean(v, -1), *torch.std_mean(v), F.huber_loss(v, -v), F.smooth_l1_loss(v, -v, beta=2.0)
a.permute(dims=(0, 2, 1)), a.reshape(shape=(5, 9)), torch.max(v, other=-v), torch.dstack([v, v])
v.masked_fill(v < 0, torch.nan).nansum(1), v.nanmean(), v.fmax(-v), torch.special.log1p(v.abs())
F.pad(a, (1, 2), "circular"), F.pad(a, (2, 0, 0, 1), "replicate"), *b.median(-1), v.median(0)[0]
torch.trapezoid(v, v.exp()), torch.trapezoid(a, dx=2, dim=1), (v / (v > 0) * 0).median(1)[1]
(y := a * 2).view(-1, 9)[:, ::4].add_(v) * 1, y
v.erf(), torch.special.erfc(v), torch.special.ndtr(v), F.gelu(v), F.gelu(v, approximate="tanh")
v.scatter(1, i.abs(), v.exp()), torch.scatter(a, -1, i.abs()[:2, :2, None], 3.0), i.erf()
v.scatter_add(1, i.abs() // 2, v * v), (v * 0).scatter_(0, i.abs()[:1], value=1)
a.index_add(1, i[0].abs() // 2, a.mT, alpha=2), (v * 1).index_add_(0, i[0, :2], v[3:].exp())
a.index_copy(2, i[0, :2], b), v.index_fill(-1, i[0, 1:2], 2), i.index_add(0, i[0, :2], i[3:])
v.repeat(9, 1).index_add(0, 20 * i[0].abs(), v[2:]), v.repeat(1, 11).scatter_add(1, i.abs(), v)
"""


def function_of(line, **scope):
    scope |= {"np": np, "namespace": xla_linalg.namespace}
    exec(f"def f({', '.join(ARRAYS)}):\n xp = namespace(a)\n return ({line},)", scope)
    return scope["f"]


@pytest.mark.parametrize("line", STANDARD.strip().splitlines())
def test_the_standard(target, line):
    assert_same_with_gradients(target, function_of(line))


@targets.only([NUMPY])
@pytest.mark.parametrize("line", OF_NUMPY.strip().splitlines())
def test_numpys_spelling(target, line):
    assert_same_with_gradients(target, function_of(line))


@targets.only([TORCH, "torch-cuda-kernels"])
@pytest.mark.parametrize("line", OF_TORCH.strip().splitlines())
def test_torchs_spelling(target, line):
    torch = pytest.importorskip("torch")
    assert_same_with_gradients(target, function_of(line, torch=torch, F=torch.nn.functional))


@targets.only([NUMPY, TORCH])
@pytest.mark.parametrize("name", sorted(graph.UNARY | graph.BINARY))
def test_elementwise_functions_promote_as_the_library_does(target, name):
    dtypes = ("bool", "int8", "float32", "complex128")
    arrays = [target.put(np.array([1, 2]).astype(dtype)) for dtype in dtypes]
    cases = [(x,) for x in arrays]
    if name in graph.BINARY:
        cases = [*itertools.product(arrays, [arrays[1], arrays[2], 2, 0.5])]

    def function(*operands):
        return getattr(xla_linalg.namespace(*operands), name)(*operands)

    compared = 0
    for operands in cases:
        try:
            with np.errstate(all="ignore"):
                expected = target.get(function(*operands))
        except (TypeError, RuntimeError):
            continue
        if not (name in REAL_ONLY and operands[0] is arrays[-1]):
            result = target.get(fuse(function)(*operands))
            assert result.dtype == expected.dtype, operands
            np.testing.assert_allclose(result, expected, rtol=1e-6)
            compared += 1
    assert compared


@targets.only([NUMPY, TORCH])
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_every_linalg_function(target, call):
    arrays = [target.put(x) for x in call.arrays((2,), 3, "complex128")]
    assert_same(target, lambda *xs: call.on(directly, xs), arrays)


@targets.only(targets.KERNELS)
def test_the_spellings_give_one_kernel(target):
    library = pytest.importorskip("torch" if target.library == "torch" else "numpy")
    a, v = (target.put(ARRAYS[name]) for name in "av")

    def standard(xp, a, v):
        return xp.sum(xp.exp(linalg.solve(a, v[..., None])), axis=(1, 2))

    def own(xp, a, v):
        return library.exp(library.linalg.solve(a, v[..., None])).sum((1, 2))

    for function in (standard, own):
        expected = target.get(standard(target.xp, a, v))
        target.launched.clear()
        assert_close(target.get(fuse(function)(target.xp, a, v)), expected)
        assert len(target.launched) == 1

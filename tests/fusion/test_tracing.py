"""Each spelling gives what the plain function gives: shapes, dtypes, values and gradients."""

import functools
import itertools
import math
import time
from collections import namedtuple
from dataclasses import dataclass

import array_api_compat
import numpy as np
import pytest

import xla_linalg
from xla_linalg import explain, fuse, linalg
from xla_linalg_backends.fusion import graph

from ..support import targets
from ..support.calls import CALLS, assert_close, directly, outputs
from ..support.families import gaussian, well_conditioned

NUMPY, TORCH = "numpy-cpu-baseline", "torch-cpu-simd"
TARGETS = [NUMPY, TORCH, *targets.GPU_KERNELS]
pytestmark = pytest.mark.filterwarnings("error:fuse")

# The standard has these for real numbers only, although a library may go further.
REAL_ONLY = graph.names("greater greater_equal less less_equal logaddexp maximum minimum")

ARRAYS = {
    "a": gaussian((5, 3, 3), "float32", 0),
    "b": gaussian((5, 3, 2), "float32", 1),
    "v": gaussian((5, 3), "float32", 2),
    "w": gaussian((3,), "float64", 3),
    "h": well_conditioned((5, 3, 3), "float64", 4),
    "z": gaussian((5, 3, 3), "complex64", 5),
    "i": np.array([[0, 2, -1]] * 5),
}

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
*torch.var_mean(v, -1), *torch.std_mean(v), F.huber_loss(v, -v), F.smooth_l1_loss(v, -v, beta=2.0)
a.permute(dims=(0, 2, 1)), a.reshape(shape=(5, 9)), torch.max(v, other=-v), torch.dstack([v, v])
v.masked_fill(v < 0, torch.nan).nansum(1), v.nanmean(), v.fmax(-v), torch.special.log1p(v.abs())
(y := a * 2).view(-1, 9)[:, ::4].add_(v) * 1, y
"""


def function_of(line, **scope):
    scope |= {"np": np, "namespace": xla_linalg.namespace}
    exec(f"def f({', '.join(ARRAYS)}):\n xp = namespace(a)\n return ({line},)", scope)
    return scope["f"]


def assert_same(target, function, arrays):
    results, expected = fuse(function)(*arrays), function(*arrays)
    for y, reference in zip(outputs(results), outputs(expected), strict=True):
        assert_close(target.get(y), target.get(reference))
    return results, expected


def assert_same_with_gradients(target, function):
    arrays = [target.put(x) for x in ARRAYS.values()]
    assert_same(target, function, arrays)
    if target.library != "torch":
        return
    torch = pytest.importorskip("torch")
    leaves = [x.requires_grad_() for x in arrays if x.dtype != torch.int64]
    for y, reference in zip(*assert_same(target, function, arrays), strict=True):
        assert y.requires_grad == reference.requires_grad
        if y.requires_grad:
            weights = target.put(gaussian(y.shape, target.get(y).dtype.name, 9))
            found, wanted = (
                torch.autograd.grad(x, leaves, weights, retain_graph=True, materialize_grads=True)
                for x in (y, reference)
            )
            for pair in zip(found, wanted, strict=True):
                assert_close(*(target.get(x).astype("complex64") for x in pair))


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


def test_writes_to_its_own_arrays(target):
    def function(a, b, v, w, h, z, i):
        xp = xla_linalg.namespace(a)
        skew = xp.zeros_like(a)
        row, same = skew[:, 0], skew
        skew[..., 0, 1], skew[:, 1:, 2] = -v[:, 2], 1.0
        skew[:, 2] += v
        skew *= 2
        total = xp.sum(a, axis=-1)
        total[total < 0] = 0.0
        total -= v
        return row + 0, same, total

    assert_same_with_gradients(target, function)


KEYS = """
1:, ::2 | ..., ::-2 | :, [0, 2], [2, 1] | [0, 4], :, [1, 2] | 1, :, [2, 0] | :, [[0], [2]], [0, 1]
..., [True, False, True] | None, 1:3, [1], 0 | :, [] | :, i[0, :2] | xp.arange(5), i[:, 2]
[0, 1], ..., [1, 2], None | 0, 1, 2
"""


@pytest.mark.parametrize("key", KEYS.strip().replace("\n", " | ").split(" | "))
def test_a_write_by_any_index(target, key):
    if target.library == "torch":
        key = key.replace("::-2", "1::2")  # It has no negative steps.
    source = f"y = 2 * a; y[{key}] = xp.exp(a[{key}]); y[{key}] += 1"
    scope = {"namespace": xla_linalg.namespace}
    exec(f"def f({', '.join(ARRAYS)}):\n xp = namespace(a); {source}; return (y,)", scope)
    assert_same_with_gradients(target, scope["f"])


@targets.only([NUMPY, TORCH, "numpy-host-kernels", *targets.GPU_KERNELS])
def test_an_index_out_of_range_is_noticed(target):
    x = target.put(np.ones((4, 2, 2)))
    fused = fuse(lambda x, i: x[:, 0, i] + 1)
    indices = target.put(np.array([-2, 1, 2, -3]))
    if target.is_simd:
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            fused(x, indices)
    else:
        np.testing.assert_array_equal(target.get(fused(x, indices))[0], [2, 2, math.nan, math.nan])


@targets.only([NUMPY, TORCH, "numpy-host-kernels", *targets.GPU_KERNELS])
def test_a_write_out_of_range_is_noticed(target):
    @fuse
    def marked(x, i):
        y = x + 1
        y[:, i] = 0
        return y

    x = target.put(np.ones((4, 3)))
    inside, outside = (target.put(np.array([0, last])) for last in (-1, 3))
    np.testing.assert_array_equal(target.get(marked(x, inside))[0], [0, 2, 0])
    if target.is_simd:
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            marked(x, outside)
    else:
        assert np.isnan(target.get(marked(x, outside))).all()


@targets.only(["numpy-host-kernels"])
def test_the_library_checks_an_index_into_integers(target):
    x, i = np.arange(12).reshape(4, 3), np.array([2, 3])
    with pytest.raises(IndexError, match="out of bounds"):
        fuse(lambda x, i: x[:, i] + 1)(x, i)
    assert explain(fuse(lambda x, i: x[:, i % 3] + 1), x, i).kernels == 1


@targets.only([NUMPY, TORCH])
def test_a_write_into_an_array_from_a_list(target):
    library = pytest.importorskip(target.library)
    make = library.tensor if target.library == "torch" else library.array

    def function(a, b, v, w, h, z, i):
        motion = library.tile(make([[1.0, 0.0], [0.0, 2.0]], dtype=v.dtype), (len(v), 1, 1))
        motion[:, 0, 1] = v[:, 0]
        return (motion @ motion,)

    assert_same_with_gradients(target, function)


@targets.only([NUMPY, TORCH])
def test_an_operator_in_place_on_a_real_array_is_not_lost(target):
    library = pytest.importorskip(target.library)
    outside = library.zeros(2)

    def through_another_name(x):
        ramp = other = library.linspace(0, 1, 2)
        other += x
        return ramp * x

    def to_outside(x):
        total = outside
        total += x
        return 2 * x

    assert_same(target, through_another_name, [library.ones(2)])
    with pytest.raises(TypeError, match=r"(?s)Make a new array.*total \+= x"):
        fuse(to_outside)(library.ones(2))


def test_writes_through_views(target):
    def function(a, b, v, w, h, z, i):
        y = 2 * a
        turned, diagonal = y.mT, linalg.diagonal(y, offset=1)
        turned[:, 0] = v
        xla_linalg.namespace(a).expand_dims(y, axis=0)[0, 1] *= 3
        if target.library == "torch":  # NumPy's diagonal is read-only.
            diagonal += v[:, 1:]
        return y, turned + 0, diagonal + 0

    assert_same_with_gradients(target, function)


def test_numpys_scalars_are_copies():
    def function(x):
        total = kept = x.sum()
        total += 1
        y = x * 1
        y[0], y[1] = y[1], y[0]
        return total, kept, y

    np.testing.assert_equal(fuse(function)(np.arange(2.0)), function(np.arange(2.0)))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_stand_in_passes_for_the_librarys_array(library):
    module = pytest.importorskip(library)
    x = module.ones(1)
    kind, is_own = type(x), getattr(array_api_compat, f"is_{library}_array")

    @dataclass
    class Checked:
        x: object

        def __post_init__(self):
            assert isinstance(self.x, kind)
            match self.x:
                case kind():
                    return
            raise AssertionError

    def function(x, t):
        exact = module.Tensor if library == "torch" else module.ndarray
        answers = type(x) is exact, type(t) is float, array_api_compat.is_numpy_array(x), is_own(x)
        return Checked(x).x * 2, answers, hasattr(x, "tolist"), hasattr(x, "nothing")

    assert fuse(function)(x, 0.5)[1:] == function(x, 0.5)[1:]


def test_an_object_may_take_an_operator():
    class Doubling:
        def __rmatmul__(self, x):
            return 2 * x

        __array_ufunc__ = None

    assert fuse(lambda x: x @ Doubling())(np.ones(1)).tolist() == [2]


@targets.only([TORCH, "torch-host-kernels", "torch-cuda-kernels"])
def test_a_handler_sees_a_failure(target):
    torch = pytest.importorskip("torch")

    @fuse
    def factor(x):
        try:
            return torch.linalg.cholesky(x)
        except RuntimeError:
            return torch.linalg.cholesky(x + 10)

    values = [factor(target.put([[x]])).item() for x in (4.0, -1.0, 16.0)]
    assert values == [2, 3, 4]


def test_results_have_memory_of_their_own(target):
    x = target.put(np.ones((2, 3)))
    xp = target.xp
    results = fuse(lambda x: (x + 1, x + 1, xp.asarray(x, copy=True), xp.zeros_like(x)))(x)
    for place, y in enumerate(results):
        y += 10 * place
    assert [target.get(y)[0, 0] for y in (x, *results)] == [1, 2, 12, 21, 30]


Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class State:
    mean: object
    steps: int


def test_arguments_and_results_may_be_nested(target):
    @fuse
    def inner(x):
        return x * 2

    @fuse
    def function(pair, table, state, *, rate=1.0, label=""):
        x = pair.first + table["terms"][0] + state.mean
        for _ in range(state.steps):
            x = inner(x)
        return {"pair": Pair(x, [pair.second, None]), label: (rate / 2, State(x * rate, 0))}

    for start, rate, steps in ((1.0, 0.5, 2), (2.0, 3.0, 2), (2.0, 3.0, 1)):
        x = target.put(np.full(2, start))
        result = function(Pair(x, x), {"terms": [x]}, State(x, steps), rate=rate, label="rest")
        assert result["pair"].second[0] is x
        assert target.get(result["pair"].first)[0] == 3 * start * 2**steps
        assert result["rest"][0] == rate / 2
        assert target.get(result["rest"][1].mean)[0] == 3 * start * 2**steps * rate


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


@targets.only(targets.KERNELS)
def test_explain_says_what_would_run(target):
    h, xp = target.put(well_conditioned((50, 3, 3), "float64", 0)), target.xp
    whole = explain(fuse(lambda h: linalg.inv(h) * 2), h)
    assert (whole.kernels, whole.splits, whole.blocks_host) == (1, (), not target.on_gpu)
    assert "struct Program" in whole.source
    split = explain(fuse(lambda h: xp.sort(linalg.det(h)) * 2), h)
    assert split.kernels == 3
    assert ["sort" in reason for reason in split.splits] == [True]
    with pytest.warns(RuntimeWarning, match="unfused"):
        plain = explain(fuse(lambda h: h * time.time()), h)
    assert (plain.kernels, "time" in plain.reason) == (None, True)
    assert not target.launched


@targets.only([NUMPY, TORCH])
def test_failures_follow_errstate(target):
    def silent(x):
        with xla_linalg.errstate("nan"):
            return linalg.inv(x)

    x, inverse = target.put(np.array([[[2.0]], [[0.0]]])), fuse(lambda x: linalg.inv(x) + 1)
    for _ in range(2):
        with pytest.raises(linalg.LinAlgError, match=r"inv: matrix \[1\]"):
            inverse(x)
        with xla_linalg.errstate("nan"):
            np.testing.assert_array_equal(target.get(inverse(x)).ravel(), [1.5, math.nan])
        with pytest.raises(linalg.LinAlgError, match="defer"), xla_linalg.errstate("defer"):
            inverse(x)
        np.testing.assert_array_equal(target.get(fuse(silent)(x)).ravel(), [0.5, math.nan])


def _branches(x):
    return x if x[0, 0] > 0 else -x


def _reads_a_number(x):
    return x * math.sqrt(x[0, 0])


def _masks(x):
    return x[x > 0]


def _writes_to_its_argument(x):
    x += 1


def _calls_what_is_unknown(x):
    return np.fft.fft(x)


@pytest.mark.parametrize("library", ["numpy", "torch", "array_api_strict"])
@pytest.mark.parametrize(
    ("function", "way_out"),
    [
        (_branches, "xp.where"),
        (_reads_a_number, "Keep it as an array"),
        (_masks, "xp.where"),
        (_writes_to_its_argument, "Make a new array"),
        (_calls_what_is_unknown, "outside the fused function"),
    ],
)
def test_what_cannot_be_traced_names_the_line(library, function, way_out):
    x = pytest.importorskip(library).ones((2, 2))
    with pytest.raises(TypeError, match=way_out) as caught:
        fuse(lambda x: function(x))(x)
    assert f'{__file__}", line {function.__code__.co_firstlineno + 1}' in str(caught.value)


def test_a_distribution_that_validates_is_told_not_to():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="validate_args=False"):
        fuse(lambda x: torch.distributions.Normal(x, x, True).log_prob(x))(torch.ones(2))


def test_a_handler_does_not_hide_what_cannot_be_traced():
    def function(x):
        try:
            return x * float(x[0])
        except TypeError:
            return x

    with pytest.raises(TypeError, match="Keep it as an array"):
        fuse(function)(np.ones(1))


def test_dispatch_on_the_class_and_autocast_are_refused():
    torch = pytest.importorskip("torch")
    generic = functools.singledispatch(lambda x: x)
    generic.register(torch.Tensor, torch.neg)
    square = torch.autocast("cpu")(lambda x: x @ x)
    for function, message in ((generic, "dispatches"), (square, "autocast")):
        with pytest.raises(TypeError, match=message):
            fuse(function)(torch.ones(2, 2))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_write_through_einsum_is_not_lost(library):
    module = pytest.importorskip(library)

    def function(x):
        y = 2 * x
        module.einsum("...ii->...i", y)[...] += 1
        return y

    with pytest.raises(TypeError, match="may share memory"):
        fuse(function)(module.ones((2, 2)))


def test_a_write_that_a_view_might_see_is_refused():
    def function(x):
        y = x + 1
        flat = y.reshape(-1)
        y += 1
        return flat * 2

    with pytest.raises(TypeError, match="may share memory"):
        fuse(function)(np.ones((2, 2)))


def test_a_custom_derivative_is_refused():
    torch = pytest.importorskip("torch")

    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, g: -g)

    with pytest.raises(TypeError, match=r"autograd\.Function"):
        fuse(lambda x: Reversed.apply(x))(torch.ones(2, requires_grad=True))
    layer = torch.nn.Tanh()
    layer.register_full_backward_hook(lambda layer, inputs, outputs: (-inputs[0],))
    with pytest.raises(TypeError, match=r"autograd\.Function"):
        fuse(layer)(torch.ones(2, requires_grad=True))


def test_gradients_stop_where_they_are_switched_off():
    torch = pytest.importorskip("torch")

    @fuse
    def function(x):
        with torch.no_grad():
            scale = x + 0
            scale *= 2
        return (x * scale).sum()

    x = torch.ones(2, requires_grad=True)
    assert torch.autograd.grad(function(x), x)[0].tolist() == [2, 2]


def test_another_library_runs_the_plain_function():
    xp = pytest.importorskip("array_api_strict")

    def function(h, rate):
        xp = xla_linalg.namespace(h)
        return xp.sum(xp.linalg.inv(h + xp.eye(3)) * rate, axis=-1)

    h = xp.asarray(ARRAYS["h"])
    assert xp.all(fuse(function)(h, 0.5) == function(h, 0.5))

"""What cannot be traced gets an error that names the line and the way out."""

import functools
import math

import numpy as np
import pytest

from xla_linalg import fuse

pytestmark = pytest.mark.filterwarnings("error:fuse")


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

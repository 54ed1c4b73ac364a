"""The quick copy of column-major tensors."""

from unittest.mock import patch

import pytest
import torch

from xla_linalg_backends.torch import BACKEND


@pytest.mark.parametrize("shape", [(290, 281), (1, 16, 4100), (3, 4, 70, 101)])
def test_it_gives_a_tensor_of_its_own_in_c_order(shape):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0)).mT
    with patch.object(torch, "channel_shuffle", wraps=torch.channel_shuffle) as shuffle:
        y = BACKEND.finish(x)
    shuffle.assert_called_once()
    assert torch.equal(y, x)
    assert (y.stride(), y._base) == (x.contiguous().stride(), None)

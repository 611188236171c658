"""Attention that skips hidden keys gives what PyTorch gives over the whole matrix."""

import numpy as np
import pytest
import torch

import goldenctl
from goldenctl.engine import masked_keys
from goldenctl.model.rules.primitive import Band
from tests.helpers import passes, verdict

LENGTH = 1100
ROW, KEY = np.arange(LENGTH)[:, None], np.arange(LENGTH)
MASKS = {"causal": KEY <= ROW, "window": (KEY <= ROW) & (KEY > ROW - 70), "blocks": KEY // 150 == ROW // 150}


@pytest.fixture
def cuts(monkeypatch):
    made, terms = [], Band.terms
    monkeypatch.setattr(Band, "terms", lambda *args: made.append(1) or terms(*args))
    return made


def attention(q, k, v, visible):
    return (q @ k.mT / 4).masked_fill(~visible, -torch.inf).softmax(-1) @ v


def inputs(dtype=torch.float32):
    return torch.randn(3, 2, LENGTH, 16, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_verdict_is_that_of_the_whole_matrix(cuts, monkeypatch, mask, dtype):
    (q, k, v), visible = inputs(dtype), torch.from_numpy(MASKS[mask])
    reference = goldenctl.reference(attention, q, k, v, visible)
    assert cuts
    exact = attention(q.double(), k.double(), v.double(), visible).numpy()
    np.testing.assert_array_equal(reference.golden, exact.astype(reference.golden.dtype))
    result = attention(q.float(), k.float(), v.float(), visible).to(dtype)
    assert passes(result, reference)
    assert not passes(attention(q.float(), k.float(), v.float(), visible | visible.roll(1, 1)).to(dtype), reference)
    monkeypatch.setattr(masked_keys, "FEWEST_ROWS", 10 * LENGTH)
    whole = verdict(result, goldenctl.reference(attention, q, k, v, visible))
    # Hidden keys add exact zeros to a sum, so counting them out makes its allowance narrower.
    assert 0.3 < verdict(result, reference).allowance_width / whole.allowance_width < 1.05


def test_a_hidden_value_that_is_not_finite_still_spoils_its_column(cuts):
    (q, k, v), visible = inputs(), torch.from_numpy(MASKS["causal"])
    v[0, -1, 3], v[1, -2, 5] = torch.nan, torch.inf
    v[0, 1, 7], v[0, -1, 7] = torch.inf, torch.inf
    golden = goldenctl.reference(attention, q, k, v, visible).golden
    assert cuts
    expected = attention(q.double(), k.double(), v.double(), visible).float().numpy()
    np.testing.assert_array_equal(golden, expected)


@pytest.mark.parametrize("kv_len", [LENGTH, 900, 1300])
def test_the_built_in_operator(cuts, kv_len):
    q, k, v = torch.randn(3, 1, 4, 1300, 16, generator=torch.Generator().manual_seed(1))
    q, k, v = q[:, :, :LENGTH], k[:, :2, :kv_len], v[:, :2, :kv_len]
    reference = goldenctl.reference("attention", q, k, v, causal=True)
    assert cuts
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True, enable_gqa=True
    )
    np.testing.assert_array_equal(reference.golden, expected.float().numpy())

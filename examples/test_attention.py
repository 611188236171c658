"""A pytest module that judges a kernel against its PyTorch golden, with no tolerance to choose."""

import pytest
import torch

import goldenctl


def golden(q, k_pages, v_pages, block_table, lengths):
    """Paged attention for one new token of each sequence, as a test would write it."""
    out = torch.empty_like(q)
    for b in range(len(q)):
        k, v = (pages[block_table[b]].flatten(0, 1)[: lengths[b].item()].float() for pages in (k_pages, v_pages))
        out[b] = (q[b].float() @ k.T * q.shape[-1] ** -0.5).softmax(-1) @ v
    return out


def kernel(q, k_pages, v_pages, block_table, lengths):
    """PyTorch's fused attention stands in for your kernel here."""
    k, v = (pages[block_table].flatten(1, 2)[:, None] for pages in (k_pages, v_pages))
    is_used = torch.arange(k.shape[2]) < lengths[:, None, None, None]
    return torch.nn.functional.scaled_dot_product_attention(q[:, None], k, v, is_used)[:, 0]


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=str)
def inputs(request):
    torch.manual_seed(0)
    q, k_pages, v_pages = (torch.randn(shape).to(request.param) for shape in ((2, 8, 64), (8, 32, 64), (8, 32, 64)))
    return q, k_pages, v_pages, torch.randperm(8).view(2, 4), torch.tensor([100, 37])


def test_the_kernel_matches(inputs):
    reference = goldenctl.reference(golden, *inputs)
    goldenctl.assert_matches(kernel(*inputs), reference)


def test_one_key_too_many_is_caught(inputs):
    *others, lengths = inputs
    with pytest.raises(AssertionError, match="FAILED"):
        goldenctl.assert_matches(kernel(*others, lengths + 1), goldenctl.reference(golden, *inputs))

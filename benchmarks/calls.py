"""Times one job of the Python API beside its peer: python calls.py NAME

The two take turns. It prints the milliseconds of each round, for goldenctl and then for the peer.
"""

import json
import sys
import time
from functools import partial

import numpy as np

import goldenctl


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def small(op, dtype):
    """The peer is the formula in float64, and assert_allclose."""
    formula, count = (np.matmul, 2) if op == "matmul" else (softmax, 1)
    arrays = np.random.default_rng(1).uniform(-1, 1, (count, 60, 60)).astype(dtype)
    actual = formula(*arrays.astype(np.float32)).astype(dtype)

    def ours():
        goldenctl.assert_matches(actual, goldenctl.reference(op, *arrays))

    def peer():
        np.testing.assert_allclose(actual, formula(*(each.astype(float) for each in arrays)), 1e-2, 1e-2)

    return ours, peer, 7, 200


def recurrence():
    """The peer is the function in float64, and assert_close."""
    import torch

    def scan(x, gates):
        state, states = torch.zeros_like(x[0]), []
        for step in range(len(x)):
            state = torch.tanh(gates * state + x[step])
            states.append(state)
        return torch.stack(states)

    torch.manual_seed(0)
    x, gates = torch.randn(500, 8, 48), torch.rand(48)
    actual = scan(x, gates)

    def ours():
        goldenctl.assert_matches(actual, goldenctl.reference(scan, x, gates))

    def peer():
        torch.testing.assert_close(actual.double(), scan(x.double(), gates.double()), rtol=1e-4, atol=1e-4)

    return ours, peer, 7, 1


def delta_rule():
    """The peer is the eager run, with its backward pass."""
    import torch

    @goldenctl.with_gradients
    def gated(q, k, v, beta, gate):
        state, outputs = q.new_zeros(2, 3, 60, 60), []
        for step in range(q.shape[1]):
            state = state * gate[:, step].exp()[..., None, None]
            change = (v[:, step] - (state * k[:, step, :, :, None]).sum(-2)) * beta[:, step, :, None]
            state = state + k[:, step, :, :, None] * change[..., None, :]
            outputs.append(torch.einsum("bhd,bhdm->bhm", q[:, step], state))
        return torch.stack(outputs, 1)

    torch.manual_seed(0)
    q, k = torch.nn.functional.normalize(torch.randn(2, 2, 500, 3, 60), dim=-1)
    beta, gate = torch.rand(2, 500, 3), torch.nn.functional.logsigmoid(torch.rand(2, 500, 3))
    given = [x.clone().requires_grad_() for x in (q, k, torch.randn(q.shape), beta, gate)]
    actual = gated(*given)
    return lambda: goldenctl.assert_matches(actual, goldenctl.reference(gated, *given)), partial(gated, *given), 1, 1


def decoder():
    """The peer is the function in float64. Nothing is judged."""
    import torch

    def layer(x, gain, qkv, out, up, down):
        q, k, v = (torch.rms_norm(x, gain.shape, gain) @ qkv.T).view(1, len(x), 3, 32, -1).permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).reshape(x.shape) @ out.T
        gate, other = (torch.rms_norm(x, gain.shape, gain) @ up.T).chunk(2, -1)
        return x + (torch.nn.functional.silu(gate) * other) @ down.T

    torch.manual_seed(0)
    shapes = (12288, 4096), (4096, 4096), (22016, 4096), (4096, 11008)
    given = [torch.randn(512, 4096), torch.ones(4096), *(torch.randn(shape) * shape[1] ** -0.5 for shape in shapes)]
    return partial(goldenctl.reference, layer, *given), partial(layer, *(x.double() for x in given)), 3, 1


JOBS = {
    **{
        f"`{op}` of 60 x 60, {dtype}": partial(small, op, dtype)
        for op in ("matmul", "softmax")
        for dtype in ("float16", "float32")
    },
    "A recurrence of 500 steps on 8 x 48": recurrence,
    "The gated delta rule with gradients, 2 x 500 x 3 x 60": delta_rule,
    "A decoder layer of 512 x 4,096": decoder,
}


def milliseconds(work, count):
    started = time.perf_counter()
    for _ in range(count):
        work()
    return float(f"{1000 * (time.perf_counter() - started) / count:.4g}")


if __name__ == "__main__":
    ours, peer, rounds, count = JOBS[sys.argv[1]]()
    if "torch" in sys.modules:  # Its first recording imports more of PyTorch.
        goldenctl.reference(lambda x: x * 2, sys.modules["torch"].ones(2))
    times = [(milliseconds(ours, count), milliseconds(peer, count)) for _ in range(rounds)]
    print(json.dumps([*zip(*times, strict=True)]))

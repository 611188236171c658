"""Bugs that no edit fits are located, and the causes that are stated are ones that someone could write."""

import runpy

import numpy as np
import pytest
import torch

import goldenctl
from tests.helpers import verdict

SOURCE = """
import numpy as np

def norm(x, gain, bias):
    mean = x.mean(-1, keepdims=True)
    variance = np.square(x - mean).mean(-1, keepdims=True)
    inverse = 1 / np.sqrt(variance + 1e-5)
    return (x - mean) * inverse * gain + bias

def block(x, h, w):
    mixed = 0.9 * x + 0.1 * h
    gate = np.tanh(mixed @ w)
    return (gate * h) @ w + x

def rope(q, cos, sin):
    turned = np.concatenate([-q[..., 16:], q[..., :16]], -1)
    return q * cos + turned * sin
"""
SHAPES = {
    "norm": [(64, 96), (96,), (96,)],
    "block": [(32, 48), (32, 48), (48, 48)],
    "rope": [(8, 24, 32), (24, 32), (24, 32)],
}


def drawn(name, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(0, 0.5, shape).astype(np.float32) for shape in SHAPES[name]]


def findings(project, name, old, new):
    right = runpy.run_path(str(project.write("right.py", SOURCE)))[name]
    wrong = runpy.run_path(str(project.write("wrong.py", SOURCE.replace(old, new))))[name]
    return verdict(wrong(*drawn(name)), goldenctl.reference(right, *drawn(name))).findings


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("norm", "x.mean(-1", "x[:, ::2].mean(-1", "has other values"),
        ("norm", "gain + bias", "np.roll(gain, 8) + bias", "`gain` has other values"),
        ("rope", "cos + turned * sin", "cos**2 + turned * sin**3", "`cos` and `sin` have other values"),
        ("block", "0.9 * x + 0.1 * h", "0.8 * x + 0.3 * h", "is another function of `"),
        ("block", "np.tanh(mixed @ w)", "np.arctan(mixed @ w)", "is another function of `mixed @ w`"),
    ],
)
def test_a_bug_that_no_edit_fits_gets_its_line(project, name, old, new, words):
    (finding,) = findings(project, name, old, new)
    assert finding.kind == "location"
    assert words in finding.message
    assert old in finding.source


def test_a_fault_that_two_lines_could_hold_has_no_line(project):
    (finding,) = findings(project, "norm", "np.square(x - mean)", "np.square(x - mean)[:, ::3]")
    assert (finding.kind, finding.line) == ("location", None)
    assert finding.message.endswith("look at right.py:6 or right.py:7")


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("share", [1, 0.05])
def test_noise_has_no_location(project, name, share):
    function, rng = runpy.run_path(str(project.write("right.py", SOURCE)))[name], np.random.default_rng(7)
    dump = function(*drawn(name))
    dump += rng.normal(0, 0.3, dump.shape) * (rng.random(dump.shape) < share)
    result = verdict(dump, goldenctl.reference(function, *drawn(name)))
    assert (result.status, result.findings) == ("fail", [])


def test_a_bias_that_is_wrong_in_one_tile_of_rows_is_not_called_misread():
    rng = np.random.default_rng(0)
    x, bias = rng.normal(size=(4096, 8)).astype(np.float32), rng.normal(size=8).astype(np.float32)
    dump = np.tanh(x) + bias
    dump[1024:3072] += rng.normal(size=8).astype(np.float32)
    (finding,) = verdict(dump, goldenctl.reference(lambda x, bias: np.tanh(x) + bias, x, bias)).findings
    assert (finding.kind, "rows 1024..3071" in finding.message) == ("region", True)


@pytest.mark.parametrize(
    ("where", "byte", "is_claimed"),
    [(np.s_[:], 0, False), (np.s_[5, :8], 0, False), (np.s_[:, 32:], 0, True), (np.s_[5, :8], 0xCD, True)],
)
def test_only_a_tail_or_a_fill_pattern_is_called_not_written(where, byte, is_claimed):
    golden = np.random.default_rng(0).uniform(1, 2, (24, 35)).astype(np.float32)
    dump = golden.copy()
    dump[where] = np.frombuffer(bytes([byte] * 4), np.float32)
    (finding,) = verdict(dump, golden).findings
    assert ("not writ" in finding.message, "stored that value" in finding.message) == (is_claimed, not is_claimed)


def test_a_count_that_is_not_whole_is_no_cause():
    x = drawn("norm")[0] + 1

    def centred(x, count=96):
        return np.tanh(x - x.sum(-1, keepdims=True) / count)

    reference = goldenctl.reference(centred, x)
    assert "divides by 128" in verdict(centred(x, 128), reference).findings[0].message
    assert "divides by" not in verdict(centred(x, 212.38), reference).findings[0].message


def test_a_variance_in_bfloat16_is_not_blamed_on_rsqrt():
    x = torch.tensor(drawn("norm")[0])
    x[:, 7] *= 30
    dump = x * torch.rsqrt(x.bfloat16().pow(2).mean(-1, keepdim=True).float() + 1e-5)
    reference = goldenctl.reference(lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5), x)
    (finding,) = verdict(dump, reference).findings
    assert "is done in bfloat16" in finding.message


def test_views_of_one_tensor_keep_their_names():
    a, b = torch.tensor(drawn("block")[0]).chunk(2)
    (finding,) = verdict(a * b, goldenctl.reference(lambda a, b: a + b, a, b)).findings
    assert "`a * b`, not `a + b`" in finding.message


def test_rope_with_the_other_pairing_and_its_tables():
    def rope(q, cos, sin):
        return q * cos + np.concatenate([-q[..., 16:], q[..., :16]], -1) * sin

    q, cos, sin = drawn("rope")
    cos, sin = cos[:, :16], sin[:, :16]
    dump = q * cos.repeat(2, -1) + np.stack([-q[..., 1::2], q[..., ::2]], -1).reshape(q.shape) * sin.repeat(2, -1)
    (finding,) = verdict(dump, goldenctl.reference(rope, q, np.tile(cos, 2), np.tile(sin, 2))).findings
    assert "with tables that are laid out for neighbours" in finding.message

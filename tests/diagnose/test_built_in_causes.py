"""Failures of built-in operators are explained in the operator's terms. The kernels are PyTorch's."""

import numpy as np
import pytest
import torch

from benchmarks import serving

PAGED = 'op = "paged_attention", batch = 3, heads = 4, kv_heads = 2, head_dim = 8, kv_len = 40, block_size = 8'
GATING = 'op = "moe_gating", dtype = "float32", tokens = 40, experts = 32, k = 4, regime = "ordinary"'


def tensors_of(case):
    return {name: torch.from_numpy(x.copy()) for name, x in case.inputs.items()}


def first_messages(project, **dumps):
    for name, dump in dumps.items():
        project.dump("S.c", dump.numpy(), f"{name}.bin")
    return {each.name: each.findings[0].message for each in project.check().cases[0].outputs if each.findings}


def test_a_bug_in_every_sequence_of_a_batch(project):
    given = tensors_of(project.case(f'{PAGED}, dtype = "float32"'))
    short, _ = serving.paged_attention(**{**given, "kv_lengths": given["kv_lengths"] - 1})
    assert first_messages(project, out=short) == {"out": "the dump is right if the mask lets in one key too few"}
    unscaled, _ = serving.paged_attention(**{**given, "q": given["q"] * 8**0.5})
    assert "the scale, 1/sqrt(8), is left out" in first_messages(project, out=unscaled)["out"]


def test_a_bug_in_every_group(project):
    given = tensors_of(project.case('op = "grouped_matmul", dtype = "float32", m = 60, k = 96, n = 20, groups = 4'))
    given["x"][:, 80:] = 0
    assert first_messages(project, y=serving.grouped_matmul(**given))["y"].startswith("k 80..95 is missing")


@pytest.mark.parametrize(
    ("keys", "words"), [({"renormalize": True}, "`renormalize = true`"), ({"norm": "sigmoid"}, '`norm = "sigmoid"`')]
)
def test_another_value_of_a_parameter(project, keys, words):
    given = tensors_of(project.case(GATING))
    weights, indices = serving.moe_gating(**given, k=4, **keys)
    assert words in first_messages(project, weights=weights, indices=indices)["weights"]


def test_noise_is_given_no_parameter(project):
    given = tensors_of(project.case(GATING))
    weights, indices = serving.moe_gating(**given, k=4)
    noise = torch.from_numpy(np.random.default_rng(0).normal(0, 0.05, weights.shape).astype(np.float32))
    assert first_messages(project, weights=weights + noise, indices=indices) == {}
    assert project.check().exit_status == 1


def test_an_output_that_is_still_an_input(project):
    given = tensors_of(project.case('op = "add_rms_norm", dtype = "float32", shape = [9, 70]'))
    y, rstd, x = serving.add_rms_norm(**given, bug="x1 as the residual")
    assert first_messages(project, y=y, rstd=rstd, x=x) == {"x": "the dump is the input `x1`, unchanged"}

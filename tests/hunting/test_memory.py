"""Bugs of memory, layout and order."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import goldenctl
from goldenctl.hunting.buffers import Buffer, Form, poison_of
from goldenctl.hunting.layouts import BROADCAST, VIEW_LAYOUTS, repeated, suits
from goldenctl.tensors.interop import from_array
from tests.helpers import REPOSITORY, tool
from tests.hunting.test_examples import fails_again, randn

X = randn(6, 16).numpy()


def double(x):
    return x * 2


def flat(x, count):
    return as_strided(x, (count,), (x.itemsize,))


@pytest.mark.parametrize("layout", VIEW_LAYOUTS)
@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
def test_a_buffer_has_the_values_and_sees_any_stray_write(layout, library):
    rng = np.random.default_rng(1)
    for rank in range(5):
        shape = tuple(rng.integers(2, 5, rank).tolist())
        if suits(layout, shape):
            x = library(rng.normal(size=shape).astype(np.float16))
            view = repeated(from_array(x)) if layout == BROADCAST else from_array(x)
            buffer = Buffer(Form.of(x), shape, view, poison_of(view.dtype, rank), layout, rank)
            assert np.array_equal(np.asarray(buffer.tensor), view.values())
            assert buffer.stray_write("x", is_writable=False) is None
            np.asarray(buffer.tensor)[...] = 77
            assert "changed its input x" in buffer.stray_write("x", is_writable=False)
            assert buffer.stray_write("x", is_writable=True) is None
            as_strided(np.asarray(buffer.tensor), (2,), (-2,))[1] = 5
            assert "before the start of x" in buffer.stray_write("x", is_writable=True)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: x.as_strided(x.shape, (x.shape[1], 1)) * 2, "x is a slice of a wider tensor"),
        (lambda x: x.as_strided(x.shape, x.stride(), 0) * 2, "x is a view with an offset"),
        (lambda x: x.as_strided(x.shape, (x.stride(0), 1)) * 2, "x is transposed"),
        (lambda x: x.as_strided(x.shape, (x.stride(0) or 16, x.stride(1))) * 2, "x is broadcast"),
    ],
)
def test_views(kernel, words):
    result = goldenctl.hunt(kernel, double, torch.tensor(X))
    assert words in result.findings[0].message
    fails_again(result, kernel, double)
    assert goldenctl.hunt(kernel, double, torch.tensor(X), views=False, trials=20)


def test_a_kernel_may_decline_a_view_of_one_input_and_still_fail_on_another():
    def kernel(x1, x2, bug):
        assert x1.flags.c_contiguous
        return x1 * (flat(x2, x2.size).reshape(x2.shape) if bug else x2)

    right = goldenctl.hunt(lambda x1, x2: kernel(x1, x2, False), "mul", shape=[6, 16])
    assert right.passed
    assert "declined pitched tensors" in right.notes[0]
    assert "wrong when x2 is a slice" in goldenctl.hunt(lambda x1, x2: kernel(x1, x2, True), "mul", shape=[6, 16])


def spoiling(x):
    x *= 2
    return x.copy()


def overrunning(x):
    flat(x, x.size + 3)[x.size :] = 0
    return x * 2


def overreading(x):
    return x * 2 + 0 * flat(x, x.size + 1)[-1]


@pytest.mark.parametrize(
    ("kernel", "words"),
    [(spoiling, "changed its input x"), (overrunning, "past the end of x"), (overreading, "reads outside its inputs")],
)
def test_stray_accesses(kernel, words):
    result = goldenctl.hunt(kernel, double, X)
    assert words in result.findings[0].message
    fails_again(result, kernel, double)


def test_state_between_calls():
    kept, cache = np.empty_like(X), {}
    assert "earlier one" in goldenctl.hunt(lambda x: np.multiply(x, 2, out=kept), double, X).message
    result = goldenctl.hunt(lambda x: cache.setdefault(id(x), (x, x * 2))[1].copy(), double, X)
    assert "held other values in the call before" in result.findings[0].message
    by_shape = goldenctl.hunt(lambda x: cache.setdefault(x.shape, x * 2).copy(), double, X)
    assert "result of an earlier call" in by_shape.findings[0].message


def test_garbage_in_the_same_elements_is_a_failure_that_repeats():
    rng = np.random.default_rng(0)

    def kernel(x):
        return np.where(np.arange(16) < 15, x * 2, rng.normal(99, size=x.shape)).astype(x.dtype)

    result = goldenctl.hunt(kernel, double, X)
    assert (result.failure.kind, result.cause) == ("wrong", None)
    assert "same wrong elements" in result.notes[0]


def centre(x, out):
    out[...] = x - x.mean(-1, keepdims=True)


def test_an_output_starts_dirty():
    def adding(x, out):
        out += x - x.mean(-1, keepdims=True)

    zeros = np.zeros_like(X)
    fails_again(goldenctl.hunt(adding, centre, X, out=zeros), adding, centre)
    assert goldenctl.hunt(centre, centre, X, out=zeros, may_alias="x")
    assert goldenctl.hunt(centre, lambda x, out: x - x.mean(-1, keepdims=True), X, zeros)
    assert not zeros.any()


def test_an_output_may_alias_an_input_only_if_that_is_allowed():
    def early(x, out):
        out[...] = -x.mean(-1, keepdims=True)
        out += x

    assert goldenctl.hunt(early, centre, X, np.zeros_like(X))
    result = goldenctl.hunt(early, centre, X, np.zeros_like(X), may_alias=True)
    assert "out shares its memory with x" in result
    fails_again(result, early, centre)


@pytest.mark.parametrize("golden", [lambda x, out: torch.neg(x, out=out), lambda x, out: -x])
def test_an_output_keeps_the_shape_of_its_result(golden):
    shapes = set()

    def kernel(x, out):
        shapes.add((x.shape, out.shape))
        return torch.neg(x, out=out)

    assert goldenctl.hunt(kernel, golden, randn(8, 8), torch.empty(8, 8), shapes=True, views=False, trials=25)
    assert all(x == out for x, out in shapes)
    assert any(rows != columns for (rows, columns), _ in shapes)


def test_a_golden_that_works_in_place():
    def golden(x):
        return x.mul_(2)

    assert goldenctl.hunt(golden, golden, torch.tensor(X), trials=25)
    assert not goldenctl.hunt(double, golden, torch.tensor(X))


@pytest.mark.parametrize("seed", range(6))
def test_a_failure_that_does_not_repeat_is_a_race(seed):
    rng, calls = np.random.default_rng(seed), itertools.count()

    def racing(x):
        y = x * 2
        y[1] *= next(calls) < 2 or rng.random() > 1 / 3
        return y

    result = goldenctl.hunt(racing, double, X)
    assert (result.failure.kind, result.findings) == ("race", [])


def test_what_a_command_prints_takes_no_disk(project):
    project.write("cases.toml", '[suite.S.cases]\nc = { op = "relu", shape = [4] }')
    code = "import os; os.write(1, b'x' * 10**6); print('kept', os.fstat(1).st_size)"
    out = project.run("hunt", "--", sys.executable, "-S", "-c", code, status=1).stdout
    assert "kept 0" in out
    assert len(out) < 6000


PROGRAM = """
    #include "goldenctl_dump.h"
    int main(int, char** words) {
        const float values[4] = {-1, -1, -1, -1};
        goldenctl::GuardedBuffer x("S.c", "x", 16), y("S.c", "y", 16);
        x.Load(values);
        for (int at = 0; at < 4; ++at) y.Data<float>()[at] = -x.Data<float>()[at];
        if (*words[1] == 'p') y.Data<float>()[4] = 0;
        if (*words[1] == 'b') y.Data<float>()[-1] = 0;
        if (*words[1] == 'i') x.Data<float>()[2] = 0;
        y.Dump();
    }
"""


def test_guarded_buffers_in_cpp(project):
    project.write("cases.toml", 'suite.S.cases.c = { op = "abs", dtype = "f32", shape = [4], inputs.x.fill = -1 }')
    project.write("main.cpp", PROGRAM)
    project.gen()
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}/goldenctl/cmake"]
    subprocess.run([tool("c++"), *flags, project / "main.cpp", "-o", project / "main"], check=True)
    faults = {"past": "4 bytes past its end, from offset 16", "before": "from offset -4", "input": "of this input"}
    for mode, words in (faults | {"right": "PASSED"}).items():
        subprocess.run([project / "main", mode], cwd=(project / "main").parent, check=True)
        assert words in project.run("check", "out", "golden", status=int(mode in faults)).stdout
    assert "past its end" in project.run("hunt", "--", "./main", "past", status=1).stdout


def test_a_buffer_on_a_device_is_read_back_from_there():
    class Device(str):  # PyTorch takes it for the CPU, and the buffer for an accelerator.
        type = "npu"

    x = torch.tensor(X).bfloat16()
    view, form = from_array(x), replace(Form.of(x), device=Device("cpu"))
    buffer = Buffer(form, x.shape, view, poison_of(view.dtype, 0), "pitched", 0)
    assert torch.equal(buffer.tensor, x)
    assert buffer.stray_write("x", is_writable=False) is None
    buffer.tensor.as_strided((1,), (1,), 16).zero_()
    assert "between the elements of x" in buffer.stray_write("x", is_writable=False)

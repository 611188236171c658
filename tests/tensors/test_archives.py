"""Dumps and goldens in `.pt`, `.npz` and `.safetensors` files."""

import enum
import pathlib
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import goldenctl
from tests.helpers import BF16, normal

SUFFIXES = [".pt", ".pth", ".npz", ".safetensors"]


def save(path, **tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez_compressed(path, **{name: each.numpy() for name, each in tensors.items()})
    else:
        (save_file if path.suffix == ".safetensors" else torch.save)(tensors, path)
    return path


def outputs(out, golden, **options):
    return goldenctl.check(out, golden, **options).cases[0].outputs


def by_name(out, golden, **options):
    return {each.name: each.status for each in outputs(out, golden, **options)}


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "int8", "int64", "bool"]
)
def test_each_dtype_keeps_its_bits(project, suffix, dtype):
    tensor = (normal(5, 7) * 20).to(getattr(torch, dtype))
    raw = project.write("y.bin", tensor.view(torch.uint8).numpy().tobytes())
    (output,) = outputs(save(project / f"d{suffix}", a=normal(3), y=tensor, z=normal(2)), raw)
    assert (output.bitwise_match, output.dump_dtype, output.shape) == (True, dtype, (5, 7))


def test_views_scalars_and_old_files(project):
    x = normal(6, 8).requires_grad_()
    for tensor in (x.T, x[2:, ::2], x[1, 1], torch.nn.Parameter(x), [x]):
        for is_zip in (True, False):
            torch.save(tensor, project / "d.pt", _use_new_zipfile_serialization=is_zip)
            np.save(project / "g.npy", (tensor[0] if isinstance(tensor, list) else tensor).detach().numpy())
            assert outputs(project / "d.pt", project / "g.npy")[0].bitwise_match
    array = np.asfortranarray(x.detach().numpy().astype(BF16))
    np.savez(project / "d.npz", array)
    torch.save(x.bfloat16(), project / "g.pt")
    assert outputs(project / "d.npz", project / "g.pt")[0].bitwise_match


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cases_dump_is_found_and_matched_by_name(matmuls, suffix):
    (matmuls / "out/S.one/c.bin").unlink()
    right, path = torch.from_numpy(matmuls.product("S.one")), matmuls / f"out/S.one/c{suffix}"
    for tensors, expected in (({"x": right}, 0), ({"a": -right, "c": right}, 0), ({"a": right, "c": -right}, 1)):
        save(path, **tensors)
        assert matmuls.check().exit_status == expected
    save(path, a=right, b=right.clone())
    assert "none is named c: it has a, b" in matmuls.check("S.one").cases[0].outputs[0].message


def test_one_file_may_hold_all_outputs(project):
    case = project.case('op = "topk", shape = [4, 16], k = 3, dtype = "float32"')
    tensors = {name: torch.from_numpy(each) for name, each in case.outputs.items()}
    assert by_name(save(project / "all.npz", **tensors), project / "golden/S.c") == dict.fromkeys(tensors, "pass")
    save(project / "all.npz", **dict([tensors.popitem()]))
    assert "OUT must be a folder" in outputs(project / "all.npz", project / "golden/S.c")[0].message


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_tensor_of_a_golden_is_an_output(project, suffix):
    y, z = normal(9), normal(9, seed=1)
    golden, dump = save(project / f"golden{suffix}", y=y, z=z), project / "dump.npz"
    assert by_name(save(dump, z=z, y=y), golden) == {"y": "pass", "z": "pass"}
    assert by_name(save(dump, y=y, z=y), golden) == {"y": "pass", "z": "fail"}
    assert by_name(save(dump, y=y), golden) == {"y": "pass", "z": "missing"}
    assert by_name(dump, golden, outputs="y") == by_name(dump, golden, ignore="z") == {"y": "pass"}
    assert by_name(dump, save(project / f"y_golden{suffix}", y=y, z=z)) == {"y": "pass"}
    assert by_name(project.write("z.bin", z.numpy().tobytes()), golden) == {"z": "pass"}
    assert by_name(project.write("w.bin", z.numpy().tobytes()), golden) == {"y": "missing", "z": "missing"}


def test_a_tensor_that_was_saved_on_an_npu(project, monkeypatch):
    """The file is written as torch_npu writes it: with its own function and format, and a storage on `npu:0`."""
    x = normal(4, 6, dtype="bfloat16")

    def _rebuild_npu_tensor():
        raise AssertionError

    formats = enum.IntEnum("Format", {"FRACTAL_NZ": 29}, module="torch_npu.npu._format")
    _rebuild_npu_tensor.__module__, _rebuild_npu_tensor.__qualname__ = "torch_npu.utils.storage", "_rebuild_npu_tensor"

    class OnNpu:
        def __reduce__(self):
            return _rebuild_npu_tensor, (x._typed_storage(), 0, (4, 6), (6, 1), False, OrderedDict(), formats(29))

    with monkeypatch.context() as patch:
        held = types.SimpleNamespace(Format=formats, _rebuild_npu_tensor=_rebuild_npu_tensor)
        for module in ("torch_npu", "torch_npu.utils.storage", "torch_npu.npu._format"):
            patch.setitem(sys.modules, module, held)
        patch.setattr(torch.serialization, "location_tag", lambda _: "npu:0")
        torch.save(OnNpu(), project / "npu.pt")
    assert b"npu:0" in (project / "npu.pt").read_bytes()
    assert outputs(project / "npu.pt", save(project / "cpu.pt", x=x))[0].bitwise_match


def test_no_code_from_a_file_is_run(project, monkeypatch):
    class Touching:
        def __reduce__(self):
            return pathlib.Path.touch, (project / "touched",)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"y": normal(3), "more": Touching()}, project / "d.pt")
    np.savez(project / "d.npz", y=np.array([Touching()]))
    for file, message in (("d.pt", "runs no code"), ("d.npz", "pickled objects")):
        assert message in outputs(project / file, save(project / "g.npz", y=normal(3)))[0].message
    assert not (project / "touched").exists()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_is_an_error_that_names_it(project, suffix):
    golden = save(project / f"g{suffix}", y=normal(300))
    for content in (b"", b"no tensor at all", golden.read_bytes()[:-40]):
        (output,) = outputs(project.write(f"d{suffix}", content), golden)
        assert output.status == "error"
        assert f"d{suffix} is not a readable {suffix} file" in output.message


@pytest.mark.parametrize(("suffix", "library"), [(".pt", "torch"), (".safetensors", "safetensors")])
def test_a_missing_library_is_named(project, monkeypatch, suffix, library):
    dump, golden = (save(project / f"{name}{suffix}", y=normal(3)) for name in "dg")
    monkeypatch.setitem(sys.modules, library, None)
    assert f"pip install {library}" in outputs(dump, golden)[0].message


def test_show_lists_each_tensor(project):
    save(project / "d.safetensors", y=torch.tensor([1.5, 2]).bfloat16(), z=torch.tensor([[3]]))
    shown = {each["name"]: each["values"] for each in project.json("show", "d.safetensors")}
    assert shown == {"y": [1.5, 2], "z": [[3]]}

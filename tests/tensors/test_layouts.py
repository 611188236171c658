import itertools
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from goldenctl.tensors import views
from goldenctl.tensors.boxes import Grid, whole
from goldenctl.tensors.buffers import CHUNK, FileBuffer, MemoryBuffer, file_checksum
from goldenctl.tensors.dtypes import as_dtype
from goldenctl.tensors.spec import TensorSpec

shapes = st.lists(st.integers(1, 20), min_size=2, max_size=3).map(tuple)


def stored_by_definition(x, c0):
    """Element (m, n) lies at (n // c0, m // 16, m % 16, n % c0)."""
    *batch, rows, columns = x.shape
    stored = np.zeros((*batch, -(-columns // c0), -(-rows // 16), 16, c0), x.dtype)
    for m, n in itertools.product(range(rows), range(columns)):
        stored[..., n // c0, m // 16, m % 16, n % c0] = x[..., m, n]
    return stored


@given(
    shapes,
    st.sampled_from(["int4", "int8", "int32"]),
    st.sampled_from([None, 2, 8, 16]),
    st.sampled_from([0, 1 << 14]),
    st.data(),
)
def test_tiles_written_in_any_order_make_the_defined_bytes(shape, name, c0, gap, data):
    spec = TensorSpec("t", shape, as_dtype(name), c0=c0)
    x = np.random.default_rng(0).integers(-8, 8, shape).astype(spec.dtype.storage)
    memory = np.zeros(spec.nbytes, np.uint8)
    view = spec.view(MemoryBuffer(memory))
    tiles = list(Grid(shape, tuple(data.draw(st.integers(max(size // 3, 1), size)) for size in shape)))
    usual, views._WIDEST_GAP = views._WIDEST_GAP, gap
    try:
        for box in data.draw(st.permutations(tiles)):
            view.write(box, x[box])
        for box in tiles:
            np.testing.assert_array_equal(view.read(box), x[box])
    finally:
        views._WIDEST_GAP = usual
    flat = (stored_by_definition(x, c0) if c0 else x).ravel()
    nibbles = [*flat.tolist(), 0]
    packed = bytes(nibbles[i] & 15 | (nibbles[i + 1] & 15) << 4 for i in range(0, flat.size, 2))
    assert memory.tobytes() == (packed if name == "int4" else flat.tobytes())


@given(shapes, st.data())
def test_windows_and_transposes_compose(shape, data):
    x = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    order = tuple(data.draw(st.permutations(range(len(shape)))))
    box = tuple(slice(size // 3, size) for size in x.transpose(order).shape)
    view = views.Dense(MemoryBuffer(x), as_dtype("int32"), shape).transposed(order).window(box)
    np.testing.assert_array_equal(view.read(whole(view.shape)), x.transpose(order)[box])


def test_checksum_does_not_depend_on_how_the_file_was_written(tmp_path):
    data = np.random.default_rng(0).integers(0, 256, 3 * CHUNK + 5, np.uint8)
    (tmp_path / "plain").write_bytes(data.tobytes())
    with FileBuffer(tmp_path / "pieces", data.size) as file:
        file.put(0, np.zeros(2 * CHUNK, np.uint8))
        for first, last in ((CHUNK + 9, data.size), (0, 77), (77, CHUNK + 9)):
            file.put(first, data[first:last])
        assert file.checksum() == file_checksum(tmp_path / "plain")
    data[-1] ^= 1
    (tmp_path / "other").write_bytes(data.tobytes())
    assert file_checksum(tmp_path / "other") != file_checksum(tmp_path / "plain")


def test_five_int4_values_take_three_bytes(project):
    project.case('op = "neg", dtype = "int4", shape = [5], inputs.x.values = [1, -2, 3, -4, 7]')
    assert (project / "golden/S.c/x.bin").read_bytes() == bytes([0xE1, 0xC3, 0x07])


def test_nz_cases_hold_the_same_values_and_ignore_padding(project):
    keys = 'op = "matmul", dtype = "float16", m = 17, k = 20, n = 35'
    plain = project.case(keys)
    project.case(keys + ', inputs.b.layout = "nz", outputs.c = { layout = "nz", c0 = 8 }')
    assert (project / "golden/S.c/b.bin").read_bytes() == stored_by_definition(plain.inputs["b"], 16).tobytes()
    dump = stored_by_definition(plain.outputs["c"], 8)
    assert (project / "golden/S.c/c_golden.bin").read_bytes() == dump.tobytes()
    project.dump("S.c", np.where(stored_by_definition(np.ones((17, 35)), 8) == 0, np.float16("nan"), dump))
    assert project.check().passed
    project.dump("S.c", plain.outputs["c"])
    assert project.check().cases[0].outputs[0].findings[0].kind == "layout"

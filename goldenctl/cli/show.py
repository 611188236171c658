"""Defines the show command."""

import filecmp
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from goldenctl.cli import arguments as given
from goldenctl.cli import collect_garbage_again
from goldenctl.cli.console import screen_of, tell, write
from goldenctl.errors import GoldenctlError, unknown
from goldenctl.report.files import move_beside

if TYPE_CHECKING:
    from goldenctl.tensors.spec import TensorSpec
    from goldenctl.tensors.views import View

_MOST_SHOWN = 1 << 16


def _chosen(every: "list[tuple[TensorSpec, View]]", names: list[str]) -> "list[tuple[TensorSpec, View]]":
    known = {each for spec, _ in every for each in (spec.name, spec.file)}
    for name in names:
        if name not in known:
            raise unknown("tensor", name, (spec.name for spec, _ in every))
    return [(spec, view) for spec, view in every if not names or spec.name in names or spec.file in names]


def _export(view: "View", source: Path, file: Path) -> None:
    """Writes a tensor as .npy. A file that is there already is moved aside, unless it has the same bytes."""
    from goldenctl.tensors.npy import write_npy

    if file.exists() and file.samefile(source):
        raise GoldenctlError(f"{file} is the file that is being read")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}.part")
    try:
        write_npy(view, draft)
        if file.exists() and not filecmp.cmp(draft, file, shallow=False):
            tell(move_beside(file), "warning")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    tell(f"wrote {file}")


def show(
    case: Annotated[str, Argument(metavar="CASE", help="A case's name or folder, or a tensor file.")],
    names: Annotated[list[str] | None, Argument(metavar="[TENSOR]...", show_default=False, help="Only these.")] = None,
    output: given.Output = Path("golden"),
    part: Annotated[str | None, Option("--slice", metavar="I,A:B", help="The elements to print.")] = None,
    npy: Annotated[
        Path | None, Option("--npy", metavar="PATH", help="Export: one tensor to FILE.npy, or each into a folder.")
    ] = None,
    dtype: given.Dtypes = None,
    shape: given.ShapeText = None,
    as_json: given.Json = False,
) -> None:
    """Print a case's tensors, their statistics and a slice, or export them as .npy.

    \b
    Example:
      goldenctl show MlpTest.test_16_7168_tileop final_out --slice 0:2,-4:
      goldenctl show out/c.bin --dtype bf16 --shape 32x64 --npy c.npy
    """
    import numpy as np

    from goldenctl.api.checking import dtypes_by_name
    from goldenctl.api.loading import altered_files, opened_tensors
    from goldenctl.cases.catalog.filters import no_match
    from goldenctl.cases.checking.options import Options
    from goldenctl.cases.folder.inspection import parse_slice, statistics
    from goldenctl.cases.folder.root import walk
    from goldenctl.report.as_json import dumps
    from goldenctl.report.listings import statistics_lines
    from goldenctl.tensors.boxes import volume
    from goldenctl.tensors.npy import is_npy

    collect_garbage_again()
    path = Path(case) if Path(case).exists() else output / case
    if not path.exists():
        raise no_match([case], (found.name for found in walk(output) if found.is_marked), str(output))
    dtypes = dtypes_by_name(given.assignments("--dtype", dtype, bare=True))
    options = Options(dtypes=dtypes, shape=given.parse_shape(shape))
    screen, lines, data = screen_of(sys.stdout), [], []
    for name in altered_files(path):
        tell(f"{name} was altered or removed since gen wrote it; run gen again", "warning")
    with opened_tensors(path, options) as every:
        tensors = _chosen(every, names or [])
        if npy and is_npy(npy) and len(tensors) > 1:
            raise GoldenctlError(f"{npy} can hold one tensor: name it, or give a folder")
        for spec, view in tensors:
            figures = statistics(view)
            box = parse_slice(part, spec.shape)
            if volume(box) > _MOST_SHOWN:
                raise GoldenctlError(f"--slice selects more than {_MOST_SHOWN:,} elements: export them with --npy")
            values, place = view.values(box), ", ".join(f"{side.start}:{side.stop}" for side in box)
            heading = {"name": spec.name, "tensor": spec.describe(), "file": spec.file}
            data.append({**heading, **vars(figures), "slice": place, "values": values.tolist()})
            text = np.array2string(values.squeeze(), screen.width - 2, 5, threshold=_MOST_SHOWN)
            rows = [f"  {row}" for row in text.splitlines()]
            lines += [*statistics_lines(spec, figures, screen), f"  [{place}] =", *rows, ""]
            if npy:
                file = npy if is_npy(npy) else npy / f"{Path(spec.name).name}.npy"
                _export(view, path if path.is_file() else path / spec.file, file)
    write(dumps(data) if as_json else lines[:-1])

"""Judges dumps on disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from goldenctl.api import PathLike, Patterns, as_list
from goldenctl.cases.checking.many_cases import Selection, check_paths
from goldenctl.cases.checking.options import Options
from goldenctl.support.parallel import Progress, crew_of
from goldenctl.support.parameters import Sizes, checked, require
from goldenctl.tensors.dtypes import DType, as_dtype
from goldenctl.verdict.results import Report
from goldenctl.verdict.standards.selection import Choice


def dtypes_by_name(dtype: object) -> dict[str, DType]:
    """Parses one dtype for all files, or a mapping from file names to dtypes, in which "" stands for the others."""
    if dtype is None:
        return {}
    given = dtype if isinstance(dtype, Mapping) else {"": dtype}
    return {name: as_dtype(each) for name, each in given.items()}


def _listed(given: Patterns) -> list[str]:
    return [name.strip() for text in as_list(given) or () for name in text.split(",")]


def check(
    out: PathLike,
    golden: PathLike | None = None,
    patterns: Patterns = None,
    *,
    exclude: Patterns = None,
    shard: str | None = None,
    only_present: bool = False,
    allow_unknown: bool = False,
    dumps: Mapping[str, PathLike] | None = None,
    outputs: Patterns = None,
    ignore: Patterns = None,
    dtype: object = None,
    shape: Sequence[int] | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    standard: str | None = None,
    baseline: PathLike | None = None,
    figures: bool = False,
    **settings: float | str | None,
) -> Report:
    """Judges dumps, as `goldenctl check` does. `settings` are rtol, atol, max_bad, ulp, eps and level.

    The report is true only if every case passed. `dumps` is the command line's --map. `baseline` has a third party's
    dumps for a cross-check, and `figures` asks for MERE, MARE, RMSE and the cosine under any standard.
    """
    require(baseline is None or Path(baseline).exists(), f"the baseline {baseline} does not exist")
    options = Options(
        Choice.with_baseline({"standard": standard, **settings}, baseline is not None),
        {name: Path(file) for name, file in (dumps or {}).items()},
        dtypes_by_name(dtype),
        None if shape is None else checked("shape", shape, Sizes),
        _listed(outputs),
        _listed(ignore),
        figures=figures,
        baseline=None if baseline is None else Path(baseline),
    )
    selection = Selection(as_list(patterns), as_list(exclude) or (), shard, only_present, allow_unknown)
    with crew_of(jobs, progress) as crew:
        return check_paths(Path(out), Path(out if golden is None else golden), selection, options, crew)

"""Makes, lists and cleans a golden folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldenctl.api import PathLike, Patterns, as_list
from goldenctl.cases.catalog.filters import Filter, no_match
from goldenctl.cases.catalog.load import load_catalog
from goldenctl.cases.folder.cleaning import SCRIPT_INDEX, Cleaned, clean_cases, files_that_cases_read, owned_cases
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.base_job import Listed, Made
from goldenctl.cases.generate.schedule import Scheduler, listed
from goldenctl.cases.generate.workload import Request, Workload, workload
from goldenctl.errors import GoldenctlError, unknown
from goldenctl.frontends.operators.declare import Operator
from goldenctl.support.parallel import Progress, crew_of
from goldenctl.support.parameters import require


def run_gen(
    request: Request,
    output: Path,
    jobs: int | None,
    force: bool,
    debug: bool = False,
    progress: Progress | None = None,
    announce: Callable[[Workload], None] = lambda _: None,
    owns_process: bool = False,
) -> list[Made]:
    root = Root(output)
    with crew_of(jobs, progress, owns_process) as crew, workload(request, root, crew) as work:
        scheduler = Scheduler(Root(output, work.spared), crew, force, debug)
        return [*scheduler.make(work.jobs, lambda: announce(work)), *work.broken]


def run_list(request: Request, output: Path) -> tuple[Workload, list[Listed]]:
    root = Root(output)
    with crew_of(None) as crew, workload(request, root, crew) as work:
        return work, [listed(job, root) for job in work.jobs]


@dataclass
class GenerationError(GoldenctlError):
    """Says that some cases could not be made. `results` has every case, since the others were made all the same."""

    results: list[Made]

    def __str__(self) -> str:
        return "\n".join(f"{each.name}: {each.error}\n{each.output}".strip() for each in self.results if each.error)


def gen(
    patterns: Patterns = None,
    output: PathLike = "golden",
    *,
    catalog: PathLike | None = None,
    scripts: Sequence[PathLike] = (),
    exclude: Patterns = None,
    seed: int | None = None,
    shard: str | None = None,
    jobs: int | None = None,
    force: bool = False,
    allow_unknown: bool = False,
    inputs: str | None = None,
) -> list[Made]:
    """Writes the selected cases, as `goldenctl gen` does. Raises GoldenctlError if any could not be made."""
    request = Request(as_list(patterns), as_list(exclude) or (), catalog, scripts, seed, shard, allow_unknown, inputs)
    results = run_gen(request, Path(output), jobs, force)
    if any(each.error for each in results):
        raise GenerationError(results)
    return results


def list_cases(
    patterns: Patterns = None,
    output: PathLike = "golden",
    *,
    catalog: PathLike | None = None,
    scripts: Sequence[PathLike] = (),
    exclude: Patterns = None,
    seed: int | None = None,
    shard: str | None = None,
    inputs: str | None = None,
) -> list[Listed]:
    """Gives the selected cases and their state, as `goldenctl list` does."""
    request = Request(as_list(patterns), as_list(exclude) or (), catalog, scripts, seed, shard, regime=inputs)
    return run_list(request, Path(output))[1]


def list_operators(patterns: Patterns = None, catalog: PathLike | None = None) -> list[Operator]:
    """Gives those of the built-in operators and the catalog's plugins that the patterns select."""
    operators = load_catalog(catalog, or_shipped=False).operators
    wanted = Filter(as_list(patterns), (), operators)
    if unmatched := wanted.unmatched(operators):
        raise unknown("op", unmatched[0], operators)
    return list(dict.fromkeys(op for name, op in operators.items() if name in wanted))


def clean(
    patterns: Patterns = None, output: PathLike = "golden", *, exclude: Patterns = None, dry_run: bool = False
) -> list[Cleaned]:
    """Removes what goldenctl wrote for the selected cases, and nothing else."""
    root = Root(Path(output))
    require(root.path.is_dir() or not root.path.exists(), f"{root.path} is a file, not a folder")
    names = owned_cases(root)
    wanted = Filter(as_list(patterns), as_list(exclude) or (), names)
    if unmatched := wanted.unmatched(names):
        raise no_match(unmatched, names, str(root.path))
    root = Root(root.path, files_that_cases_read(root, names))
    results = clean_cases(root, [name for name in names if name in wanted], dry_run)
    if not dry_run:
        if patterns is None and not exclude:
            with suppress(OSError):
                (root.home / SCRIPT_INDEX).unlink()
        root.tidy()
    return results

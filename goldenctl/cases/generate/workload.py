"""Finds the cases that a command means: those of catalogs, tables and scripts, narrowed by patterns and a shard."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from goldenctl.cases.catalog.filters import Filter, Shard, is_literal, matches, no_match
from goldenctl.cases.catalog.load import Catalog, load_catalog
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.base_job import Job, Made
from goldenctl.cases.generate.catalog_job import CatalogJob
from goldenctl.errors import GoldenctlError, MistakesError
from goldenctl.support.file_names import case_name, family_of
from goldenctl.support.parallel import Crew

if TYPE_CHECKING:
    from goldenctl.cases.scripts.index import Registration, Script


@dataclass(frozen=True)
class Request:
    """Says which cases a command asks for, and where they are defined."""

    patterns: Sequence[str] | None = None  # None means every case
    exclude: Sequence[str] = ()
    catalog: str | os.PathLike[str] | None = None
    script_folders: Sequence[str | os.PathLike[str]] = ()
    seed: int | None = None
    shard: str | None = None
    allow_unknown: bool = False
    regime: str | None = None


@dataclass
class Workload:
    """Holds the jobs of a request, and what was amiss in finding them."""

    sources: list[str]
    jobs: list[Job] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # patterns that were allowed to match nothing
    # Scripts and tables that may hold wanted cases, but cannot be read.
    broken: list[Made] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    spared: frozenset[str] = frozenset()  # files below the root that any case of the catalog reads


def _script_cases(wanted: Filter, registered: "dict[str, Registration]") -> tuple[dict[str, "Registration"], set[str]]:
    """Gives the selected cases of scripts, and the patterns that named indices.

    Only a script knows how many indices it has, so any wildcard among them asks for all.
    """
    indexed = {name: each for name, each in registered.items() if each.takes_index}
    candidates = dict(registered)
    used = set()
    for pattern in wanted.wanted:
        parent, _, index = pattern.rpartition("/")
        if index and not index.strip("0123456789*?"):
            parents = [parent] if is_literal(parent) else [name for name in indexed if matches(parent, name)]
            for name in filter(indexed.__contains__, parents):
                used.add(pattern)
                candidates[f"{name}/{index}"] = indexed[name]
    cases = {}
    for name, each in candidates.items():
        # `Name/` is how the pattern `Name/*` sees a whole parameterised test.
        if (f"{name}/" if name in indexed else name) in wanted:
            cases[name if name == each.name or is_literal(name) else each.name] = each
    return {name: each for name, each in cases.items() if name == each.name or each.name not in cases}, used


def _sources(catalog: Catalog, folders: list[Path]) -> list[str]:
    sources = ["the shipped catalog" if catalog.is_shipped else str(catalog.path)] if catalog.path else []
    if folders:
        sources.append(f"the scripts in {folders[0]}" + (f" and {len(folders) - 1} more" if len(folders) > 1 else ""))
    return sources


def _row_jobs(work: Workload, catalog: Catalog, wanted: Filter, script_for: Callable[[str], Job | None]) -> list[Job]:
    """Gives a job for every row of the tables that may hold a wanted one."""
    from goldenctl.cases.generate.row_job import RowJob  # Most catalogs have no tables.

    jobs: list[Job] = []
    for table, seed, defaults in catalog.tables:
        if table.test in wanted or wanted.may_select(f"{table.test}/*") or f"{table.test}/0" in wanted:
            try:
                rows = {f"{table.test}/{entry.index}": entry for entry in table.entries()}
            except GoldenctlError as error:
                if len(catalog.tables) == 1:
                    raise
                work.broken.append(Made(table.test, "failed", error=str(error)))
                continue
            names = (name for name in rows if name not in catalog.cases)
            jobs += [RowJob(name, table, rows[name], seed, defaults, script_for(name)) for name in names]
    return jobs


def _note_broken(work: Workload, scripts: "list[Script]", wanted: Filter, chosen: "dict[str, Registration]") -> None:
    """Notes the scripts that do not import. One whose cases are not known fails any request that may mean them."""
    is_open = wanted.is_everything or work.unknown or {"*", "*.*"} & set(wanted.wanted)
    for script in (script for script in scripts if script.error):
        cause = f"{script.path} cannot be imported: {script.error}"
        if is_open and not script.names:
            work.broken.append(Made(script.path.name, "failed", error=cause, output=script.output))
        elif not any(each.script is script for each in chosen.values()):
            work.warnings.append(cause)


def _check_mistakes(work: Workload, catalog: Catalog, wanted: Filter, shard: Shard) -> None:
    in_shard = (name for name in catalog.mistakes if name in shard or not is_literal(name))
    if selected := [name for name in in_shard if wanted.may_select(name)]:
        raise MistakesError(message for name in selected for message in catalog.mistakes[name])
    if catalog.mistakes:
        first = next(iter(catalog.mistakes))
        work.warnings.append(f"the catalog has mistakes in cases that are not selected, such as {first}")


@contextmanager
def workload(request: Request, root: Root, crew: Crew) -> Iterator[Workload]:
    """Finds a request's jobs. They are good until the block ends, when the scripts' workers do."""
    shard = Shard.parse(request.shard)
    catalog = load_catalog(request.catalog, request.seed, regime=request.regime, or_shipped=not request.script_folders)
    folders = sorted({Path(folder).resolve() for folder in (*request.script_folders, *catalog.script_folders)})
    spared = frozenset(root.places_of(file for case in catalog.cases.values() for file in case.source_files))
    work = Workload(_sources(catalog, folders), spared=spared)
    with ExitStack() as stack:
        scripts, registered = [], {}
        if folders:  # Most runs have none, and need not load what runs them.
            from goldenctl.cases.generate.script_job import ScriptJob
            from goldenctl.cases.scripts.index import load_scripts, registrations
            from goldenctl.cases.scripts.pool import Pool

            pool = stack.enter_context(closing(Pool(folders, crew)))
            scripts = load_scripts(root, pool, crew)
            registered = registrations(scripts)
        seed = catalog.seed if request.seed is None else request.seed

        def script_for(name: str) -> Job | None:
            registration = registered.get(family_of(name))
            return ScriptJob(name, registration, seed, pool) if registration and registration.takes_index else None

        tabled = dict.fromkeys(table.test for table, _, _ in catalog.tables)
        names = [*catalog.cases, *catalog.mistakes, *registered, *tabled]
        wanted = Filter(request.patterns, request.exclude, names)
        _check_mistakes(work, catalog, wanted, shard)
        selected = (name for name in catalog.cases if name in wanted)
        source = "shipped" if catalog.is_shipped else str(catalog.path)
        work.jobs += [CatalogJob(catalog.cases[name], source, catalog.is_shipped) for name in selected]
        rows = _row_jobs(work, catalog, wanted, script_for) if tabled else []
        work.jobs += [job for job in rows if job.name in wanted]
        names += [job.name for job in rows]
        chosen, used = _script_cases(wanted, {name: each for name, each in registered.items() if name not in tabled})
        for name, registration in chosen.items():
            if name not in catalog.cases:
                work.jobs.append(ScriptJob(case_name(name), registration, seed, pool))
        work.unknown = [pattern for pattern in wanted.unmatched(names) if pattern not in used]
        _note_broken(work, scripts, wanted, chosen)
        if (work.unknown or not work.jobs) and not (request.allow_unknown or work.broken):
            raise no_match(work.unknown, names, " or ".join(work.sources))
        work.jobs = [job for job in work.jobs if job.name in shard]
        yield work

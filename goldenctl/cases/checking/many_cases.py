"""Checks the selected cases of GOLDEN against OUT."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldenctl.cases.catalog.filters import Filter, Shard, no_match
from goldenctl.cases.checking.inventory import TOP, Inventory, take_inventory
from goldenctl.cases.checking.one_case import check_case
from goldenctl.cases.checking.options import Options
from goldenctl.cases.checking.pairing import case_around, dump_names
from goldenctl.cases.checking.roles import is_golden_name, says_output, spellings, tensor_name
from goldenctl.cases.folder.config import read_config
from goldenctl.cases.folder.documents import read_document
from goldenctl.cases.folder.folder import CaseFolder
from goldenctl.cases.folder.root import Root, walk
from goldenctl.cases.recorded.location import is_recorded
from goldenctl.errors import GoldenctlError, MistakesError
from goldenctl.support.file_names import CONFIG, DATA_SUFFIXES, MARKER, RECORD, RECORDED
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors.tensor_files import names_in
from goldenctl.verdict.results import CaseResult, OutputResult, Report

_QUICK_BYTES = 1 << 20  # Cases with no more dumped than this take turns on one thread.


@dataclass(frozen=True)
class Selection:
    """Says which cases a check is about."""

    patterns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    shard: str | None = None
    only_present: bool = False
    allow_unknown: bool = False


@dataclass(frozen=True)
class Place:
    """Says where a case is. `golden` is one file, or its folder with these tensor files."""

    out: Path
    golden: Path
    files: Sequence[str] = ()


def _has_dumps(files: frozenset[str]) -> bool:
    return any(file.lower().endswith(DATA_SUFFIXES) for file in files)


def _orphans(out: Path, golden: Path, cases: dict[str, Place]) -> list[str]:
    """Finds the folders of dumps that have no golden."""
    orphans, covered = [], set()
    for found in walk(out, follow_links=True, skip=os.path.relpath(golden.resolve(), out.resolve())):
        if found.name in cases or os.path.dirname(found.name) in covered:
            covered.add(found.name)
        elif found.name and _has_dumps(found.files):
            orphans.append(found.name)
    return orphans


def _name_of(golden: Path) -> str:
    if golden.is_file():
        return golden.name
    name = (read_document(golden / CONFIG) or {}).get("name")
    return name if isinstance(name, str) and name else golden.resolve().name


def _size(folder: Path) -> int:
    """Gives the bytes in a folder of dumps, and in the classic layout's folder of outputs."""
    size = 0
    for each in (folder, folder / "output"):
        with suppress(OSError):
            size += sum(entry.stat().st_size for entry in os.scandir(each))
    return size


def _with_goldens(root: Path, cases: Inventory) -> Inventory:
    """Leaves out the folders that hold only inputs or other programs' files, for a tree where dumps lie beside goldens."""
    recorded = {name for name, files in cases.items() if any(is_recorded(root / name / file) for file in files)}

    def is_case(name: str, files: list[str]) -> bool:
        is_marked = any(os.path.lexists(root / name / each) for each in (MARKER, RECORD, RECORDED, CONFIG))
        if name in recorded or is_marked or not files or any(map(is_golden_name, files)):
            return True
        is_input = os.path.basename(name).lower().startswith("input")
        return any(map(says_output, files)) or not (recorded or is_input or "CMakeFiles" in name.split("/"))

    return {name: files for name, files in cases.items() if is_case(name, files)}


def _apart_from_baseline(golden: Path, out: Path, options: Options) -> dict[str, list[str]]:
    """Takes the inventory of GOLDEN, without the files of a baseline that lies inside it."""
    cases = take_inventory(golden, out, options.is_ignored)
    kept = {name: [x for x in files if not options.is_baseline(golden, f"{name}/{x}")] for name, files in cases.items()}
    return {name: files for name, files in kept.items() if not options.is_baseline(golden, name)}


def _places(out: Path, golden: Path, options: Options) -> tuple[dict[str, Place], list[str]]:
    """Finds the cases, and the folders of OUT that belong to none."""
    require(golden.exists(), f"the golden {golden} does not exist")
    require(golden.is_file() or golden.is_dir(), f"the golden {golden} is neither a file nor a folder")
    cases = {TOP: []} if golden.is_file() else _apart_from_baseline(golden, out, options)
    is_beside = out.is_dir() and golden.is_dir() and out.samefile(golden)
    if is_beside:
        cases = _with_goldens(golden, cases)
    if list(cases) == [TOP]:
        name = _name_of(golden)
        is_under_root = golden.is_dir() and (out / name).is_dir() and not _has_dumps(next(walk(out)).files)
        return {name: Place(out / name if is_under_root else out, golden, cases[TOP])}, []
    if out.is_file():
        raise GoldenctlError(f"{out} is one file, but {golden} is not one case's folder")
    places = {name: Place(out / name, golden / name, files) for name, files in cases.items()}
    return places, [] if is_beside else _orphans(out, golden, places)


def _names_in(place: Place, options: Options) -> Iterator[str]:
    """Yields the names that an option may use for a case: its files, its tensors and its dumps."""
    folder = place.golden
    yield from (name for file in place.files or [""] for name in names_in(folder / file))
    if folder.is_file():
        yield folder.name
        folder = case_around(folder) or folder.parent
    with suppress(GoldenctlError, OSError):  # Checking the case will say so.
        config, marker = read_config(folder), CaseFolder(folder).marker()
        yield from (*config.outputs, *config.stages) if config else ()
        yield from marker.files if marker else ()
    dumps = [place.out / name for file in place.files for name in dump_names(tensor_name(file), file)]
    dumps += [place.out, *(place.out / dump for dump in options.dumps.values())]
    yield from (name for dump in dumps if dump.is_file() for name in spellings(dump.name) if name in options.dtypes)


def _check_names(golden: Path, places: dict[str, Place], options: Options) -> None:
    """Refuses a name in an option that means nothing in any case. Unselected ones count, so shards share options."""
    files = {file for place in places.values() for file in place.files}
    if not any(options.misnamed(files)):
        return
    files.update(file for found in walk(golden, follow_links=True) for file in found.files if options.is_ignored(file))
    others = {name for place in places.values() for name in _names_in(place, options)}
    if errors := list(options.misnamed(files, others)):
        raise MistakesError(map(str, errors))


def check_paths(out: Path, golden: Path, selection: Selection, options: Options, crew: Crew) -> Report:
    shard = Shard.parse(selection.shard)
    places, orphans = _places(out, golden, options)
    orphans = [name for name in orphans if not options.is_baseline(out, name)]
    _check_names(golden, places, options)
    wanted = Filter(selection.patterns, selection.exclude, [*places, *orphans])
    if (unmatched := wanted.unmatched([*places, *orphans])) and not selection.allow_unknown:
        raise no_match(unmatched, places, str(golden))
    chosen = [name for name in (*places, *orphans) if name in wanted and name in shard]
    due = [name for name in chosen if name in places and (not selection.only_present or places[name].out.exists())]
    results = _check_all({name: places[name] for name in due}, Root(golden), options, crew)
    for name in set(orphans).intersection(chosen):
        message = f"{out / name} holds dumps, but {golden} has no golden for it; run gen"
        results[name] = CaseResult(name, [OutputResult("", message=message)])
    report = Report([results[name] for name in sorted(results)], left_out=len(chosen) - len(results))
    if not places and not results:
        report.error = f"nothing was compared: {golden} holds no case"
    elif not results:
        cause = f"no selected case has a folder in {out}" if chosen else f"no case in {golden} is selected"
        report.error = f"nothing was compared: {cause}"
    return report


def _check_all(places: dict[str, Place], root: Root, options: Options, crew: Crew) -> dict[str, CaseResult]:
    results = {}
    sizes = {name: _size(place.out) for name, place in places.items()}
    crew.progress.total = sum(sizes.values()) + len(places)

    def check(names: list[str]) -> None:
        for name in names:
            crew.checkpoint()
            place = places[name]
            own = options.for_case(name, place.out, is_only=place.golden == root.path)
            results[name] = check_case(name, place.out, place.golden, place.files, own, crew)
            if results[name].status == "error":  # Perhaps gen was rebuilding the case under our hands.
                root.wait_for_writer(name, crew.checkpoint)
                results[name] = check_case(name, place.out, place.golden, place.files, own, crew)
            crew.progress.finish(name, sizes[name] + 1)

    large = sorted((name for name in places if sizes[name] > _QUICK_BYTES), key=lambda name: -sizes[name])
    quick = [name for name in places if sizes[name] <= _QUICK_BYTES]
    crew.map(check, [*([name] for name in large), quick])
    return results

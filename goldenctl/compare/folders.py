"""What OUT and GOLDEN are, and which cases they hold."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldenctl.catalog.filters import Filter, Shard, no_match
from goldenctl.compare.cases import Options, check_case
from goldenctl.compare.results import CaseResult, OutputResult, Report
from goldenctl.errors import GoldenctlError, RefusedError, unknown
from goldenctl.names import CONFIG, MARKER, RECORD, family_of
from goldenctl.parallel import Crew
from goldenctl.store.documents import read_document
from goldenctl.store.folder import CaseFolder
from goldenctl.store.root import Found, Root, walk

_QUICK_BYTES = 1 << 20


@dataclass(frozen=True)
class Selection:
    patterns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    shard: str | None = None
    only_present: bool = False
    allow_unknown: bool = False


def _is_marked(root: Path, found: Found) -> bool:
    """A config.json may be about anything, but a damaged one must not hide a case."""
    if found.files & {MARKER, RECORD} or CONFIG not in found.files:
        return found.is_marked
    try:
        document = read_document(root / found.name / CONFIG)
    except RefusedError:
        return True
    return "golden_outputs" in document if document else found.has_data


def _ancestors(name: str) -> list[str]:
    return [str(parent) for parent in Path(name).parents[:-1]] if "/" in name else []


def _golden_cases(golden: Path, out: Path) -> list[str]:
    """Case names below `golden`; the empty name if it is one case's folder."""
    top, *below = walk(golden, follow_links=True)
    marked = {found.name for found in below if _is_marked(golden, found)}
    is_top_marked = _is_marked(golden, top)
    names = []
    for found in below:
        is_index = family_of(f"x/{found.name}") != f"x/{found.name}"
        is_part = not is_index and (is_top_marked or any(parent in names for parent in _ancestors(found.name)))
        # Beside real cases, a plain folder of data is somebody's own unless OUT has its like.
        is_bare_case = found.has_data and not is_part and (not marked or is_index or (out / found.name).is_dir())
        if found.name in marked or is_bare_case:
            names.append(found.name)
    if not names or (top.has_data and is_top_marked and not marked and not any(name.isdigit() for name in names)):
        return [""] if is_top_marked or top.has_data else []
    return _with_indices(golden, names, {found.name: found for found in below})


def _with_indices(golden: Path, names: list[str], found: dict[str, Found]) -> list[str]:
    """The folder of a parameterised test stands for its indices, even for those that have been lost."""
    parents, cases = {family_of(name) for name in names if family_of(name) != name}, []
    for name in names:
        marker = None
        if name in parents or not found[name].has_data:
            with suppress(RefusedError):  # Checking the case will say so.
                marker = CaseFolder(golden / name).marker()
        indices = [f"{name}/{index}" for index in marker.children] if marker else []
        is_unfinished = RECORD in found[name].files and not marker
        cases += indices + [name] * (found[name].has_data or is_unfinished or not (indices or name in parents))
    return list(dict.fromkeys(cases))


def _orphans(out: Path, golden: Path, cases: list[str]) -> list[str]:
    """Folders of dumps that have no golden."""
    known, inside = set(cases), os.path.relpath(golden.resolve(), out.resolve())
    return [
        found.name
        for found in walk(out, follow_links=True)
        if found.name and found.has_data and {found.name, *_ancestors(found.name)}.isdisjoint(known)
        if inside not in (found.name, *_ancestors(found.name))
    ]


def _name_of(golden: Path) -> str:
    if golden.is_file():
        return golden.name
    name = (read_document(golden / CONFIG) or {}).get("name")
    return name if isinstance(name, str) and name else golden.resolve().name


def _size(folder: Path) -> int:
    try:
        return sum(entry.stat().st_size for entry in os.scandir(folder))
    except OSError:
        return 0


def check_paths(out: Path, golden: Path, selection: Selection, options: Options, crew: Crew) -> Report:
    shard = Shard.parse(selection.shard) if selection.shard is not None else None
    if not golden.exists():
        raise GoldenctlError(f"the golden {golden} does not exist")
    if not (golden.is_file() or golden.is_dir()):
        raise GoldenctlError(f"the golden {golden} is neither a file nor a folder")
    names = [""] if golden.is_file() else _golden_cases(golden, out)
    orphans: list[str] = []
    if names == [""]:
        name = _name_of(golden)
        is_under_root = golden.is_dir() and (out / name).is_dir() and not next(walk(out)).has_data
        places = {name: (out / name if is_under_root else out, golden)}
    elif out.is_file():
        raise GoldenctlError(f"{out} is one file, but {golden} is not one case's folder")
    else:
        places, orphans = {name: (out / name, golden / name) for name in names}, _orphans(out, golden, names)
    wanted = Filter(selection.patterns, selection.exclude, [*places, *orphans])
    if (unmatched := wanted.unmatched([*places, *orphans])) and not selection.allow_unknown:
        raise no_match(unmatched, places, str(golden))
    chosen = [name for name in (*places, *orphans) if name in wanted and (shard is None or name in shard)]
    due = [name for name in chosen if name in places and (not selection.only_present or places[name][0].exists())]
    results = _check_all({name: places[name] for name in due}, Root(golden), options, crew)
    for name in filter(set(orphans).__contains__, chosen):
        message = f"{out / name} holds dumps, but {golden} has no golden for it; run gen"
        results[name] = CaseResult(name, [OutputResult("", message=message)])
    if any(case.status != "error" for case in results.values()):
        for tensor in set(options.dumps) - options.used:
            raise unknown("tensor in --map,", tensor, sorted(options.used))
    report = Report([results[name] for name in sorted(results)], left_out=len(chosen) - len(results))
    if not results:
        cause = f"no selected case has a folder in {out}" if chosen else f"no case in {golden} is selected"
        report.error = f"nothing was compared: {cause if places else f'{golden} holds no case'}"
    return report


def _check_all(places: dict[str, tuple[Path, Path]], root: Root, options: Options, crew: Crew) -> dict[str, CaseResult]:
    results = {}
    sizes = {name: _size(out) for name, (out, _) in places.items()}
    crew.progress.total = sum(sizes.values()) + len(places)

    def check(names: list[str]) -> None:
        for name in names:
            crew.checkpoint()
            results[name] = check_case(name, *places[name], options, crew)
            if results[name].status == "error":  # Perhaps gen was rebuilding the case under our hands.
                root.wait_for_writer(name, crew.checkpoint)
                results[name] = check_case(name, *places[name], options, crew)
            crew.progress.finish(name, sizes[name] + 1)

    large = sorted((name for name in places if sizes[name] > _QUICK_BYTES), key=lambda name: -sizes[name])
    crew.map(check, [*([name] for name in large), [name for name in places if sizes[name] <= _QUICK_BYTES]])
    return results

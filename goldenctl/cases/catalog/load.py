"""Finds and reads catalogs, with what they include."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli

from goldenctl.cases.catalog import sweeps
from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.errors import GoldenctlError, Mistakes, explain, unknown
from goldenctl.frontends.operators import builtin_operators
from goldenctl.frontends.operators.declare import Operator
from goldenctl.frontends.operators.plugins import load_plugin
from goldenctl.inputs.sources import regime_named
from goldenctl.support.file_names import case_name, family_of
from goldenctl.support.parameters import Table, checked, only_known, require, tables_in

if TYPE_CHECKING:
    from goldenctl.cases.tables.files import TableFile

MOST_CASES = 200_000
MOST_BYTES = 32 << 20
DEEPEST_INCLUDE = 32
LOCAL = Path("cases.toml")
_Entry = tuple[Path, str, Table, int]  # a case's file, name, keys and seed


def shipped_catalog() -> Path:
    package = Path(__file__).parents[2]
    return package / LOCAL if (package / LOCAL).exists() else package.parent / LOCAL  # a wheel, or a checkout


@dataclass
class Catalog:
    """Holds what a catalog and its includes define: cases, tables, script folders and operators."""

    path: Path | None = None
    is_shipped: bool = False
    seed: int = 0
    cases: dict[str, Case] = field(default_factory=dict)
    # By a case's name. A sweep that cannot be expanded stands under its name with * for each {key}.
    mistakes: dict[str, list[str]] = field(default_factory=dict)
    script_folders: list[Path] = field(default_factory=list)
    tables: list[tuple["TableFile", int, Table]] = field(default_factory=list)  # each with its seed and default keys
    operators: dict[str, Operator] = field(default_factory=lambda: dict(builtin_operators()))

    def operator(self, name: str) -> Operator:
        if op := self.operators.get(name) or self.operators.get(name.lower()):
            return op
        raise unknown("op", name, self.operators)

    @contextmanager
    def defining(self, file: Path, name: str) -> Iterator[None]:
        """Collects the mistakes that its block finds in one case. Only a run that selects the case reports them."""
        found = Mistakes()
        with found.noted(f"{file}: case {name}: "):
            yield
        if found.messages:
            self.mistakes.setdefault(sweeps.as_glob(name), []).extend(found.messages)

    def add_tables(self, path: Path, seed: int, defaults: Table) -> None:
        """Adds the tables at a path. Their rows are read later, if a run selects them."""
        from goldenctl.cases.tables.files import tables_at  # Most catalogs have none.

        known = {table.test: table.path for table, _, _ in self.tables}
        for table in tables_at(path):
            other = known.get(table.test)
            require(not other or other.samefile(table.path), f"{table.path} and {other} are tables of the same test")
            if not other:
                self.tables.append((table, seed, defaults))


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_BYTES + 1)
        require(len(text) <= MOST_BYTES, f"{path} is larger than the limit of {MOST_BYTES >> 20} MB")
        return tomli.loads(text)
    except UnicodeDecodeError:
        raise GoldenctlError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise GoldenctlError(f"{path} is not valid TOML: {error}") from None
    except OSError as error:
        raise GoldenctlError(f"cannot read the catalog {explain(error)}") from None


class _Reader:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.entries: list[_Entry] = []
        self._seen: set[Path] = set()
        self._count = 0

    def read(self, path: Path, seed: int, defaults: Table, includers: tuple[Path, ...] = ()) -> None:
        real = path.resolve()
        require(real not in includers, f"the includes form a cycle through {path}")
        require(len(includers) < DEEPEST_INCLUDE, f"includes are nested deeper than {DEEPEST_INCLUDE}")
        if real in self._seen:
            return
        self._seen.add(real)
        top = _parse(path)
        try:
            only_known("key", top, ("seed", "regime", "suite", "include", "plugins", "scripts", "tables"))
            seed = checked("seed", top.get("seed", seed), int)
            defaults = {"regime": regime_named(top["regime"])} if "regime" in top else defaults
            if not includers:
                self.catalog.seed = seed
            listed = {
                key: [path.parent / each for each in checked(key, top.get(key, []), tuple[str, ...])]
                for key in ("include", "plugins", "scripts", "tables")
            }
            self.catalog.script_folders += listed["scripts"]
            for table in listed["tables"]:
                self.catalog.add_tables(table, seed, defaults)
            for plugin in listed["plugins"]:
                self._add_plugin(plugin)
            for included in listed["include"]:
                self.read(included, seed, defaults, (*includers, real))
            for suite, keys in tables_in("suite", top.get("suite", {})).items():
                self._add_suite(path, suite, {**defaults, **keys}, seed)
        except GoldenctlError as error:
            raise GoldenctlError(f"{path}: {error}") from error.__cause__

    def _add_plugin(self, path: Path) -> None:
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        for op in load_plugin(path):
            for name in op.names:
                known = self.catalog.operators.get(name, op)
                if known.family or known is op:  # A plugin wins, so that a new built-in operator breaks no catalog.
                    self.catalog.operators[name] = op
                elif known.formula.__code__ != op.formula.__code__:
                    raise GoldenctlError(f"plugins: {path} defines the operator {name!r}, which already exists")

    def _add_suite(self, path: Path, suite: str, keys: dict[str, Any], seed: int) -> None:
        require("cases" in keys, f"suite {suite} has no cases; they belong under [suite.{suite}.cases]")
        for name, own in checked(f"suite.{suite}.cases", keys.pop("cases"), dict).items():
            with self.catalog.defining(path, f"{suite}.{name}"):
                table = sweeps.merged(keys, checked(f"suite.{suite}.cases.{name}", own, dict))
                count = self._count + sweeps.count(table)
                require(count <= MOST_CASES, f"sweep: {count:,} cases; the limit is {MOST_CASES:,}")
                self._count = count
                self.entries += [(path, *each, seed) for each in sweeps.expanded(f"{suite}.{name}", table)]


def _add_cases(catalog: Catalog, entries: list[_Entry], overrides: Table, seed: int | None) -> None:
    homes: dict[str, Path] = {}
    for file, name, table, own_seed in entries:
        with catalog.defining(file, name):
            require(name not in homes, f"the name is already used in {homes.get(name)}")
            homes[case_name(name)] = file
            case_seed = own_seed if seed is None else seed
            catalog.cases[name] = resolve(name, {**table, **overrides}, catalog.operator, file.parent, case_seed)
    nested = [name for name in homes if "/" in name and family_of(name) == name]
    for name in nested:
        for outer in map(str, Path(name).parents):
            with catalog.defining(homes[name], name):
                require(outer not in homes, f"its folder would lie inside that of the case {outer}")


def load_catalog(
    given: str | PathLike[str] | None, seed: int | None = None, *, regime: str | None = None, or_shipped: bool = True
) -> Catalog:
    """Reads the given catalog, else ./cases.toml, else the shipped one. `seed` and `regime` override its own."""
    overrides = {} if regime is None else {"regime": regime_named(regime)}
    is_shipped = given is None and not LOCAL.exists()
    if is_shipped and not or_shipped:
        return Catalog()
    path = shipped_catalog() if is_shipped else Path(LOCAL if given is None else given)
    catalog = Catalog(path, is_shipped)
    reader = _Reader(catalog)
    if path.is_dir() or path.suffix.lower() in (".json", ".csv"):
        catalog.add_tables(path, 0, {})
    else:
        reader.read(path, 0, {})
    catalog.tables = [
        (table, own if seed is None else seed, {**keys, **overrides}) for table, own, keys in catalog.tables
    ]
    _add_cases(catalog, reader.entries, overrides, seed)
    return catalog

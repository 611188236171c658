"""Holds what the user says of files that do not describe themselves."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from goldenctl.cases.checking.roles import is_named, spellings, tensor_name
from goldenctl.errors import GoldenctlError, unknown
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType
from goldenctl.verdict.standards.selection import Choice


@dataclass(frozen=True)
class Options:
    """Holds the options of a check: its standard, and the roles, dtypes and shape of files."""

    choice: Choice | None = None
    dumps: Mapping[str, Path] = field(default_factory=dict)  # --map
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # by file or tensor name; "" is for all
    shape: Shape | None = None
    outputs: Sequence[str] = ()
    ignore: Sequence[str] = ()
    explains: bool = True
    figures: bool = False  # whether to measure the figures of acceptance under any standard
    baseline: Path | None = None  # a third party's dumps, which are laid out as those in OUT are

    def for_case(self, name: str, out: Path, is_only: bool) -> "Options":
        """Points `baseline` at one case's dumps. The only case may lie in it directly, and `out` may be one file."""
        if self.baseline is None:
            return self
        own = self.baseline / (out.name if out.is_file() else name)
        return replace(self, baseline=own) if own.exists() or not is_only else self

    def is_baseline(self, root: Path, path: str) -> bool:
        """Says whether a path below OUT or GOLDEN belongs to a baseline that lies inside that `root`."""
        if self.baseline is None or root.resolve().is_relative_to(baseline := self.baseline.resolve()):
            return False
        return (root.resolve() / path).is_relative_to(baseline)

    def dtype_for(self, *names: str) -> DType | None:
        forms = [form for name in names for form in spellings(name)]
        return next((self.dtypes[form] for form in (*forms, "") if form in self.dtypes), None)

    def dump_for(self, tensor: str, file: str) -> Path | None:
        return next((self.dumps[name] for name in (tensor, *spellings(file)) if name in self.dumps), None)

    def is_ignored(self, file: str) -> bool:
        return bool(self.ignore) and is_named(file, self.ignore)

    def misnamed(self, files: Collection[str], others: Collection[str] = ()) -> Iterator[GoldenctlError]:
        """Yields an error for each name in an option that means none of `files`, nor of the `others`."""
        every = (*files, *others)
        known = {name for file in every for name in spellings(file)} if self.dumps or any(self.dtypes) else set()
        for option, names in (("--map", self.dumps), ("--dtype", self.dtypes)):
            for name in sorted(set(names) - known - {""}):
                yield unknown(f"tensor in {option},", name, sorted(set(map(tensor_name, files))))
        for option, patterns in (("--outputs", self.outputs), ("--ignore", self.ignore)):
            for pattern in patterns:
                if not any(is_named(file, [pattern]) for file in every):
                    yield unknown(f"file in {option},", pattern, sorted(set(map(tensor_name, files))))

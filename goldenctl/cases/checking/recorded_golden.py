"""Judging a dump by the hidden case that `record` has left beside a script's golden."""

from dataclasses import dataclass, fields
from pathlib import Path

from goldenctl.cases.checking.golden_case import BadGoldenError, GoldenCase
from goldenctl.cases.recorded.location import Provenance, is_recorded, recording_of
from goldenctl.tensors.buffers import file_checksum
from goldenctl.tensors.dtypes import DType


@dataclass(frozen=True)
class RecordedCase:
    path: Path  # of the script's golden
    case: GoldenCase
    provenance: Provenance

    @classmethod
    def open(cls, path: Path) -> "RecordedCase | None":
        """Gives the recording of a golden, or None if it has none."""
        if not is_recorded(path):
            return None
        try:
            case = GoldenCase.open(recording_of(path))
        except BadGoldenError:
            case = None
        if not (case and case.config and case.marker):
            raise BadGoldenError(f"the recording of {path} is incomplete or altered: {_advice(path)}")
        return cls(path, case, Provenance(*(case.config.parameters[each.name] for each in fields(Provenance))))

    def describes(self, dtype: DType | None) -> bool:
        """Says whether the recording holds for a file that the user reads in this dtype. Raw bits may mean another."""
        assert self.case.config
        (spec,) = self.case.config.outputs.values()
        return dtype in (None, spec.dtype) or spec.dtype.is_float

    def verify(self) -> None:
        if file_checksum(self.path) != self.provenance.checksum:
            raise BadGoldenError(f"{self.path} has changed since it was recorded: {_advice(self.path)}")

    def scripts_own(self) -> list[Path]:
        """Gives the files that the script wrote, and that no kernel has written since. None of them is a dump."""
        assert self.case.marker
        paths = (self.path.with_name(name) for name in self.provenance.written_beside)
        return [path for path in paths if path.is_file() and path.stat().st_mtime_ns <= self.case.marker.written_ns]


def _advice(path: Path) -> str:
    return f"run the script with `goldenctl record` again, or remove {recording_of(path)}"

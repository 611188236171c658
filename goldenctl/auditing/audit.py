"""The result of an audit, with the ways to show it and to save it."""

import shutil
from os import PathLike
from pathlib import Path

from goldenctl.auditing import page, text
from goldenctl.auditing.results import Results
from goldenctl.report.text import Screen
from goldenctl.support.file_names import DATA_SUFFIXES, numbered
from goldenctl.support.parameters import require


class Audit(Results):
    """Holds what an audit found. It is true only if it passed, and as text it is the report."""

    def __str__(self) -> str:
        return text.render(self, Screen(width=100))

    def __repr__(self) -> str:
        return text.summary(self)

    def html(self, path: str | PathLike[str]) -> None:
        """Writes the report as one page, which also shows how much of its allowance each layer used."""
        file = Path(path)
        require(file.suffix.lower() not in DATA_SUFFIXES, f"the page would overwrite {file}, which may be a tensor")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page.render(self), encoding="utf-8")

    def save(self, folder: str | PathLike[str]) -> list[Path]:
        """Writes a new folder in `folder` for each failure that was explained, and gives those in order."""
        saved = []
        for kept in self.kept.values():
            saved.append(next(each for each in numbered(Path(folder, kept.name)) if not each.exists()))
            shutil.copytree(kept, saved[-1])
        return saved

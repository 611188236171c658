"""Hands each call to `reference` and `judge`, and enters the verdict in the audit."""

import inspect
import re
import shutil
import sys
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch

from goldenctl.auditing.audit import Audit
from goldenctl.auditing.progress import ProgressLine
from goldenctl.auditing.results import Failure, Site
from goldenctl.auditing.selection import Selection
from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.real_run import Invocation
from goldenctl.frontends.torch.eager import GLOBAL_STATE, unrecorded
from goldenctl.model.declared import Declared
from goldenctl.report.text import size_text
from goldenctl.verdict.results import CaseResult

DRAWS = "it draws random numbers"
_MOST_EXPLAINED = 8  # of the failures that run the same code. Each takes a search, and a copy of its tensors.
_MOST_KEPT = 1 << 32  # bytes. After that no further failure's tensors are kept.


class Verdicts(Protocol):
    """Stands for `goldenctl.reference` and `goldenctl.judge`."""

    def reference(self, call: Invocation, declared: Declared, runs_for_real: bool) -> Any: ...

    def judge(self, results: Mapping[str, Any], reference: Any, explain: bool) -> CaseResult: ...


@dataclass
class Trial:
    """Holds one call with its verdict."""

    reference: Any
    results: Mapping[str, Any]  # by the names of the reference's outputs
    case: CaseResult
    arguments: Callable[[], Mapping[str, Any]]  # gives them as they were before the call
    replay: dict[str, Any] = field(default_factory=dict)  # what it takes to call an operator again

    @property
    def has_failed(self) -> bool:
        return any(each.status == "fail" for each in self.case.outputs)


class _Formula:
    """Stands for a function, so that `reference` does not search all that it can reach for state to restore."""

    __signature__ = inspect.Signature()  # No call fits it, so the arguments are known by their keywords.

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, /, **named: Any) -> Any:
        return self._function(**named)


def invocation(function: Callable[..., Any], named: Mapping[str, Any], held: object = None) -> Invocation:
    """Makes a call by keywords, which name its inputs and changed arguments.

    A run gets the very tensors that are in `held`, and not copies. They are restored after it.
    """
    formula = _Formula(function)
    return Invocation(formula if held is None else _holding(formula, held), (), named)


def _holding(formula: _Formula, held: object) -> Callable[..., Any]:
    def holder(**named: Any) -> Any:
        _ = held
        return formula(**named)

    holder.__signature__ = formula.__signature__  # type: ignore[attr-defined]
    return holder


class Auditor(ExitStack):
    """Does what the audits of operators and of modules share."""

    def __init__(self, found: Audit, verdicts: Verdicts, selection: Selection, shows_progress: bool) -> None:
        super().__init__()
        self.found, self.verdicts, self.selection = found, verdicts, selection
        self._explained: dict[object, dict[Site, Failure]] = defaultdict(dict)  # by the kind of site
        self._kept_bytes = 0
        self._progress = ProgressLine() if shows_progress else None
        if self._progress:
            self.callback(self._progress.close)
        if "torch._dynamo" in sys.modules:  # It would compile the audit too.
            self.enter_context(torch.compiler.set_stance("force_eager"))
        self.callback(
            lambda: found.notes.extend(f"the pattern {each!r} matched no call" for each in selection.unmatched)
        )

    @contextmanager
    def aside(self, site: Site, is_needed: bool = False) -> Iterator[None]:
        """Works on a call where the model cannot notice. Whatever goes wrong, the model goes on and the call is listed.

        If a verdict `is_needed`, the audit cannot pass without it.
        """
        with GLOBAL_STATE, unrecorded(), torch.inference_mode(False), torch.no_grad():
            try:
                yield
            except Exception as error:
                self.found.skip(site, explain(error), is_error=True)
                if is_needed:
                    self.found.gaps.add(site)

    def skip(self, site: Site, reason: str) -> None:
        with GLOBAL_STATE:
            self.found.skip(site, reason)

    def enter(self, site: Site, trial: Trial) -> None:
        """Enters a call's verdict, and explains it if it is among the first of its kind to fail."""
        unjudged = [each for each in trial.case.outputs if each.status == "error"]
        if unjudged and not trial.has_failed:
            self.found.skip(site, f"{unjudged[0].name} {unjudged[0].message.partition('. ')[0]}", is_error=True)
            if not site.operator:  # Its caller takes its results as given.
                self.found.gaps.add(site)
        else:
            self.found.count(site, trial.case, trial.has_failed)
        if trial.has_failed:
            self._fail(site, trial)
        if self._progress:
            self._progress.show(self.found, site)

    def _fail(self, site: Site, trial: Trial) -> None:
        explained = self._explained[site.kind]
        if site in explained or len(explained) >= _MOST_EXPLAINED:
            self.found.add_failure(site, trial.case, explained.get(site) or next(iter(explained.values())))
            return
        case = trial.case
        try:
            case = self.verdicts.judge(trial.results, trial.reference, explain=True)
        finally:
            explained[site] = self.found.add_failure(site, case, None)
        try:
            self._keep(explained[site], trial)
        except Exception as error:  # The failure stands, even on a full disk.
            self.found.notes.append(f"the tensors of {site.title} cannot be saved: {explain(error)}")

    @cached_property
    def _spool(self) -> Path:
        folder = tempfile.mkdtemp(prefix="goldenctl-audit-")
        weakref.finalize(self.found, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _keep(self, failure: Failure, trial: Trial) -> None:
        """Writes a failure's tensors to a temporary folder, since neither they nor the weights may last until `save`."""
        from goldenctl.auditing.saving import save_call  # A passing audit loads no folders.

        if self._kept_bytes > _MOST_KEPT:
            raise GoldenctlError(f"those of earlier failures take {size_text(self._kept_bytes)} already")
        words = "-".join(
            filter(None, [f"{failure.number:05}", failure.module or failure.module_class, failure.operator])
        )
        folder = self._spool / re.sub(r"[^\w.-]", "_", words, flags=re.ASCII)[:200]
        save_call(folder, trial.reference, trial.results, trial.arguments(), trial.replay)
        self._kept_bytes += sum(each.stat().st_size for each in folder.rglob("*"))
        self.found.kept[failure.number] = folder

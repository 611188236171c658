"""Steers one hunt, from its trials to the smallest case that fails."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from goldenctl.cases.catalog.case import Case
from goldenctl.errors import GoldenctlError, explain
from goldenctl.hunting import variants
from goldenctl.hunting.outcome import UNSUITED, Hunt, Outcome
from goldenctl.hunting.reproducing import as_toml
from goldenctl.hunting.shrinking import Shrinker
from goldenctl.support.parallel import Crew

# It makes a case, runs the kernel for at most so many seconds, and judges the results, with findings or without.
Runner = Callable[[Case, float, bool], Outcome]
DEFAULT_TRIALS = 50
# Unless the user sets a limit, the first run gets a minute, and later ones a multiple of the slowest so far.
FIRST_LIMIT, _LEAST_LIMIT, _TIMES_THE_SLOWEST = 60.0, 10.0, 20
_MOST_SKIPPED = 12  # for each trial that is asked for
_MOST_SHRINKING_RUNS, _MOST_SHRINKING_SECONDS = 200, 60.0
_RACE = "two runs on the same inputs gave different results"
VARYING_NOTE = f"{_RACE}, though both pass: the kernel has a race, or adds in no fixed order"


class _OutOfPatience(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    """Holds the options of a hunt."""

    trials: int = DEFAULT_TRIALS
    seed: int | None = None  # the case's own by default
    shapes: bool = False
    timeout: float | None = None


class Hunter:
    """Runs trials of one case until one fails, and then repeats and shrinks that one."""

    def __init__(self, case: Case, runner: Runner, settings: Settings, crew: Crew) -> None:
        self._case, self._runner, self._settings, self._crew = case, runner, settings, crew
        self._slowest: float | None = None
        self.result = Hunt(case.name)

    def _run(self, case: Case, explain: bool = False) -> Outcome:
        limit = FIRST_LIMIT if self._slowest is None else max(_TIMES_THE_SLOWEST * self._slowest, _LEAST_LIMIT)
        outcome = self._runner(case, self._settings.timeout or limit, explain)
        if outcome.kind not in ("skipped", "hang"):
            self._slowest = max(self._slowest or 0, outcome.seconds)
        return outcome

    def _trial(self, case: Case) -> Outcome:
        """Runs one trial. A variant that the operator refuses is skipped, but refusing the case itself is an error."""
        try:
            return self._run(case)
        except GoldenctlError as error:
            if self.result.trials:
                return Outcome("skipped", explain(error))
            raise

    def _first_failure(self, on_trial: Callable[[], None]) -> tuple[Case, Outcome] | None:
        result, settings, reason = self.result, self._settings, ""
        seed = self._case.seed if settings.seed is None else settings.seed
        for case in variants.trials(self._case, seed, settings.shapes, self._crew):
            if result.trials >= settings.trials or result.skipped > _MOST_SKIPPED * (result.trials + 2):
                break
            outcome = self._trial(case)
            if outcome.kind == "skipped":
                result.skipped += 1
                if outcome.message != UNSUITED:
                    reason = outcome.message
                continue
            result.trials += 1
            on_trial()
            if result.trials == 1 and not outcome.has_failed:
                first, outcome = outcome, self._run(case)
                if outcome.kind == "pass" and outcome.digest != first.digest:
                    result.notes.append(VARYING_NOTE)
                if outcome.has_failed:
                    return case, _as_race(outcome)
            if outcome.has_failed:
                return case, outcome
        if not result.trials:
            result.status, result.message = "error", f"no trial could be judged: {reason}"
        return None

    def _record(self, case: Case, outcome: Outcome) -> None:
        result = self.result
        result.status = "missing" if outcome.kind == "missing" else "fail"
        result.message = outcome.message
        result.failure, result.toml = outcome, as_toml(case)
        keys = sorted({slot.key for slot in variants.sizes_of(case) if not slot.tensor})
        result.changes = {key: case.table[key] for key in keys if case.parameters[key] != self._case.parameters[key]}

    def _shrink(self, case: Case, failure: Outcome) -> None:
        deadline, runs = time.monotonic() + _MOST_SHRINKING_SECONDS, iter(range(_MOST_SHRINKING_RUNS))

        def fails(candidate: Case) -> bool:
            if next(runs, None) is None or time.monotonic() > deadline:
                raise _OutOfPatience
            return self._trial(candidate).failure_mode == failure.failure_mode

        shrinker, telling = Shrinker(case, fails, self._crew), None
        with suppress(_OutOfPatience):
            shrinker.single_regime()
            if self._settings.shapes:
                shrinker.sizes()
            shrinker.values()
            telling = shrinker.case
            shrinker.backgrounds()
        self.result.regime = shrinker.regime
        if shrinker.case is case:
            return
        # Among ones, many edits give the same dump. So the findings are those of random values.
        telling = telling or shrinker.case
        explained = self._run(telling, explain=True) if telling is not case else failure
        smallest = self._run(shrinker.case) if shrinker.case is not telling else explained
        if smallest.failure_mode == explained.failure_mode == failure.failure_mode:
            self._record(shrinker.case, _with_findings(smallest, explained, failure))

    def _follow_up(self, case: Case, failure: Outcome) -> None:
        """Repeats a failure and shrinks it, except a hang, which would be slow, or a race, which would mislead."""
        self.result.regime = case.regime
        self._record(case, failure)
        if failure.kind in ("hang", "race"):
            return
        again = self._run(case, explain=True)
        if again.failure_mode != failure.failure_mode or again.digest != failure.digest:
            self._record(case, _as_race(again if again.has_failed else failure))
            return
        self._record(case, again)
        self._shrink(case, again)

    def hunt(self, on_trial: Callable[[], None] = lambda: None) -> Hunt:
        """Runs the hunt. After Ctrl-C, the result has what was found until then."""
        try:
            if found := self._first_failure(on_trial):
                self._follow_up(*found)
        except KeyboardInterrupt:
            self.result.is_interrupted = True
            if self.result.passed:
                self.result.status, self.result.message = "error", "the hunt was interrupted"
        return self.result


def _as_race(failure: Outcome) -> Outcome:
    message = f"{_RACE}, so the kernel has a race or reads memory that was not set: {failure.message}"
    return replace(failure, kind="race", message=message)


def _with_findings(smallest: Outcome, explained: Outcome, first: Outcome) -> Outcome:
    """Gives the smallest failure the findings of `explained` if they name a step, else those of the larger `first`."""
    for output, of_same_size, earlier in zip(smallest.outputs, explained.outputs, first.outputs, strict=False):
        is_named = any(each.kind in ("step", "terms") for each in of_same_size.findings)
        if output.status == "fail":
            output.findings = of_same_size.findings if is_named or not earlier.findings else earlier.findings
    return smallest

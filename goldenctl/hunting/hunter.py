"""Steers one hunt, from its trials to the smallest case that fails."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Generic

from goldenctl.errors import GoldenctlError, explain
from goldenctl.hunting.layouts import REUSED, in_words
from goldenctl.hunting.outcome import UNSUITED, Hunt, Outcome
from goldenctl.hunting.plan import Settings, trials
from goldenctl.hunting.shrinking import Shrinker
from goldenctl.hunting.variants import V
from goldenctl.verdict.results import Finding

# Unless the user sets a limit, the first run gets a minute, and later ones a multiple of the slowest so far.
FIRST_LIMIT, _LEAST_LIMIT, _TIMES_THE_SLOWEST = 60.0, 10.0, 20
_MOST_SKIPPED = 12  # for each trial that is asked for
_MOST_SHRINKING_RUNS, _MOST_SHRINKING_SECONDS = 200, 60.0
# A race that hits every other run then passes for a steady fault in one hunt of 256.
_REPEATS, _MOST_REPEATING_SECONDS = 8, 20.0
_RACE = "two runs on the same inputs gave different results"
VARYING_NOTE = f"{_RACE}, though both pass: the kernel has a race, or adds in no fixed order"
_UNSTEADY = f"{_RACE} in the same wrong elements, as with memory that was not set, or with a race"
_STALE = "the kernel gave the result of an earlier call on other inputs, so it keeps something between calls"
_LEAST_TELLING = 64  # wrong elements of a result that is not equal to an earlier one by chance
_READS_POISON = (
    "the result changes with memory that holds no input: "
    "the kernel reads outside its inputs, or counts on what an output held before"
)


class _OutOfPatience(Exception):
    pass


class Hunter(Generic[V]):
    """Runs trials until one fails, and then repeats and shrinks that one.

    `runner` makes a trial's inputs, runs the kernel for at most so many seconds, and judges the results, with findings
    or without.
    """

    def __init__(self, first: V, runner: Callable[[V, float, bool], Outcome], settings: Settings) -> None:
        self._first, self._runner, self._settings = first, runner, settings
        self._slowest: float | None = None
        self._declined: dict[str, None] = {}
        self._smallest: tuple[V, Outcome] | None = None
        self._right_digests: set[int] = set()
        self.result = Hunt(first.name)

    def _run(self, variant: V, explain: bool = False) -> Outcome:
        limit = FIRST_LIMIT if self._slowest is None else max(_TIMES_THE_SLOWEST * self._slowest, _LEAST_LIMIT)
        outcome = self._runner(variant, self._settings.timeout or limit, explain)
        if outcome.kind == "hang" and variant.is_large:  # A slow kernel is not a wrong one.
            return replace(outcome, kind="declined")
        if outcome.kind not in ("skipped", "declined", "hang"):
            self._slowest = max(self._slowest or 0, outcome.seconds)
        return outcome

    def _trial(self, variant: V) -> Outcome:
        """Runs one trial. A variant that the formula refuses is skipped, but refusing the case itself is an error."""
        try:
            return self._run(variant)
        except GoldenctlError as error:
            if self.result.trials or self.result.skipped:
                return Outcome("skipped", explain(error))
            raise

    def _note_untried(self, variant: V, outcome: Outcome) -> None:
        if variant.is_large:
            self.result.notes.append(f"the large size was not judged: {outcome.message}")
        elif outcome.kind == "declined":
            kinds = [f"{layout.partition(' ')[0]} tensors" for layout in variant.placement.values()]
            self._declined |= dict.fromkeys(kinds or ["some sizes that the examples do not suggest"])

    def _first_failure(self, on_trial: Callable[[], None]) -> tuple[V, Outcome] | None:
        result, reason = self.result, ""
        for variant in trials(self._first, self._settings):
            calls = 2 if result.trials and REUSED in variant.placement.values() else 1  # Each counts as a trial.
            if result.trials + calls > self._settings.trials:
                continue
            outcome = self._trial(variant)
            if outcome.kind in ("skipped", "declined"):
                result.skipped += 1
                self._note_untried(variant, outcome)
                reason = reason if outcome.message == UNSUITED else outcome.message
                if result.skipped > _MOST_SKIPPED * (result.trials + 3):
                    break
                continue
            result.trials += calls
            on_trial()
            if result.trials == 1 and not outcome.has_failed:
                first, outcome = outcome, self._run(variant)
                if outcome.kind == "pass" and outcome.digest != first.digest:
                    result.notes.append(VARYING_NOTE)
                if outcome.has_failed:
                    return variant, _as_race(outcome)
            if outcome.has_failed:
                return variant, outcome
            self._right_digests.add(outcome.digest)
            if result.trials >= self._settings.trials:
                break
        if not result.trials:
            result.status, result.message = "error", f"no trial could be judged: {reason}"
        return None

    def _shrink(self, variant: V, failure: Outcome) -> None:
        deadline, runs = time.monotonic() + _MOST_SHRINKING_SECONDS, iter(range(_MOST_SHRINKING_RUNS))

        def fails(candidate: V) -> bool:
            if next(runs, None) is None or time.monotonic() > deadline:
                raise _OutOfPatience
            return self._trial(candidate).failure_mode == failure.failure_mode

        shrinker, telling = Shrinker(variant, fails), None
        with suppress(_OutOfPatience):
            shrinker.placement()
            shrinker.single_regime()
            shrinker.sizes()
            shrinker.values()
            telling = shrinker.variant
            shrinker.backgrounds()
        if shrinker.variant is variant:
            return
        # Among ones, many edits give the same dump. So the findings are those of random values.
        telling = telling or shrinker.variant
        explained = self._run(telling, explain=True) if telling is not variant else failure
        smallest = self._run(shrinker.variant) if shrinker.variant is not telling else explained
        if smallest.failure_mode == explained.failure_mode == failure.failure_mode:
            self.result.regime = shrinker.regime
            self._smallest = shrinker.variant, _with_findings(smallest, explained, failure)

    def _cause(self, variant: V, failure: Outcome) -> str | None:
        """Finds out whether a failure is one of memory, by moving the inputs or changing what lies around them."""
        if failure.kind == "memory":
            return failure.message
        if failure.kind != "wrong" or not self._settings.has_memory:
            return None
        if variant.placement and self._trial(replace(variant, placement={})).kind == "pass":
            layouts = " and ".join(in_words(*each) for each in variant.placement.items())
            return f"the kernel is right on fresh, dense tensors, and wrong when {layouts}"
        if _UNSTEADY in self.result.notes:
            return None
        other = self._trial(replace(variant, has_other_poison=True))
        return _READS_POISON if other.kind in ("pass", "wrong") and other.digest != failure.digest else None

    def _is_stale(self, variant: V, failure: Outcome) -> bool:
        is_telling = sum(each.mismatches for each in failure.outputs) >= _LEAST_TELLING
        return is_telling and not variant.placement and failure.digest in self._right_digests

    def _follow_up(self, variant: V, failure: Outcome) -> None:
        """Repeats a failure and shrinks it, except a hang, which would be slow, or a race, which would mislead."""
        self.result.regime, self._smallest = variant.regime, (variant, failure)
        if failure.kind in ("hang", "race"):
            return
        deadline, digests = time.monotonic() + _MOST_REPEATING_SECONDS, {failure.digest}
        for turn in range(_REPEATS):
            again = self._run(variant, explain=not turn)
            digests.add(again.digest)
            if again.failure_mode != failure.failure_mode or again.wrong_places != failure.wrong_places:
                self._smallest = variant, _as_race(failure)
                return
            if not turn:
                self._smallest = variant, again
            if time.monotonic() > deadline:
                break
        if len(digests) > 1:
            self.result.notes.append(_UNSTEADY)
        if self._is_stale(variant, failure):  # No single trial shows that, so there is none to shrink.
            self.result.cause = Finding("memory", _STALE)
            return
        self._shrink(*self._smallest)
        if cause := self._cause(*self._smallest):
            self.result.cause = Finding("memory", cause)

    def _record(self, variant: V, failure: Outcome) -> None:
        result = self.result
        result.status = "missing" if failure.kind == "missing" else "fail"
        result.message, result.failure, result.changes = failure.message, failure, variant.changes(self._first)
        if result.cause or failure.kind == "race":  # What the values alone suggest would then mislead.
            for output in failure.outputs:
                output.findings = [each for each in output.findings if each.kind == "memory"]
        text = variant.reproduction(is_plain=failure.kind in ("wrong", "crash") and not result.cause)
        result.toml, result.code = text.get("toml", ""), text.get("code", "")

    def hunt(self, on_trial: Callable[[], None] = lambda: None) -> Hunt:
        """Runs the hunt. After Ctrl-C, the result has what was found until then."""
        result = self.result
        try:
            if found := self._first_failure(on_trial):
                self._follow_up(*found)
        except KeyboardInterrupt:
            result.is_interrupted, result.status, result.message = True, "error", "the hunt was interrupted"
        if self._smallest:
            self._record(*self._smallest)
        if self._declined:
            result.notes.append(f"by raising an error, the kernel declined {', '.join(self._declined)}")
        return result


def _as_race(failure: Outcome) -> Outcome:
    causes = "has a race, reads memory that was not set, or keeps something from an earlier call"
    return replace(failure, kind="race", message=f"{_RACE}, so the kernel {causes}: {failure.message}")


def _with_findings(smallest: Outcome, explained: Outcome, first: Outcome) -> Outcome:
    """Gives the smallest failure the findings of `explained` if they name a step, else those of the larger `first`.

    Of a failure with another shape, only a step is taken over, since its places and counts mean nothing here.
    """
    for output, of_same_size, earlier in zip(smallest.outputs, explained.outputs, first.outputs, strict=False):
        is_named = any(each.kind in ("step", "terms") for each in of_same_size.findings)
        still_true = [each for each in earlier.findings if each.kind == "step" or earlier.shape == output.shape]
        if output.status == "fail":
            output.findings = of_same_size.findings if is_named or not still_true else still_true
    return smallest

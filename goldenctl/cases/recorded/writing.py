"""Deriving the verdict for each golden that a script wrote, and storing it beside that file."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from goldenctl.cases.checking.roles import is_golden_name, may_be_tensor, tensor_name
from goldenctl.cases.folder.config import config_document
from goldenctl.cases.folder.folder import CaseFolder, Marker
from goldenctl.cases.folder.writing import CaseWriter
from goldenctl.cases.recorded.location import Provenance, recording_of
from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.scripts.formulas import Golden, goldens_of, unrelated_folders
from goldenctl.frontends.scripts.heap import Gap
from goldenctl.frontends.scripts.recorder import OUT_OF_TIME, Budget
from goldenctl.frontends.scripts.running import ScriptRecording
from goldenctl.graph.node import Graph, ancestors
from goldenctl.graph.serialization import to_json
from goldenctl.model.declared import Declared
from goldenctl.model.formula import Formula
from goldenctl.model.rewrites.real_casts import with_real_casts
from goldenctl.support.file_names import CONFIG, FORMULA, RECORDED
from goldenctl.support.parallel import Crew, Stopped, crew_of
from goldenctl.tensors.boxes import runs
from goldenctl.tensors.buffers import file_checksum
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.derive import derive
from goldenctl.verdict.derived_targets import Targets
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.standards.derived_facts import Verdict
from goldenctl.verdict.vacuous import why_unjudgeable

_EXACT = "exact.raw"  # No file here ends in .bin, so that a search for the script's files finds none.


@dataclass(frozen=True)
class RecordedGolden:
    """One golden of a script. `no_formula` is empty for a derived verdict, and else gives the line and the reason."""

    path: Path
    no_formula: str = ""


class _NoFormulaError(GoldenctlError):
    pass


@contextmanager
def _crew_within(budget: Budget, jobs: int | None) -> Iterator[Crew]:
    """Gives a crew whose work ends when the budget does."""
    if (seconds := budget.total() - budget.spent) < 0:
        raise _NoFormulaError(OUT_OF_TIME)
    with crew_of(jobs) as crew, budget.spending():
        timer = threading.Timer(seconds, crew.stop)
        timer.start()
        try:
            yield crew
        except Stopped:
            raise _NoFormulaError(OUT_OF_TIME) from None
        finally:
            timer.cancel()


def _copy(view: View, spec: TensorSpec, create: Callable[[TensorSpec], View]) -> None:
    file = create(spec)
    for box in runs(spec.shape):
        file.write(box, view.read(box))


def _write_derived(
    golden: Golden, spec: TensorSpec, writer: CaseWriter, crew: Crew
) -> tuple[Verdict, dict[str, TensorSpec]]:
    """Writes the exact golden, its allowances, the formula and the inputs. The script's own golden must pass."""
    (result,) = with_real_casts([golden.result])
    formula = Formula({spec.name: result}, Declared(), 0, {spec.name: spec.dtype})
    found, _ = derive(formula, {spec.name: spec}, writer.create_tensor, crew)
    target = Targets(formula, found, writer.create_tensor).by_name()[spec.name]
    if cause := why_unjudgeable(target):
        raise _NoFormulaError(cause)
    with ExitStack() as stack:
        own = Contents(golden.values.dense().buffer, spec.dtype, spec.shape)
        judged = judge_output(own, target, None, crew, stack).result
    if judged.status != "pass":
        raise _NoFormulaError(f"the script's own result does not pass its formula: {judged.message}")
    other, inputs = target.other(crew), dict[str, TensorSpec]()
    if text := to_json(formula.nodes_by_name(), is_needed=True):
        writer.write_text(FORMULA, text)
        for node in (node for node in ancestors([result]) if node.op == "input"):
            inputs[node["name"]] = TensorSpec(node["name"], node.shape, node.dtype, f"{node['name']}.raw")
            _copy(node["view"], inputs[node["name"]], writer.create_tensor)
    return replace(target.verdict, other=other.verdict if other else None), inputs


def _in_words(gap: Gap) -> str:
    return f"{os.path.basename(str(gap.place.spot))}: {gap.reason}" if gap.place else gap.reason


def _write_case(path: Path, golden: Golden, beside: list[str], budget: Budget, jobs: int | None) -> str:
    """Writes the hidden case of one golden. Gives the reason why it has no formula, if it has none."""
    folder, gap = CaseFolder(recording_of(path)), golden.gap
    spec = TensorSpec(tensor_name(path.name), golden.values.shape, golden.values.dtype, _EXACT)
    verdict, inputs = Verdict("dtype"), dict[str, TensorSpec]()
    folder.path.mkdir(parents=True)
    with CaseWriter(folder, "script", "recorded", []) as writer:
        try:
            if gap is None:
                with _crew_within(budget, jobs) as crew, Graph().opened():
                    verdict, inputs = _write_derived(golden, spec, writer, crew)
        except OSError:
            raise
        except Exception as error:  # The script's files are whole, so this costs only the derived verdict.
            gap = Gap(golden.place, explain(error))
            writer.discard()
        if gap:
            _copy(golden.values, spec, writer.create_tensor)
        provenance = Provenance(file_checksum(path), beside, golden.is_intermediate, _in_words(gap) if gap else "")
        outputs, verdicts = {spec.name: spec}, {spec.name: verdict}
        writer.write_text(
            CONFIG, config_document(path.name, asdict(provenance), inputs, outputs, verdicts, op="script")
        )
        writer.commit(is_last=True)
    stamps = {name: {**each, "seen": []} for name, each in writer.stamps.items()}  # Times would differ between runs.
    folder.publish(Marker("recorded", stamps, "script", timestamp=0))
    return provenance.no_formula


def write_recordings(script: ScriptRecording, jobs: int | None, within: Path | None = None) -> list[RecordedGolden]:
    """Stores a verdict beside each golden that the script wrote, or only beside those `within` one folder."""
    files = script.exports.by_file()
    files = {path: each for path, each in files.items() if within is None or within in path.parents}
    arrays = {path: each for path, each in files.items() if each and each.values.size}
    by_folder = defaultdict[Path, list[str]](list)
    for path in sorted(files):
        by_folder[path.parent].append(path.name)
    with script.recorder.budget.spending():
        goldens, recorded = goldens_of(script.recorder.heap, arrays, lambda path: is_golden_name(path.name)), []
    for folder in unrelated_folders(arrays, goldens) if within is None else ():
        if len(by_folder[folder]) > 1:
            (folder / RECORDED).mkdir(exist_ok=True)  # `check` then asks about it, and does not pass it over.
    for path in files:
        if recording_of(path).is_dir():  # It is that of an earlier run.
            shutil.rmtree(recording_of(path))
        if path in goldens:
            beside = by_folder[path.parent]
            recorded.append(
                RecordedGolden(path, _write_case(path, goldens[path], beside, script.recorder.budget, jobs))
            )
        elif is_golden_name(path.name) and may_be_tensor(path.name) and not files[path]:
            recorded.append(RecordedGolden(path, "it was not written from whole arrays, so check needs its --dtype"))
    return recorded

"""Writing one catalog case to its folder."""

import os
from contextlib import ExitStack

from goldenctl.catalog.case import Case
from goldenctl.generate.evaluate import ZEROS_PASS, evaluate
from goldenctl.generate.job import Made
from goldenctl.generate.sampling import fill, stream_key
from goldenctl.names import CONFIG, MARKER, RECORD, allowance_file
from goldenctl.parallel import Crew
from goldenctl.store.cleaning import erase
from goldenctl.store.config import config_text
from goldenctl.store.documents import write_new
from goldenctl.store.folder import CaseFolder, Marker, Origin
from goldenctl.store.root import Root
from goldenctl.store.stamps import Stamp, stamp
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import BLOCK
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View

_MOST_DRAWS = 16


class CatalogJob:
    def __init__(self, case: Case, source: str, is_shipped: bool) -> None:
        self.case, self.name, self.op, self.source = case, case.name, case.op.name, source
        self.inputs, self.outputs = [each.spec for each in case.inputs.values()], list(case.outputs.values())
        is_exact = case.op.family == "moves" or case.op.name == "cast" or not case.op.derived
        words = 0 if is_exact else sum(spec.size for spec in self.outputs if spec.dtype.is_float)
        self.nbytes = sum(spec.nbytes for spec in case.specs) + allowance.WORD.nbytes(words)
        self.is_quick = self.nbytes < 4 * BLOCK
        self._origin: Origin = "shipped" if is_shipped else "catalog"
        self._key = ""

    @property
    def key(self) -> str:
        self._key = self._key or self.case.key()
        return self._key

    def staleness(self, root: Root) -> tuple[str | None, Marker | None]:
        return root.folder(self.name).staleness(self.key)

    def build(self, root: Root, crew: Crew, made: Made) -> None:
        folder, origin = root.folder(self.name), self._origin
        before = {} if root.obstacle(self.name) else folder.record()
        if origin == "shipped" and before.get("origin", origin) != origin:
            if before.get("key") != self.key:
                made.status = "refused"
                made.error = "another catalog or a script made this case; name that catalog with -f, or clean the case"
                return
            origin = "catalog"
        files = [
            CONFIG,
            *(spec.file for spec in self.case.specs),
            *(allowance_file(spec.file) for spec in self.outputs),
        ]
        made.warnings += root.make_folder(self.name)
        erase(root, self.name)
        in_the_way = set(os.listdir(folder.path)).intersection([*files, MARKER, RECORD])
        made.warnings += [root.move_aside(f"{self.name}/{file}") for file in sorted(in_the_way)]
        folder.claim(origin, self.key, files)
        try:
            stamps = self._write(folder, crew, made)
        except Exception:
            folder.remove(files)
            folder.claim(origin, self.key, [])
            raise
        if len(stamps) < len(files):  # A name that was never used may be somebody else's tomorrow.
            folder.claim(origin, self.key, stamps)
        folder.publish(Marker(self.key, stamps, origin))
        made.nbytes = sum(each["size"] for each in stamps.values())

    def _write(self, folder: CaseFolder, crew: Crew, made: Made) -> dict[str, Stamp]:
        """A tiny case can come out as zeros by chance. On default inputs it is then drawn again."""
        case = self.case
        may_redraw = all(each.source.is_default and not each.edges for each in case.inputs.values()) and self.is_quick
        for draw in range(_MOST_DRAWS):
            files: list[FileBuffer] = []
            with ExitStack() as stack:

                def create(spec: TensorSpec, files: list[FileBuffer] = files) -> View:
                    files.append(stack.enter_context(FileBuffer(folder.path / spec.file, spec.nbytes)))
                    return spec.view(files[-1])

                inputs = {name: create(each.spec) for name, each in case.inputs.items()}
                for name, view in inputs.items():
                    fill(view, case.inputs[name], stream_key(case.seed, case.name, name, draw), crew)
                result = evaluate(case, inputs, create, crew)
                stamps = {file.path.name: stamp(file.path, file.checksum()) for file in files}
            is_void = any(ZEROS_PASS.format(name) in result.warnings for name in case.outputs)
            if not (is_void and may_redraw) or draw == _MOST_DRAWS - 1:
                break
            folder.remove(stamps)
        made.warnings += result.warnings
        write_new(folder.path / CONFIG, config_text(case, result.verdicts))
        return {**stamps, CONFIG: stamp(folder.path / CONFIG)}

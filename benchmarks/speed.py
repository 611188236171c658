"""goldenctl beside its peers and the floor: python -m benchmarks.speed [SECTION...]

Every command is a whole process. Rivals take turns. A figure is the median of the rounds, with their range.
"""

import json
import operator
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import goldenctl
from benchmarks.calls import JOBS
from benchmarks.peers import FORMULAS

GOLDENCTL = str(Path(sys.executable).with_name("goldenctl"))
PEERS = (sys.executable, str(Path(__file__).with_name("peers.py")))
MATMULS = "MatmulOnBoardTest.*:CostModelTest.*"
# A small parent, because a child's peak memory starts from its parent's.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_stime, used.ru_maxrss, done.returncode)
print(done.stdout[-400:] or done.stderr[-400:])
"""
WIDE = "shape = [14000, 4507]"  # Each size makes the script take about a second or more.
LARGE = {
    "matmul": 'op = "matmul", m = 3000, k = 3000, n = 3000',
    "conv2d": 'op = "conv2d", shape = [24, 64, 88, 88], out_channels = 64, kernel = 3',
    "swiglu_mlp": 'op = "swiglu_mlp", tokens = 100, hidden = 6000, intermediate = 3500',
    "causal attention": 'op = "attention", batch = 1, heads = 4, q_len = 3500, head_dim = 128, causal = true',
    "gated_attention": 'op = "gated_attention", b = 160, s1 = 3, n = 100, d = 500',
    "rotary_embedding": 'op = "rotary_embedding", shape = [5, 32, 2500, 128]',
    "swiglu": 'op = "swiglu", shape = [14000, 4500]',
    **{op: f'op = "{op}", {WIDE}' for op in ("softmax", "rms_norm", "layer_norm", "add", "mul", "exp", "tanh")},
    "gelu": f'op = "gelu", {WIDE}, approximate = "tanh"',
    "cast": f'op = "cast", {WIDE}, out_dtype = "bfloat16"',
    **{op: f'op = "{op}", {WIDE}' for op in ("quantize", "cumsum", "transpose")},
    "topk": f'op = "topk", {WIDE}, k = 8',
    **{op: f'op = "{op}", shape = [19000, 4507], axis = -1' for op in ("reduce_mean", "reduce_max")},
}
GREEDY = """
import sys, time, torch, goldenctl

def greedy(points):
    gone, kept = torch.zeros(len(points), dtype=torch.bool), []
    for place in range(len(points)):
        if not gone[place]:
            kept.append(place)
            gone |= (points - points[place]).abs() < 2
    return torch.tensor(kept)

goldenctl.reference(greedy, torch.arange(3))
started = time.perf_counter()
goldenctl.reference(greedy, torch.randperm(int(sys.argv[1]), generator=torch.Generator().manual_seed(0)))
print(time.perf_counter() - started)
"""
USERS_FORMULAS = """
import numpy as np
from goldenctl import operator

@operator(inputs={"x": "m n", "gamma": "n"}, outputs={"y": "m n"})
def in_numpy(x, gamma):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma

@operator(inputs={"x": "m n", "gamma": "n"}, outputs={"y": "m n"}, torch=True)
def in_pytorch(x, gamma):
    return x / ((x * x).mean(-1, keepdim=True) + 1e-6).sqrt() * gamma
"""


@dataclass
class Timing:
    rounds: list[float]
    megabytes: float
    said: list[str]
    in_system: list[float]  # of each round, the seconds that it spent in the operating system

    @property
    def seconds(self):
        return statistics.median(self.rounds)

    @property
    def own(self):
        """As a peer timed itself, after its imports."""
        return Timing([*map(float, self.said)], self.megabytes, [], [])

    @property
    def without_system(self):
        """As if fresh memory and writing files cost nothing. Their cost differs widely between machines."""
        return Timing([*map(operator.sub, self.rounds, self.in_system)], self.megabytes, [], [])

    def __add__(self, other):
        most = max(self.megabytes, other.megabytes)
        return Timing(self.rounds + other.rounds, most, self.said + other.said, self.in_system + other.in_system)

    def __str__(self):
        spread = f" ({min(self.rounds):.2f} to {max(self.rounds):.2f})" if len(self.rounds) > 1 else ""
        return f"{self.seconds:.2f} s{spread}, {self.megabytes:,.0f} MB"


def ratio(peer, ours):
    return f"{peer.seconds / ours.seconds:.1f}"


def once(*command, status=0):
    lines = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *map(str, command)], capture_output=True, text=True, check=True
    )
    figures, _, said = lines.stdout.partition("\n")
    seconds, in_system, kilobytes, code = figures.split()
    assert int(code) == status, (command, said)
    return Timing([float(seconds)], int(kilobytes) / 1000, [said], [float(in_system)])


def race(*commands, rounds=5, fresh=True):
    timings = [[] for _ in commands]
    for _ in range(rounds):
        for found, command in zip(timings, commands, strict=True):
            if fresh:
                shutil.rmtree("golden", ignore_errors=True)
            found.append(once(*command))
    return [sum(found[1:], found[0]) for found in timings]


def table(*headings):
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def catalog(keys, dtype="float16", top=""):
    Path("one.toml").write_text(f'{top}\n[suite.S]\ndtype = "{dtype}"\n[suite.S.cases]\nc = {{ {keys} }}')
    return "-f", "one.toml"


def listing(*arguments):
    """Writes the selected cases to listing.json, for the peers, and returns their size."""
    text = subprocess.run([GOLDENCTL, "list", "--json", *arguments], capture_output=True, text=True, check=True).stdout
    Path("listing.json").write_text(text)
    return sum(case["bytes"] for case in json.loads(text))


def matmuls():
    floor = (*PEERS, "write_bytes", listing(MATMULS), "golden")
    ours, torch, floor = race(
        (GOLDENCTL, "gen", MATMULS), (*PEERS, "torch_matmuls", "listing.json", "golden"), floor, rounds=7
    )
    (seed,) = race((*PEERS, "seed_way", "listing.json", "golden"), rounds=1)
    table("`gen`, the 40 matmul cases", "Time and peak memory", "goldenctl is faster by")
    row("goldenctl", ours, "")
    row("NumPy, as PyPTO's script does it", seed, ratio(seed, ours))
    row("PyTorch script", torch, ratio(torch, ours))
    row("The same, less its import", torch.own, ratio(torch.own, ours))
    row("Writing as many bytes", floor.own, "")


def families():
    for dtype in ("float16", "float32"):
        table(
            f"`gen`, {dtype}", "goldenctl", "NumPy script in float64", "Faster by", "Without the script's system time"
        )
        ratios = []
        for name, keys in LARGE.items():
            listing(*(chosen := catalog(keys, dtype)))
            ours, peer = race(
                (GOLDENCTL, "gen", *chosen), (*PEERS, "float64_script", "listing.json", "golden"), rounds=3
            )
            ratios.append([each.seconds / ours.seconds for each in (peer, peer.without_system)])
            row(name, ours, peer, *(f"{each:.1f}" for each in ratios[-1]))
        row("Geometric mean", "", "", *(f"{statistics.geometric_mean(each):.1f}" for each in zip(*ratios, strict=True)))


def formulas():
    Path("users.py").write_text(USERS_FORMULAS)
    table("`gen` of an RMS norm, float16", "24,000 x 5,003", "4 x 5,003, which is mostly imports")
    for op in ("rms_norm", "in_numpy", "in_pytorch"):
        sizes = (f"shape = [{m}, 5003]" if op == "rms_norm" else f"m = {m}, n = 5003" for m in (24000, 4))
        chosen = (catalog(f'op = "{op}", {each}', top='plugins = ["users.py"]') for each in sizes)
        row(f"`{op}`", *(race((GOLDENCTL, "gen", *each), rounds=3)[0] for each in chosen))


def lock():
    """Another thread asks for the lock over and over. It waits whenever the one working thread holds it."""
    table("`gen` on one thread, float32", "Share of the time under the interpreter lock")
    for name in ("matmul", "causal attention", "softmax", "tanh", "topk", "transpose"):
        catalog(LARGE[name], "float32")
        goldenctl.gen(catalog="one.toml", jobs=1, force=True)
        worker = threading.Thread(target=partial(goldenctl.gen, catalog="one.toml", jobs=1, force=True))
        worker.start()
        waits = []
        while worker.is_alive():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            time.sleep(0.001)
            waits.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before > 1)
        row(name, f"{statistics.mean(waits):.0%}")


def stand_in_dump(width):
    """The golden of S.c with the low bit of every element flipped."""
    Path("out/S.c").mkdir(parents=True, exist_ok=True)
    with open("golden/S.c/y_golden.bin", "rb") as golden, open("out/S.c/y.bin", "wb") as dump:
        while block := golden.read(1 << 24):
            dump.write(np.frombuffer(block, f"u{width}") ^ 1)
    return "out/S.c/y.bin", "golden/S.c/y_golden.bin"


def kernel_dump(dtype):
    """What PyTorch's exp gives for the input of S.c."""
    import torch

    x = torch.from_numpy(np.fromfile("golden/S.c/x.bin", np.uint8)).view(getattr(torch, dtype))
    Path("kernel/S.c").mkdir(parents=True, exist_ok=True)
    x.exp().view(torch.uint8).numpy().tofile("kernel/S.c/y.bin")


def checks():
    table("`check`, 256 MB", "goldenctl", "`torch.testing`, less its import", "Faster by")
    for dtype, width in (("float32", 4), ("float16", 2), ("bfloat16", 2)):
        shutil.rmtree("golden", ignore_errors=True)
        once(GOLDENCTL, "gen", *catalog(f'op = "exp", dtype = "{dtype}", shape = [8000, {32000 // width}]'))
        files = stand_in_dump(width)
        kernel_dump(dtype)
        shutil.copyfile(files[1], "bare.bin")
        os.sync()
        *ours, torch = race(
            (GOLDENCTL, "check", "kernel", "golden"),
            (GOLDENCTL, "check", "out", "golden"),
            (GOLDENCTL, "check", files[0], "bare.bin", "--dtype", dtype),
            (*PEERS, "torch_testing", *files, dtype),
            fresh=False,
        )
        kinds = ("PyTorch's result", "every element a step off", "the same, with no allowance file")
        for kind, timing in zip(kinds, ours, strict=True):
            row(f"{dtype}, {kind}", timing, torch.own, ratio(torch.own, timing))
    shutil.copyfile("bare.bin", files[0])
    for name in ("tiny.bin", "tiny2.bin"):
        Path(name).write_bytes(bytes(2))
    pairs = ((files[0], "bare.bin", "--dtype", dtype), ("out", "golden"), ("tiny.bin", "tiny2.bin", "--dtype", dtype))
    bare, derived, start, floor = race(
        *((GOLDENCTL, "check", *each) for each in pairs), (*PEERS, "read_and_hash", *files), rounds=9, fresh=False
    )
    table("`check`, 256 MB, identical", "After start-up", "Floor: read both, hash one", "Ratio")
    for kind, timing in (("two files", bare), ("derived", derived)):
        row(
            kind,
            f"{timing.seconds - start.seconds:.3f} s",
            f"{floor.own.seconds:.3f} s",
            f"{(timing.seconds - start.seconds) / floor.own.seconds:.1f}",
        )


def failures():
    shutil.rmtree("golden", ignore_errors=True)
    once(GOLDENCTL, "gen", *catalog('op = "matmul", m = 8000, k = 48, n = 8000, out_dtype = "float32"'))
    a, b, c = (tensors := goldenctl.load("golden/S.c")).inputs["a"], tensors.inputs["b"], tensors.outputs["c"]
    rows = np.arange(8000)
    dumps = {
        "unwritten": lambda: c * (rows < 7990),
        "transposed": lambda: c.T,
        "permuted": lambda: c[rows ^ 1],
        "terms": lambda: a[:, :32].astype("f4") @ b[:32].astype("f4"),
        "no pattern": lambda: c + np.random.default_rng(0).standard_normal(c.shape, "f4"),
    }
    table("`check`, 256 MB, failing", "Verdict and findings")
    shutil.rmtree("out", ignore_errors=True)
    Path("out/S.c").mkdir(parents=True)
    for name, dump in dumps.items():
        (np.ascontiguousarray(dump()) + np.float32(0)).tofile("out/S.c/c.bin")
        row(name, once(GOLDENCTL, "check", "out", "golden", status=1))


def start_up():
    shutil.rmtree("golden", ignore_errors=True)
    whole = once(GOLDENCTL, "gen")
    commands = ("--help", "list", "gen")
    numpy, *ours = race(
        (sys.executable, "-c", "import numpy"), *((GOLDENCTL, each) for each in commands), rounds=15, fresh=False
    )
    table("The 51 cases", "Time and peak memory", "Times `import numpy`")
    row("first `gen`", whole, "")
    for name, timing in zip(("`--help`", "`list`", "`gen` with nothing to do"), ours, strict=True):
        row(name, timing, f"{timing.seconds / numpy.seconds:.1f}")


def many():
    table("Small cases, ms each", "`gen`", "`gen` with nothing to do", "`check`")
    for count in (1000, 10_000):
        keys = f'op = "matmul"\ndtype = "fp16"\nn = 9\nsweep = {{ m = {[*range(1, 51)]}, k = {[*range(20, 40)]} }}\n'
        Path("many.toml").write_text(
            "".join(f'[suite.S{n}.cases."c{{m}}_{{k}}"]\n{keys}' for n in range(count // 1000))
        )
        command = GOLDENCTL, "gen", "-f", "many.toml"
        timings = race(command, rounds=3) + race(command, rounds=3, fresh=False)
        shutil.rmtree("out", ignore_errors=True)
        for folder in Path("golden").iterdir():
            Path("out", folder.name).mkdir(parents=True)
            shutil.copyfile(folder / "c_golden.bin", Path("out", folder.name, "c.bin"))
        timings += race((GOLDENCTL, "check", "out", "golden"), rounds=3, fresh=False)
        row(f"{count:,}", *(f"{1000 * each.seconds / count:.2f} ({each.megabytes:.0f} MB)" for each in timings))


def memory():
    table("Memory as sizes grow", "`gen`", "`check`")
    for name, rows in (("exp, 100 MB", 2500), ("exp, 1 GB", 25_000)):
        shutil.rmtree("golden", ignore_errors=True)
        shutil.rmtree("out", ignore_errors=True)
        made = once(GOLDENCTL, "gen", *catalog(f'op = "exp", dtype = "float32", shape = [{rows}, 10000]'))
        stand_in_dump(4)
        row(name, made, once(GOLDENCTL, "check", "out", "golden"))
    keys = 'op = "attention", batch = 1, heads = 8, q_len = 16384, head_dim = 128, causal = true'
    row("causal attention, 8 heads of 16,384 x 128", *race((GOLDENCTL, "gen", *catalog(keys)), rounds=1), "")


def typical(work):
    count, _ = timeit.Timer(work).autorange()
    return f"{1000 * statistics.median(timeit.repeat(work, number=count, repeat=3)) / count:.4g}"


def on_arrays(op, size):
    import torch

    arrays = [np.random.default_rng(0).uniform(-1, 1, (size, size)).astype("f2")] * (2 if op == "matmul" else 1)
    reference = goldenctl.reference(op, *arrays)
    golden, actual = reference.golden, FORMULAS[op](*(each.astype("f4") for each in arrays)).astype("f2")
    row(
        f"{op}, {size} x {size}",
        typical(lambda: goldenctl.reference(op, *arrays)),
        typical(lambda: FORMULAS[op](*(each.astype(float) for each in arrays)).astype("f2")),
        typical(lambda: goldenctl.assert_matches(actual, reference)),
        typical(lambda: np.testing.assert_allclose(actual, golden, 1e-2, 1e-2)),
        typical(lambda: torch.testing.assert_close(*map(torch.from_numpy, (actual, golden)), rtol=1e-2, atol=1e-2)),
    )


def api():
    headings = ("`reference`", "NumPy in float64", "`assert_matches`", "`numpy.testing`", "`torch.testing`")
    table("Python API, float16, ms", *headings)
    for op, size in (("matmul", 60), ("matmul", 1500), ("softmax", 60), ("softmax", 3000)):
        on_arrays(op, size)
    shutil.rmtree("golden", ignore_errors=True)
    table("Python API, ms", "`gen`", "`load`", "`check`")
    for name, keys in (
        ("exp, 60 x 60", 'op = "exp", shape = [60, 60]'),
        ("exp, 6000 x 5003", 'op = "exp", shape = [6000, 5003]'),
    ):
        catalog(keys)
        made = typical(lambda: goldenctl.gen(catalog="one.toml", force=True))
        shutil.rmtree("out", ignore_errors=True)
        stand_in_dump(2)
        row(
            name, made, typical(lambda: goldenctl.load("golden/S.c")), typical(lambda: goldenctl.check("out", "golden"))
        )


def calls():
    """Each job has a process of its own, so that its peak memory is known."""
    table("From Python", "goldenctl, ms", "Peer, ms", "Times the peer", "Peak memory")
    for name in JOBS:
        timing = once(sys.executable, Path(__file__).with_name("calls.py"), name)
        ours, peer = json.loads(timing.said[0])
        ratios = [*map(operator.truediv, ours, peer)]
        row(name, *map(median_and_range, (ours, peer, ratios)), f"{timing.megabytes:,.0f} MB")


def median_and_range(numbers):
    shown = [f"{float(f'{each:.3g}'):,g}" for each in (statistics.median(numbers), min(numbers), max(numbers))]
    return "{} ({} to {})".format(*shown) if len(numbers) > 1 else shown[0]


def growth():
    table("Ten times the job", "Usual size", "Ten times that")
    keys = 'op = "conv2d", shape = [1, 3, {0}, {0}], out_channels = 8, kernel = 7, stride = 2'
    timings = (race((GOLDENCTL, "gen", *catalog(keys.format(side))), rounds=3)[0] for side in (600, 1900))
    row("`gen`, a 7 x 7 convolution of 600 x 600 and of 1,900 x 1,900", *timings)
    loops = ((sys.executable, "-c", GREEDY, steps) for steps in (500, 5000))
    row("`reference`, a greedy loop of 500 and of 5,000 steps", *(each.own for each in race(*loops, rounds=3)))


SECTIONS = {
    each.__name__: each
    for each in (matmuls, families, formulas, lock, checks, failures, start_up, many, memory, growth, api, calls)
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for section in sys.argv[1:] or SECTIONS:
            SECTIONS[section]()

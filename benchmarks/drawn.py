#!/usr/bin/env python3
"""Time each function of the library against plain PyTorch, on shapes that are drawn from a seed.

    python3 benchmarks/drawn.py [--seed N] [--count N] [--only matmul,sum] [--binary FILE] [--out FOLDER]

It needs PyTorch and matplotlib. This file draws the cases and reports. src/drawn.rs and drawn_peer.py run them.
"""

import argparse
import array
import json
import math
import pathlib
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

HERE = pathlib.Path(__file__).resolve().parent
LEAST_BYTES, MOST_BYTES = 1e6, 1e9
# A few milliseconds of arithmetic, by element type.
MOST_OPERATIONS = {"bf16": 4e12, "f32": 4e11}
ELEMENT_BYTES = {"bf16": 2, "f32": 4}
# A ratio counts as no more than this, so that one slow call of PyTorch's cannot hide a slow one of ours.
CAP = 1.25
# The inputs repeat this many values. It is prime, so no wrong index that a tile makes finds the right value.
PERIOD = 262_139
# For all the cases of one process of ours.
TIMEOUT_SECONDS = 120

# The least and the greatest of an extent, or a list of its values.
Extent = tuple[int, int] | list[int]


@dataclass(frozen=True)
class Family:
    """How the cases of one function are drawn."""

    extents: Sequence[Extent]
    # The elements that a call must read and write, given its extents.
    moved: Callable[..., int]
    # A letter for each operand: `n` as it lies, `t` transposed. A last `c` is for a causal mask.
    flags: Sequence[str] = ("n",)
    operations: Callable[..., int] = lambda *_: 0
    elements: Sequence[str] = ("bf16", "bf16", "f32")
    # How many shares of the cases it gets.
    shares: int = 1
    # The greatest last extent, if the operand is transposed.
    longest_transposed: float = math.inf


def line(passes: int) -> Family:
    return Family([(1, 1 << 29)], lambda length: passes * length)


def rows(passes: int, flags: str = "n", least_columns: int = 2) -> Family:
    """Rows and columns."""
    return Family([(1, 1 << 28), (least_columns, 1 << 28)], lambda rows, columns: passes * rows * columns, flags)


def product(shares: int, *batches: Extent) -> Family:
    """Any batches, then m, n and k."""

    def moved(*extents: int) -> int:
        *outer, m, n, k = extents
        return math.prod(outer) * (m * k + k * n + m * n)

    side = (1, 1 << (13 if batches else 17))
    return Family([*batches, side, side, side], moved, ["nn", "nt", "tn", "tt"], lambda *extents: 2 * math.prod(extents), shares=shares)


# Sequences, key heads, query heads for each of those, tokens, and the size of a head. With `t`, a token's heads lie together.
HEADS: list[Extent] = [(1, 128), (1, 32), [1, 1, 2, 4, 7, 8], (64, 1 << 17), [64, 64, 96, 128, 128, 256]]

FAMILIES = {
    "map": line(2),
    "zip_map": line(3),
    "add": line(3),
    "silu_mul": rows(3),
    "transpose": rows(2),
    "embedding": rows(2),
    # Tokens, heads, and half the size of a head.
    "rotary": Family([(1, 1 << 22), (1, 128), [16, 32, 40, 48, 64, 128]], lambda *extents: 4 * math.prod(extents)),
    "sum": rows(1, "nt"),
    "min": rows(1, "nt"),
    "max": rows(1, "nt"),
    "argmax": rows(1, "nt"),
    # PyTorch gives each column to one thread, and would take minutes over longer ones.
    "cumsum": replace(rows(2, "nt"), longest_transposed=1 << 20),
    "softmax": rows(2, "nnnt"),
    "cross_entropy": rows(1, "nnnt"),
    "rms_norm": rows(2, "nnnt"),
    "add_rms_norm": rows(4, "nnnt"),
    # The norm of two numbers is their signs, which rounding decides where they are close.
    "layer_norm": rows(2, "nnnt", least_columns=4),
    "matmul": product(3),
    "matmul_fused": product(1),
    "batched_matmul": product(1, (2, 4096)),
    "attention": Family(
        HEADS,
        lambda sequences, heads, group, tokens, size: 2 * sequences * heads * (1 + group) * tokens * size,
        ["n", "t", "nc", "tc"],
        lambda sequences, heads, group, tokens, size: 4 * sequences * heads * group * tokens * tokens * size,
        ["bf16"],
    ),
    "decode_attention": Family(
        HEADS, lambda sequences, heads, group, tokens, size: 2 * sequences * heads * (group + tokens) * size, "nt", elements=["bf16"]
    ),
}


@dataclass
class Case:
    function: str
    element: str
    flags: str
    extents: list[int]
    moved_bytes: int
    ours: float = math.nan
    theirs: float = math.nan
    failure: str = ""

    def __str__(self) -> str:
        return f"{self.function} {self.element} {self.flags} {'x'.join(map(str, self.extents))}"

    @property
    def ratio(self) -> float:
        return min(self.theirs / self.ours, CAP)


def log_uniform(generator: random.Random, least: float, most: float) -> float:
    return math.exp(generator.uniform(math.log(least), math.log(most)))


def draw_extent(generator: random.Random, extent: Extent, alignment: int) -> int:
    """A multiple of `alignment`, or else a smaller power of two."""
    if isinstance(extent, list):
        return generator.choice(extent)
    value = int(log_uniform(generator, extent[0], extent[1] + 1))
    return value - value % min(alignment, 1 << (value.bit_length() - 1))


def draw_case(generator: random.Random, function: str) -> Case:
    """Draws a size, and then extents until they come near it."""
    family = FAMILIES[function]
    element = generator.choice(family.elements)
    alignment = generator.choice([1, 8, 128])
    size = log_uniform(generator, LEAST_BYTES, MOST_BYTES)
    flags = generator.choice(family.flags)
    while True:
        extents = [draw_extent(generator, extent, alignment) for extent in family.extents]
        moved = family.moved(*extents) * ELEMENT_BYTES[element]
        is_near = max(size / 1.2, LEAST_BYTES) <= moved <= min(size * 1.2, MOST_BYTES)
        is_quick = family.operations(*extents) <= MOST_OPERATIONS[element] and (flags != "t" or extents[-1] <= family.longest_transposed)
        if is_near and is_quick:
            return Case(function, element, flags, extents, moved)


def draw_cases(seed: int, count: int, functions: Sequence[str]) -> list[Case]:
    """At least `count`. Each function has a generator of its own, so leaving out one changes no other's cases."""
    share = math.ceil(count / sum(family.shares for family in FAMILIES.values()))
    generators = {function: random.Random(f"{seed} {function}") for function in functions}
    return [draw_case(generators[function], function) for function in functions for _ in range(share * FAMILIES[function].shares)]


def write_cases(folder: pathlib.Path, cases: Sequence[Case]) -> None:
    (folder / "cases").write_text("".join(f"{case}\n" for case in cases))


def time_ours(command: list[str], folder: pathlib.Path, cases: Sequence[Case]) -> list[str]:
    """The line that our side prints for each case. If it stops early, it is started again for the rest."""
    lines: list[str] = []
    while len(lines) < len(cases):
        write_cases(folder, cases[len(lines) :])
        with subprocess.Popen([*command, "time", folder], stdout=subprocess.PIPE, text=True) as process:
            try:
                printed = process.communicate(timeout=TIMEOUT_SECONDS)[0].splitlines()
            except subprocess.TimeoutExpired:
                process.kill()
                printed = process.communicate()[0].splitlines()
        lines += printed
        is_explained = bool(printed) and printed[-1].startswith("failed") and process.returncode == 1
        if len(lines) < len(cases) and not is_explained:
            lines.append(f"failed with exit status {process.returncode}")
    return lines


def measure(command: list[str], cases: Sequence[Case], seed: int) -> str:
    """Fills in each case's times or its failure, and gives the GPU's name."""
    generator = random.Random(seed)
    values = array.array("f", (generator.gauss(0, 1) for _ in range(PERIOD)))
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "values").write_bytes(values.tobytes())
        write_cases(folder, cases)
        # While our kernels compile, PyTorch loads, plans its calls and works out the results.
        with subprocess.Popen([*command, "prepare", folder]) as preparing:
            import drawn_peer

            peer = drawn_peer.Peer(values)
            expected = [peer.expected(case.function, case.element, case.flags, case.extents) for case in cases]
        if preparing.returncode != 0:
            sys.exit("our side of the benchmark does not start")
        lines = time_ours(command, folder, cases)

    for case, line, samples in zip(cases, lines, expected):
        if isinstance(samples, str):
            case.failure = f"PyTorch failed: {samples}"
        elif line.startswith("failed"):
            case.failure = line
        else:
            case.ours, *found = map(float, line.split())
            case.theirs = peer.seconds(case.function, case.element, case.flags, case.extents)
            error = math.dist(found, samples) / max(math.hypot(*samples), sys.float_info.min)
            tolerance = 0 if case.function == "argmax" else {"bf16": 1e-2, "f32": 1e-4}[case.element]
            if not error <= tolerance:
                case.failure = f"wrong, with a relative error of {error:.2g}"
    return peer.gpu


def by_function(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """The cases that did not fail."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        if not case.failure:
            groups.setdefault(case.function, []).append(case)
    return groups


def table(gpu: str, seed: int, cases: Sequence[Case]) -> str:
    lines = [f"On one {gpu}, with the seed {seed}.", "", "| Function | Shapes | Geometric mean | Under 0.8 | Worst | Its shape |", "|---|--:|--:|--:|--:|---|"]
    groups = {f"`{function}`": group for function, group in by_function(cases).items()}
    if groups:
        groups["all"] = [case for case in cases if not case.failure]
    for name, group in groups.items():
        mean = statistics.geometric_mean(case.ratio for case in group)
        worst = min(group, key=lambda case: case.ratio)
        slow = sum(case.ratio < 0.8 for case in group)
        lines.append(f"| {name} | {len(group)} | {mean:.2f} | {slow} | {worst.ratio:.2f} | {str(worst).removeprefix(name.strip('`') + ' ')} |")
    lines += ["", *(f"{case}: {case.failure}" for case in cases if case.failure)]
    return "\n".join(lines).rstrip() + "\n"


def plot(gpu: str, cases: Sequence[Case], path: pathlib.Path) -> None:
    import matplotlib.pyplot as plt

    groups = by_function(cases)
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(groups) + 1.2), layout="constrained")
    points = [(case.ratio, row, case.moved_bytes / 1e6) for row, group in enumerate(groups.values()) for case in group]
    ratios, places, megabytes = zip(*points)
    dots = axes.scatter(ratios, places, c=megabytes, norm="log", cmap="copper_r", s=22, alpha=0.75)
    means = [statistics.geometric_mean(case.ratio for case in group) for group in groups.values()]
    axes.scatter(means, range(len(groups)), marker="|", s=220, color="#b7410e", label="geometric mean")
    axes.set_yticks(range(len(groups)), list(groups))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, CAP + 0.05), ylim=(len(groups) - 0.4, -0.6), xlabel=f"our speed ÷ PyTorch's, up to {CAP}, on one {gpu}")
    axes.legend(loc="upper left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.colorbar(dots, label="MB moved", shrink=0.5)
    figure.savefig(path, dpi=110)


def build() -> str:
    """Builds our side, and gives its file."""
    command = ["cargo", "build", "--release", "-p", "benchmarks", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return str(next(filter(None, (json.loads(message).get("executable") for message in messages))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31), help="by default, a new one")
    parser.add_argument("--count", type=int, default=300, help="the least number of shapes, for all the functions together")
    parser.add_argument("--only", default=",".join(FAMILIES), help="comma-separated names of functions")
    parser.add_argument("--binary", help="our benchmark, already built; otherwise cargo builds it")
    parser.add_argument("--out", type=pathlib.Path, default=HERE.parent / "target/benchmark", help="where the results go")
    options = parser.parse_args()
    functions = options.only.split(",")
    if unknown := set(functions) - set(FAMILIES):
        parser.error(f"no such function: {', '.join(sorted(unknown))}")
    options.out.mkdir(parents=True, exist_ok=True)

    cases = draw_cases(options.seed, options.count, functions)
    gpu = measure([options.binary or build(), "drawn"], cases, options.seed)
    text = table(gpu, options.seed, cases)
    print(text)
    (options.out / "drawn.json").write_text(json.dumps({"gpu": gpu, "seed": options.seed, "cases": list(map(asdict, cases))}))
    (options.out / "drawn.md").write_text(text)
    if by_function(cases):
        plot(gpu, cases, options.out / "drawn.png")
    sys.exit(any(case.failure for case in cases))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Run our benchmark and the peers' on the GPU at hand, and write the table and the chart.

    python3 benchmarks/run.py [--binary FILE] [--out FOLDER] [--only training,gemm]

It needs PyTorch, Liger, Triton, cuTile Python and matplotlib. Both sides check a result before they time it.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

HERE = pathlib.Path(__file__).resolve().parent
NAMES = {"pytorch": "PyTorch", "cutile-python": "cuTile Python", "triton": "Triton", "liger": "Liger", "cublaslt": "cuBLASLt"}
# The workloads whose ratios are also averaged, by the start of their names.
FAMILIES = {
    "linear": "linear layers ÷ cuBLAS",
    "serving paged": "paged decoding ÷ cuDNN without pages",
    "serving packed": "packed attention ÷ PyTorch's best",
    "serving grouped": "grouped products ÷ `_grouped_mm`",
    "serving int4": "4-bit products ÷ `_weight_int4pack_mm`",
    "serving sampling": "sampling ÷ PyTorch",
    "training attention": "attention's backward pass ÷ cuDNN",
    "training reproducible": "the same in a reproducible order",
    **{f"training {kind}": f"`{kind}`, both passes ÷ the best peer" for kind in ["rms_norm", "layer_norm", "silu_mul", "rotary", "cross_entropy", "linear_loss"]},
    "training adamw": "AdamW ÷ PyTorch's fused one",
}


def ours(binary, only):
    """Each workload's unit and figures."""
    command = [binary] if binary else ["cargo", "run", "--release", "-p", "benchmarks", "--"]
    lines = subprocess.run([*command, *only], cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return {name: (unit, *map(float, figures)) for name, unit, *figures in (line.split("\t") for line in lines)}


def peers(only):
    """The GPU's name, and for each workload each peer's best rate in a burst, its best sustained, and the most bytes that it allocates."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run([sys.executable, HERE / "peers.py", "--only", ",".join(only), "--json", file.name], check=True, stdout=subprocess.DEVNULL)
        results = json.load(file)
    best = [{}, {}, {}]
    for row in results["rows"]:
        for table, figure in zip(best, ["rate", "sustained", "bytes"]):
            rates, peer = table.setdefault(row["workload"], {}), NAMES.get(row["peer"], row["peer"])
            rates[peer] = max(rates.get(peer, 0), row.get(figure, 0))
    return results["gpu"], best


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def listed(rates):
    return ", ".join(f"{peer} {number(rate)}" for peer, rate in sorted(rates.items(), key=lambda item: -item[1]))


HOST_ROWS = ["launch", "bare launch", "tileiras", "lowering", "later lowering", "first launch warm", "first launch cold"]


def host_lines(rate: Callable[[str], float], launches: dict[str, float]) -> Iterator[str]:
    launch, bare = rate("launch"), rate("bare launch")
    yield f"| host time of a warm launch | {launch:.2f} µs, {launch / bare:.2f}× a bare `cuLaunchKernel` ({bare:.2f}); {listed(launches)} |"
    compiling = rate("tileiras")
    for what, lowering in [("attention to bytecode, first in its process", rate("lowering")), ("its unchecked twin next", rate("later lowering"))]:
        yield f"| lowering {what} | {lowering:.2f} ms, {lowering / compiling:.3%} of `tileiras`'s {number(compiling)} ms |"
    warm, cold = rate("first launch warm"), rate("first launch cold")
    yield f"| first launch of attention from the disk cache | {warm:.1f} ms, {warm / cold:.2%} of a cold one's {number(cold)} ms |"


def table(gpu, mine, theirs, ratios):
    rate = lambda name: mine[name][1]
    lines = [f"On one {gpu}.", "", "| Workload | Ours | Peers, best first | Ratio | Ours, sustained | Peers, sustained | Ratio |"]
    lines.append("|---|--:|---|--:|--:|---|--:|")
    for name, pair in ratios.items():
        unit, *rates = mine[name]
        cells = (f"{number(ours)} | {listed(peers[name])} | {ratio:.3f}" for ours, peers, ratio in zip(rates, theirs, pair))
        lines.append(f"| {name}, {unit} | {' | '.join(cells)} |")
    lines += ["", "| Measure | Figure |", "|---|---|"]
    for prefix, family in FAMILIES.items():
        for how, each in zip(["in a burst", "sustained"], zip(*(pair for name, pair in ratios.items() if name.startswith(prefix)))):
            lines.append(
                f"| {family}, {how} | geometric mean {statistics.geometric_mean(each):.3f}, "
                f"median {statistics.median(each):.3f}, least {min(each):.3f} |"
            )
    for name in (name for name in mine if name.startswith("unchecked")):
        safe = name.replace("unchecked", "plain")
        if safe in mine:
            lines.append(f"| {safe} ÷ its unchecked twin | {rate(safe) / rate(name):.3f} ({number(rate(safe))} and {number(rate(name))}) |")
    for name, (unit, *figures) in mine.items():
        if name.startswith("training vjp"):
            lines.append(f"| {name} | {figures[0]:.3f} {unit} |")
        elif name.startswith("scratch of "):
            lines.append(f"| {name} | {figures[0]:,.0f} {unit} |")
        elif name.startswith("memory of "):
            mebibytes = {peer: count / 2**20 for peer, count in theirs[2][name.removeprefix("memory of ")].items()}
            lines.append(f"| {name}, MiB | {number(figures[0] / 2**20)}; {listed(mebibytes)} |")
    if all(name in mine for name in HOST_ROWS):
        lines += host_lines(rate, theirs[0]["launch"])
    return "\n".join(lines) + "\n"


def chart(gpu, ratios, path):
    import matplotlib.pyplot as plt

    limit = 1.5
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(ratios) + 1), layout="constrained")
    for values, shift, label, color in zip(zip(*ratios.values()), [-0.2, 0.2], ["burst", "sustained"], ["#b7410e", "#e3a587"]):
        places = [row + shift for row in range(len(values))]
        bars = axes.barh(places, [min(ratio, limit) for ratio in values], 0.4, label=label, color=color)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in values], padding=3, fontsize=8)
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.legend(loc="upper right")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, limit + 0.15), ylim=(len(ratios) - 0.4, -0.6), xlabel=f"our speed ÷ the best peer's, on one {gpu}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--binary", help="our benchmark, already built; otherwise cargo builds it")
    parser.add_argument("--out", type=pathlib.Path, default=HERE.parent / "target/benchmark", help="where the results go")
    parser.add_argument("--only", type=lambda text: text.split(","), default=[], help="comma-separated prefixes of workload names")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    mine, (gpu, theirs) = ours(options.binary, options.only), peers(options.only)
    ratios = {
        name: [rate / max(peers[name].values()) for rate, peers in zip(rates, theirs)]
        for name, (_, *rates) in mine.items()
        if name in theirs[0] and name != "launch"
    }
    text = table(gpu, mine, theirs, ratios)
    print(text)
    (options.out / "results.json").write_text(json.dumps({"gpu": gpu, "ours": mine, "peers": theirs}, indent=1))
    (options.out / "results.md").write_text(text)
    chart(gpu, ratios, options.out / "performance.png")


if __name__ == "__main__":
    main()

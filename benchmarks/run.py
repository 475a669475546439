#!/usr/bin/env python3
"""Run our benchmark and the peers' on the GPU at hand, and write the table and the chart.

    python3 benchmarks/run.py [--binary FILE] [--out FOLDER]

It needs PyTorch, Triton, cuTile Python and matplotlib. Both sides check a result before they time it.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).resolve().parent
NAMES = {"pytorch": "PyTorch", "cutile-python": "cuTile Python", "triton": "Triton", "cublaslt": "cuBLASLt"}


def ours(binary):
    """Each workload's rate and unit."""
    command = [binary] if binary else ["cargo", "run", "--release", "-p", "benchmarks"]
    lines = subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return {name: (float(rate), unit) for name, rate, unit in (line.split("\t") for line in lines)}


def peers():
    """The GPU's name, and for each workload the best rate of each peer."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run([sys.executable, HERE / "peers.py", "--json", file.name], check=True, stdout=subprocess.DEVNULL)
        results = json.load(file)
    best = {}
    for row in results["rows"]:
        rates, peer = best.setdefault(row["workload"], {}), NAMES.get(row["peer"], row["peer"])
        rates[peer] = max(rates.get(peer, 0), row["rate"])
    return results["gpu"], best


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def listed(rates):
    return ", ".join(f"{peer} {number(rate)}" for peer, rate in sorted(rates.items(), key=lambda item: -item[1]))


def table(gpu, mine, theirs, ratios):
    rate = lambda name: mine[name][0]
    lines = [f"On one {gpu}.", "", "| Workload | Ours | Ours ÷ best peer | Peers, best first |", "|---|--:|--:|---|"]
    for name, ratio in ratios.items():
        lines.append(f"| {name} | {number(rate(name))} {mine[name][1]} | {ratio:.3f} | {listed(theirs[name])} |")
    linear = [ratio for name, ratio in ratios.items() if name.startswith("linear")]
    lines += ["", "| Measure | Figure |", "|---|---|"]
    lines.append(
        f"| linear layers ÷ cuBLAS | geometric mean {statistics.geometric_mean(linear):.3f}, "
        f"median {statistics.median(linear):.3f}, least {min(linear):.3f} |"
    )
    for name in (name for name in mine if name.startswith("unchecked")):
        safe = name.replace("unchecked", "plain")
        lines.append(f"| {safe} ÷ its unchecked twin | {rate(safe) / rate(name):.3f} ({number(rate(safe))} and {number(rate(name))}) |")
    launch, bare = rate("launch"), rate("bare launch")
    lines.append(f"| host time of a warm launch | {launch:.2f} µs, {launch / bare:.2f}× a bare `cuLaunchKernel` ({bare:.2f}); {listed(theirs['launch'])} |")
    lowering, compiling = rate("lowering"), rate("tileiras")
    lines.append(f"| lowering attention to bytecode | {lowering:.2f} ms, {lowering / compiling:.3%} of `tileiras`'s {number(compiling)} ms |")
    warm, cold = rate("first launch warm"), rate("first launch cold")
    lines.append(f"| first launch of attention from the disk cache | {warm:.1f} ms, {warm / cold:.2%} of a cold one's {number(cold)} ms |")
    return "\n".join(lines) + "\n"


def chart(gpu, ratios, path):
    import matplotlib.pyplot as plt

    limit = 1.5
    figure, axes = plt.subplots(figsize=(8, 0.28 * len(ratios) + 1), layout="constrained")
    bars = axes.barh(list(ratios), [min(ratio, limit) for ratio in ratios.values()], color="#b7410e")
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, limit + 0.15), ylim=(len(ratios) - 0.4, -0.6), xlabel=f"our speed ÷ the best peer's, on one {gpu}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--binary", help="our benchmark, already built; otherwise cargo builds it")
    parser.add_argument("--out", type=pathlib.Path, default=HERE.parent / "target/benchmark", help="where the results go")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    mine, (gpu, theirs) = ours(options.binary), peers()
    ratios = {name: rate / max(theirs[name].values()) for name, (rate, _) in mine.items() if name in theirs and name != "launch"}
    text = table(gpu, mine, theirs, ratios)
    print(text)
    (options.out / "results.md").write_text(text)
    chart(gpu, ratios, options.out / "performance.png")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Trains a Llama of `transformers` with our operations, beside its peers, and times one call from Python.

    pip install examples/pytorch liger-kernel
    benchmarks/frameworks.py

Each variant trains the same model on the same batches, in a process of its own. It fails if our losses leave the unpatched model's.
With no GPU, `--size tiny --tokens 16 --variants ours` tries the script out.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import tile_layers
import torch
from tile_layers.llama import SIZES, counting_tokens, patch, random_model

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The first steps compile, and grow the allocator.
WARM_UP_STEPS = 5
# How far a loss may be from the unpatched model's, as a share of that model's first loss. Rounding in `bfloat16` makes runs drift apart.
TOLERANCE = 0.02


def with_liger(model: Any) -> None:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama(model=model)


# Each changes a model in place.
VARIANTS: dict[str, Callable[[Any], None]] = {
    "eager": lambda model: None,
    "ours": patch,
    "ours-sdpa": lambda model: patch(model, own_attention=False),
    "liger": with_liger,
    "compile": lambda model: model.compile(),
}


class Run(NamedTuple):
    losses: list[float]
    tokens_a_second: float
    peak_bytes: int


def train(variant: str, args: argparse.Namespace) -> Run:
    on_gpu = DEVICE.type == "cuda"
    model = random_model(args.size, DEVICE, torch.bfloat16 if on_gpu else torch.float32)
    VARIANTS[variant](model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.2 / model.config.hidden_size, fused=True)
    losses, seconds = [], []
    for step in range(args.steps):
        ids = counting_tokens(step, args.batch, args.tokens).to(DEVICE)
        start = time.perf_counter()
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # This waits for the whole step.
        seconds.append(time.perf_counter() - start)
    tile_layers.synchronize()
    speed = args.batch * args.tokens / statistics.median(seconds[WARM_UP_STEPS:])
    return Run(losses, speed, torch.cuda.max_memory_allocated() if on_gpu else 0)


def microseconds(call: Callable[[], object]) -> float:
    """What the host spends on a call, at best. A round is too short to fill the GPU's queue."""
    calls = 200
    rounds = []
    for _ in range(10):
        tile_layers.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        rounds.append((time.perf_counter() - start) * 1e6 / calls)
    return min(rounds)


def time_calls() -> None:
    x = torch.zeros(1, 1024, device=DEVICE)
    tracked = x.clone().requires_grad_()
    calls: dict[str, Callable[[], object]] = {
        "silu_mul": lambda: tile_layers.silu_mul(x, x),
        "silu_mul, for autograd": lambda: tile_layers.silu_mul(tracked, x),
        "silu_mul, by torch.ops": lambda: torch.ops.tile_layers.silu_mul.default(x, x),
        "torch.mul": lambda: torch.mul(x, x),
    }
    for name, call in calls.items():
        print(f"{name}: {microseconds(call):.2f} µs on the host")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, default="1b")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    args = parser.parse_args()
    if args.steps <= WARM_UP_STEPS:
        parser.error(f"the first {WARM_UP_STEPS} steps are not timed, so take more")

    print(f"on {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU'}, with PyTorch {torch.__version__}")
    time_calls()
    print("\n| Variant | Tokens/s | ÷ eager | Peak GiB | Last loss | Greatest difference in loss |\n|---|--:|--:|--:|--:|--:|")
    runs: dict[str, Run] = {}
    strayed = []
    for variant in dict.fromkeys(["eager", *args.variants]):
        # Liger patches the classes of `transformers`, for good.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            run = runs[variant] = process.submit(train, variant, args).result()
        eager = runs["eager"]
        # Unlike Python's `max`, this one keeps a NaN.
        difference = (torch.tensor(run.losses) - torch.tensor(eager.losses)).abs().max().item()
        ratio = run.tokens_a_second / eager.tokens_a_second
        print(f"| {variant} | {run.tokens_a_second:,.0f} | {ratio:.2f} | {run.peak_bytes / 2**30:.1f} | {run.losses[-1]:.4f} | {difference:.1e} |", flush=True)
        if variant.startswith("ours") and not difference <= TOLERANCE * eager.losses[0]:
            strayed.append(variant)
    if strayed:
        sys.exit(f"the losses of {' and '.join(strayed)} do not follow those of the unpatched model")


if __name__ == "__main__":
    main()

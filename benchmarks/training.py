"""The peers' side of the workloads in src/training/, whose `mod.rs` says what the numbers of each shape are."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger
from serving import Run, Workload, rand
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

EPSILON = 1e-5
Layer = Callable[..., Tensor | tuple[Tensor, ...]]


def both_passes(layer: Layer, inputs: Sequence[Tensor], of_outputs: Sequence[Tensor] | None) -> Run:
    """Runs `layer` forward and backward, and gives the gradient of its first input. It has copies, since Liger overwrites its tensors."""
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    gradients = of_outputs and [tensor.clone() for tensor in of_outputs]
    return lambda: torch.autograd.grad(layer(*leaves), leaves, gradients)[0]


def with_peers(work: float, unit: str, plain: Layer, fused: Layer, inputs: Sequence[Tensor], of_outputs: Sequence[Tensor] | None) -> Workload:
    """Eager PyTorch, the same compiled, and Liger's `fused` form. A loss needs no `of_outputs`."""
    # All shapes share one function, and `torch.compile` gives up on a function after eight.
    torch.compiler.reset()
    peers = {("torch.compile", ""): torch.compile(plain, dynamic=False), ("liger", ""): fused}
    runs = {name: both_passes(layer, inputs, of_outputs) for name, layer in peers.items()}
    return work, unit, both_passes(plain, inputs, of_outputs), None, runs


def attention(sequences: int, heads: int, tokens: int, size: int, causal: int) -> Workload:
    """The backward pass alone."""
    q, k, v = (rand(sequences, heads, tokens, size).requires_grad_() for _ in range(3))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        out = F.scaled_dot_product_attention(q, k, v, is_causal=causal == 1)
    d_out = torch.randn_like(out)
    work = 10 * q.numel() * tokens / (2e12 if causal else 1e12)
    return work, "TFLOP/s", lambda: torch.autograd.grad(out, (q, k, v), d_out, retain_graph=True)[0], None, {}


def rms_norm(rows: int, columns: int) -> Workload:
    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, [columns], weight, EPSILON)

    fused = partial(liger.liger_rms_norm, eps=EPSILON)
    return with_peers(10 * rows * columns / 1e9, "GB/s", plain, fused, [rand(rows, columns), rand(columns)], [rand(rows, columns)])


def layer_norm(rows: int, columns: int) -> Workload:
    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, [columns], weight, bias, EPSILON)

    fused = partial(liger.liger_layer_norm, eps=EPSILON)
    return with_peers(10 * rows * columns / 1e9, "GB/s", plain, fused, [rand(rows, columns), rand(columns), rand(columns)], [rand(rows, columns)])


def silu_mul(rows: int, columns: int) -> Workload:
    gate, up, dy = (rand(rows, columns) for _ in range(3))
    return with_peers(16 * rows * columns / 1e9, "GB/s", lambda gate, up: F.silu(gate) * up, liger.liger_swiglu, [gate, up], [dy])


def rotary(tokens: int, heads: int, size: int) -> Workload:
    """A fifth of the heads are the keys'. They lie as a projection leaves them."""

    def queries_and_keys() -> list[Tensor]:
        return [rand(1, tokens, count, size).transpose(1, 2) for count in (heads - heads // 5, heads // 5)]

    inputs = queries_and_keys()
    angles = torch.outer(torch.arange(tokens), 1e4 ** -(torch.arange(0, size, 2) / size)).repeat(1, 1, 2)
    cos, sin = (table.to(inputs[0]) for table in (angles.cos(), angles.sin()))

    def plain(*both: Tensor) -> tuple[Tensor, ...]:
        return tuple(x * cos + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin for x in both)

    fused = partial(liger.liger_rope, cos=cos, sin=sin)
    return with_peers(8 * tokens * heads * size / 1e9, "GB/s", plain, fused, inputs, queries_and_keys())


def targets_beside(rows: Tensor, classes: int) -> Tensor:
    return torch.arange(len(rows), device=rows.device) * 7919 % classes


def cross_entropy(rows: int, classes: int) -> Workload:
    logits = rand(rows, classes)
    targets = targets_beside(logits, classes)
    fused = partial(liger.liger_cross_entropy, target=targets, in_place=True)
    return with_peers(4 * rows * classes / 1e9, "GB/s", lambda logits: F.cross_entropy(logits.float(), targets), fused, [logits], None)


def linear_loss(rows: int, width: int, classes: int, _rows_at_once: int) -> Workload:
    x = rand(rows, width)
    targets = targets_beside(x, classes)

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(x, weight).float(), targets)

    fused = partial(liger.liger_fused_linear_cross_entropy, target=targets)
    return with_peers(6 * rows * width * classes / 1e12, "TFLOP/s", plain, fused, [x, rand(classes, width) / width**0.5], None)


def adamw(layers: int, width: int, key_width: int, hidden: int, vocabulary: int) -> Workload:
    all_rows = [vocabulary, *[1, width, key_width, key_width, width, 1, hidden, hidden, hidden] * layers, 1]
    weights = [rand(rows, width).float() for rows in all_rows]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    optimizer = torch.optim.AdamW(weights, lr=0.1, fused=True)

    def step() -> Tensor:
        optimizer.step()
        return weights[-1]

    return 28 * sum(all_rows) * width / 1e9, "GB/s", step, None, {}


ATTENTION = [(4, 32, 4096, 128, 0), (4, 32, 4096, 128, 1), (8, 32, 2048, 64, 0), (8, 32, 2048, 64, 1)]
NORMS = [(32768, 4096), (16384, 2048), (65536, 768)]
KINDS: dict[str, tuple[Callable[..., Workload], Sequence[tuple[int, ...]]]] = {
    "attention bf16": (attention, ATTENTION),
    "reproducible bf16": (attention, ATTENTION),
    "rms_norm bf16": (rms_norm, NORMS),
    "layer_norm bf16": (layer_norm, NORMS),
    "silu_mul bf16": (silu_mul, [(16384, 14336), (16384, 8192)]),
    "rotary bf16": (rotary, [(16384, 40, 128), (16384, 40, 64)]),
    "cross_entropy bf16": (cross_entropy, [(4096, 128256), (4096, 50304), (16384, 32000)]),
    "linear_loss bf16": (linear_loss, [(8192, 2048, 128256, 2048), (8192, 4096, 128256, 2048), (8192, 2048, 128256, 256)]),
    "adamw f32": (adamw, [(30, 576, 192, 1536, 49152), (16, 2048, 512, 8192, 128256)]),
}

WORKLOADS = {f"training {kind} {'x'.join(map(str, shape))}": partial(make, *shape) for kind, (make, shapes) in KINDS.items() for shape in shapes}

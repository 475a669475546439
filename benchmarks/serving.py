"""PyTorch's side of the workloads in src/serving.rs, which says what the numbers of each shape are."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.attention.varlen import varlen_attn

Run = Callable[[], torch.Tensor]
# As in peers.py: the units of work, their name, PyTorch's run, no output buffer, and other runs.
Workload = tuple[float, str, Run, None, dict[tuple[str, str], Run]]


def rand(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def integers(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def paged(sequences: int, tokens: int, heads: int, key_heads: int, size: int, _page_size: int) -> Workload:
    """cuDNN has the same keys without pages."""
    q = rand(sequences, heads, 1, size)
    k, v = (rand(sequences, key_heads, tokens, size) for _ in range(2))

    def cudnn() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    return 4 * k.numel() / 1e9, "GB/s", cudnn, None, {}


def packed(heads: int, key_heads: int, size: int, window: int) -> Workload:
    lengths = [sequence * 997 % 4096 for sequence in range(1, 17)]
    tokens = sum(lengths)
    offsets = integers([0, *itertools.accumulate(lengths)])
    q, k, v = rand(tokens, heads, size), rand(tokens, key_heads, size), rand(tokens, key_heads, size)
    flash = partial(varlen_attn, q, k, v, offsets, offsets, max(lengths), max(lengths), window_size=(window - 1, 0))

    sequence_of = torch.repeat_interleave(integers(lengths))

    def sees(_batch: torch.Tensor, _head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return (sequence_of[query] == sequence_of[key]) & (key <= query) & (query - key < window)

    mask = torch.compile(create_block_mask, dynamic=False)(sees, None, None, tokens, tokens)
    compiled = torch.compile(flex_attention, dynamic=False)
    by_head = [tensor.transpose(0, 1)[None] for tensor in (q, k, v)]

    def flex() -> torch.Tensor:
        return compiled(*by_head, block_mask=mask, enable_gqa=True)[0].transpose(0, 1)

    pairs = sum(min(position + 1, window) for length in lengths for position in range(length))
    return 4 * pairs * heads * size / 1e12, "TFLOP/s", flash, None, {("flex_attention", ""): flex}


def grouped(rows: int, experts: int, n: int, k: int) -> Workload:
    ends = integers([rows * e * (e + experts) // (2 * experts**2) for e in range(1, experts + 1)])
    product = partial(torch._grouped_mm, rand(rows, k), rand(experts, n, k).transpose(1, 2), offs=ends)
    return 2 * rows * n * k / 1e12, "TFLOP/s", product, None, {}


def int4(rows: int, n: int, k: int) -> Workload:
    group = 128
    pairs = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
    weights = torch._convert_weight_to_int4pack(pairs, 8)
    product = partial(torch._weight_int4pack_mm, rand(rows, k), weights, group, rand(k // group, n, 2))
    return pairs.numel() / 1e9, "GB/s", product, None, {}


def sampling(rows: int, tokens: int) -> Workload:
    logits = rand(rows, tokens) * 3

    def draw() -> torch.Tensor:
        best, ids = logits.topk(50)
        shares = (best.float() / 0.8).softmax(1)
        kept = shares * (shares.cumsum(1) - shares < 0.9)
        return ids.gather(1, torch.multinomial(kept, 1))

    return 2 * logits.numel() / 1e9, "GB/s", draw, None, {}


SHAPES: dict[Callable[..., Workload], list[tuple[int, ...]]] = {
    paged: [(32, 4096, 32, 8, 128, 16), (32, 4096, 32, 8, 128, 64), (8, 16384, 64, 8, 128, 256), (64, 2048, 14, 2, 64, 32)],
    packed: [(32, 8, 128, 4096), (32, 8, 128, 1024), (14, 2, 64, 512)],
    grouped: [(16384, 8, 14336, 4096), (512, 8, 14336, 4096), (16384, 64, 1408, 2048), (32768, 128, 768, 2048)],
    int4: [(1, 14336, 4096), (16, 14336, 4096), (1, 4096, 14336), (4, 4096, 4096)],
    sampling: [(1, 128256), (64, 128256), (256, 32000)],
}

WORKLOADS = {
    f"serving {kind.__name__} bf16 {'x'.join(map(str, shape))}": partial(kind, *shape)
    for kind, shapes in SHAPES.items()
    for shape in shapes
}

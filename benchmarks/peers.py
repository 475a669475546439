#!/usr/bin/env python3
"""Time the peers on the project's benchmark workloads, on the GPU at hand.

Peers: PyTorch (cuBLAS, cuDNN, ATen, torch.compile), Liger, Triton and cuTile Python, each tile peer at
the best of a few configurations. Every result is checked against PyTorch first.

    python3 peers.py [--only gemm,attention] [--json FILE]

docs/performance.md gives the method, which is that of src/measure.rs and src/host.rs.
"""

import argparse
import json
import math
import os
import statistics
import time

import cuda.tile as ct
import serving
import torch
import torch.nn.functional as F
import training
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel

Const = ct.Constant[int]
BF16 = torch.bfloat16
EPS = 1e-5
LOG2_E = math.log2(math.e)


@ct.kernel
def ct_add(x, y, out, T: Const):
    i = (ct.bid(0),)
    ct.store(out, i, ct.load(x, i, (T,)) + ct.load(y, i, (T,)))


@ct.kernel
def ct_transpose(x, out, T: Const):
    i, j = ct.bid(0), ct.bid(1)
    ct.store(out, (j, i), ct.transpose(ct.load(x, (i, j), (T, T))))


@ct.kernel
def ct_softmax(x, out, N: Const):
    i = ct.bid(0) * N + ct.arange(N, dtype=ct.int32)
    row = ct.gather(x, i, check_bounds=False).astype(ct.float32)
    e = ct.exp2(row * LOG2_E - ct.max(row, 0, keepdims=True) * LOG2_E, flush_to_zero=True)
    share = ct.truediv(1.0, ct.sum(e, 0, keepdims=True), rounding_mode=ct.RoundingMode.APPROX)
    ct.scatter(out, i, (e * share).astype(out.dtype), check_bounds=False)


@ct.kernel
def ct_rms_norm(x, w, out, N: Const):
    col = ct.arange(N, dtype=ct.int32)
    i = ct.bid(0) * N + col
    row = ct.gather(x, i, check_bounds=False).astype(ct.float32)
    scale = ct.rsqrt(ct.sum(row * row, 0, keepdims=True) * (1.0 / N) + EPS)
    gain = ct.gather(w, col, check_bounds=False).astype(ct.float32)
    ct.scatter(out, i, (row * scale * gain).astype(out.dtype), check_bounds=False)


@ct.kernel
def ct_gemm(a, b, c, M: Const, N: Const, K: Const):
    rows, cols = ct.cdiv(a.shape[0], M), ct.cdiv(b.shape[1], N)
    for index in range(ct.bid(0), rows * cols, ct.num_blocks(0)):
        band, within = index // (8 * cols), index % (8 * cols)
        height = min(rows - band * 8, 8)
        i, j = band * 8 + within % height, within // height
        acc = ct.zeros((M, N), ct.float32)
        for k in range(ct.cdiv(a.shape[1], K)):
            lhs = ct.load(a, (i, k), (M, K), padding_mode=ct.PaddingMode.ZERO)
            rhs = ct.load(b, (k, j), (K, N), padding_mode=ct.PaddingMode.ZERO)
            acc = ct.mma(lhs, rhs, acc)
        ct.store(c, (i, j), acc.astype(c.dtype))


@ct.kernel
def ct_attention(q, k, v, out, scale: float, M: Const, N: Const, D: Const, CAUSAL: ct.Constant[bool]):
    i, head = ct.bid(0), ct.bid(1)
    query = ct.load(q, (head, i, 0), (1, M, D)).reshape((M, D))
    peak = ct.full((M, 1), -math.inf, ct.float32)
    total = ct.zeros((M, 1), ct.float32)
    acc = ct.zeros((M, D), ct.float32)
    steps = ct.cdiv((i + 1) * M, N) if CAUSAL else ct.cdiv(k.shape[1], N)
    for j in range(steps):
        key = ct.load(k, (head, 0, j), (1, D, N), order=(0, 2, 1), latency=2).reshape((D, N))
        score = ct.mma(query, key, ct.zeros((M, N), ct.float32))
        if CAUSAL and j >= i * M // N:
            row = (i * M + ct.arange(M, dtype=ct.int32))[:, None]
            col = (j * N + ct.arange(N, dtype=ct.int32))[None, :]
            score += ct.where(row >= col, 0.0, -math.inf)
        new_peak = max(peak, ct.max(score, 1, keepdims=True) * scale)
        p = ct.exp2(score * scale - new_peak, flush_to_zero=True)
        decay = ct.exp2(peak - new_peak, flush_to_zero=True)
        total = total * decay + ct.sum(p, 1, keepdims=True)
        value = ct.load(v, (head, j, 0), (1, N, D), latency=4).reshape((N, D))
        acc = ct.mma(p.astype(q.dtype), value, acc * decay)
        peak = new_peak
    ct.store(out, (head, i, 0), (acc * (1.0 / total)).reshape((1, M, D)).astype(out.dtype))


@triton.jit
def tl_add(x, y, out, n, T: tl.constexpr):
    i = tl.program_id(0) * T + tl.arange(0, T)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def tl_transpose(x, out, n, T: tl.constexpr):
    i = (tl.program_id(0) * T + tl.arange(0, T))[:, None]
    j = (tl.program_id(1) * T + tl.arange(0, T))[None, :]
    tl.store(out + j * n + i, tl.load(x + i * n + j))


@triton.jit
def tl_softmax(x, out, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + i).to(tl.float32)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(out + i, e / tl.sum(e, 0))


@triton.jit
def tl_rms_norm(x, w, out, N: tl.constexpr, EPS: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + i).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / N + EPS)
    tl.store(out + i, row * scale * tl.load(w + tl.arange(0, N)))


@triton.jit
def tl_gemm(a, b, c, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    cols = n // N
    i, j = tl.swizzle2d(tl.program_id(0) // cols, tl.program_id(0) % cols, n // M, cols, 8)
    row, col, inner = i * M + tl.arange(0, M), j * N + tl.arange(0, N), tl.arange(0, K)
    lhs, rhs = a + row[:, None] * n + inner[None, :], b + inner[:, None] * n + col[None, :]
    acc = tl.zeros((M, N), tl.float32)
    for _ in range(n // K):
        acc = tl.dot(tl.load(lhs), tl.load(rhs), acc)
        lhs += K
        rhs += K * n
    tl.store(c + row[:, None] * n + col[None, :], acc)


@triton.jit
def tl_attention(q, k, v, out, scale, s, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr):
    i, base = tl.program_id(0), tl.program_id(1) * s * D
    row, d = i * M + tl.arange(0, M), tl.arange(0, D)
    query = tl.load(q + base + row[:, None] * D + d[None, :])
    peak = tl.full((M,), -float("inf"), tl.float32)
    total = tl.zeros((M,), tl.float32)
    acc = tl.zeros((M, D), tl.float32)
    for start in range(0, (i + 1) * M if CAUSAL else s, N):
        col = start + tl.arange(0, N)
        score = tl.dot(query, tl.load(k + base + col[None, :] * D + d[:, None])) * scale
        if CAUSAL:
            score = tl.where(row[:, None] >= col[None, :], score, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        p = tl.exp2(score - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(p, 1)
        value = tl.load(v + base + col[:, None] * D + d[None, :])
        acc = tl.dot(p.to(value.dtype), value, acc * decay[:, None])
        peak = new_peak
    tl.store(out + base + row[:, None] * D + d[None, :], acc / total[:, None])


@triton.jit
def tl_layer_norm(x, w, b, out, N: tl.constexpr, EPS: tl.constexpr):
    col = tl.arange(0, N)
    i = tl.program_id(0) * N + col
    row = tl.load(x + i).to(tl.float32)
    row -= tl.sum(row, 0) / N
    tl.store(out + i, row * tl.rsqrt(tl.sum(row * row, 0) / N + EPS) * tl.load(w + col) + tl.load(b + col))


@triton.jit
def tl_add_rms_norm(x, residual, w, out, N: tl.constexpr, EPS: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    total = tl.load(x + i) + tl.load(residual + i)
    tl.store(residual + i, total)
    row = total.to(tl.float32)
    tl.store(out + i, row * tl.rsqrt(tl.sum(row * row, 0) / N + EPS) * tl.load(w + tl.arange(0, N)))


@triton.jit
def tl_silu_mul(gate, up, out, T: tl.constexpr):
    i = tl.program_id(0) * T + tl.arange(0, T)
    g = tl.load(gate + i).to(tl.float32)
    tl.store(out + i, g * tl.sigmoid(g) * tl.load(up + i))


@triton.jit
def tl_wide_softmax(x, out, n, T: tl.constexpr):
    base, col = tl.program_id(0) * n, tl.arange(0, T)
    peak, total = -float("inf"), 0.0
    for start in range(0, n, T):
        row = tl.load(x + base + start + col, start + col < n, -float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(row, 0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(row - new_peak), 0)
        peak = new_peak
    for start in range(0, n, T):
        row = tl.load(x + base + start + col, start + col < n).to(tl.float32)
        tl.store(out + base + start + col, tl.exp(row - peak) / total, start + col < n)


def rand(*shape, dtype=BF16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def tile(kernel, grid, *args, **hints):
    """A closure that launches a cuTile Python kernel."""
    kernel = kernel.replace_hints(**hints) if hints else kernel
    stream = torch.cuda.current_stream()
    return lambda: ct.launch(stream, grid, kernel, args)


def jit(kernel, grid, *args, **options):
    """A closure that launches a Triton kernel."""
    return lambda: kernel[grid](*args, **options)


def compiled(function, *args):
    """The run of `function` under torch.compile."""
    function = torch.compile(function, dynamic=False)
    return {("torch.compile", ""): lambda: function(*args)}


# A workload returns (units of work, unit name, PyTorch closure, output buffer, other runs).
# A run that returns a tensor gives its result that way, and not in the output buffer.


def add():
    n = 1 << 28
    x, y, out = (rand(n, dtype=torch.float32) for _ in range(3))
    runs = {("cutile-python", t): tile(ct_add, (n // t,), x, y, out, t) for t in (1024, 4096)}
    runs |= {("triton", t): jit(tl_add, (n // t,), x, y, out, n, t) for t in (1024, 4096)}
    return 12 * n / 1e9, "GB/s", lambda: x + y, out, runs


def transpose():
    n = 16384
    x, out = rand(n, n), rand(n, n)
    runs = {("cutile-python", t): tile(ct_transpose, (n // t, n // t), x, out, t) for t in (64, 128)}
    runs |= {("triton", t): jit(tl_transpose, (n // t, n // t), x, out, n, t) for t in (64, 128)}
    return 4 * n * n / 1e9, "GB/s", lambda: x.t().contiguous(), out, runs


def row_wise(ct_kernel, tl_kernel, reference, weights, *tl_constants):
    m, n = 32768, 4096
    x, out = rand(m, n), rand(m, n)
    args = (x.view(-1), *weights, out.view(-1), n)
    runs = {("cutile-python", w): tile(ct_kernel, (m,), *args, num_worker_warps=w) for w in (4, 8)}
    runs |= {("triton", w): jit(tl_kernel, (m,), *args, *tl_constants, num_warps=w) for w in (4, 8)}
    return 4 * m * n / 1e9, "GB/s", lambda: reference(x), out, runs


def softmax():
    return row_wise(ct_softmax, tl_softmax, lambda x: x.softmax(1), ())


def rms_norm():
    w = rand(4096)
    return row_wise(ct_rms_norm, tl_rms_norm, lambda x: F.rms_norm(x, w.shape, w, EPS), (w,), EPS)


def softmax_f32():
    m, n = 32768, 4096
    x, out = rand(m, n, dtype=torch.float32), rand(m, n, dtype=torch.float32)
    runs = {("triton", w): jit(tl_softmax, (m,), x, out, n, num_warps=w) for w in (4, 8, 16)}
    return 8 * m * n / 1e9, "GB/s", lambda: x.softmax(1), out, runs


def wide_softmax():
    m, n = 4096, 50257
    x, out = rand(m, n), rand(m, n)
    runs = {
        ("triton", (t, w)): jit(tl_wide_softmax, (m,), x, out, n, t, num_warps=w)
        for t, w in [(4096, 8), (8192, 16), (16384, 32)]
    }
    return 4 * m * n / 1e9, "GB/s", lambda: x.softmax(1), out, runs | compiled(lambda x: x.softmax(1), x)


def layer_norm():
    m, n = 32768, 4096
    x, out, w, b = rand(m, n), rand(m, n), rand(n), rand(n)
    norm = lambda x, w, b: F.layer_norm(x, (n,), w, b, EPS)
    runs = {("triton", k): jit(tl_layer_norm, (m,), x, w, b, out, n, EPS, num_warps=k) for k in (4, 8)}
    return 4 * m * n / 1e9, "GB/s", lambda: norm(x, w, b), out, runs | compiled(norm, x, w, b)


def add_rms_norm():
    m, n = 32768, 4096
    x, residual, out, w = rand(m, n), rand(m, n), rand(m, n), rand(n)

    def norm(x, residual, w):
        total = x + residual
        return F.rms_norm(total, (n,), w, EPS), total

    # Triton's runs come last, each on its own residual, since they update it in place.
    fused = torch.compile(norm, dynamic=False)
    runs = {("torch.compile", ""): lambda: fused(x, residual, w)[0]}
    runs |= {("triton", k): jit(tl_add_rms_norm, (m,), x, residual.clone(), w, out, n, EPS, num_warps=k) for k in (4, 8)}
    return 8 * m * n / 1e9, "GB/s", lambda: norm(x, residual, w)[0], out, runs


def silu_mul():
    m, n = 32768, 4096
    gate, up, out = rand(m, n), rand(m, n), rand(m, n)
    product = lambda gate, up: F.silu(gate) * up
    runs = {("triton", t): jit(tl_silu_mul, (m * n // t,), gate, up, out, t) for t in (1024, 4096)}
    return 6 * m * n / 1e9, "GB/s", lambda: product(gate, up), out, runs | compiled(product, gate, up)


def linear(m, n, k):
    x, w = rand(m, k), rand(n, k)
    return 2 * m * n * k / 1e12, "TFLOP/s", lambda: F.linear(x, w), None, {}


def gemm_f32_result():
    n = 4096
    a, b = rand(n, n), rand(n, n)
    return 2 * n**3 / 1e12, "TFLOP/s", lambda: torch.mm(a, b, out_dtype=torch.float32), None, {}


def gemm_fp8():
    n = 4096
    a, b = (rand(n, n).to(torch.float8_e4m3fn) for _ in range(2))
    one = torch.ones((), device="cuda")
    return 2 * n**3 / 1e12, "TFLOP/s", lambda: torch._scaled_mm(a, b.t(), one, one, out_dtype=BF16), None, {}


def gemm_tf32():
    n = 4096
    a, b = (rand(n, n).float() for _ in range(2))

    def product():
        torch.set_float32_matmul_precision("high")
        result = a @ b.t()
        torch.set_float32_matmul_precision("highest")
        return result

    return 2 * n**3 / 1e12, "TFLOP/s", product, None, {}


def gemm_bias_gelu():
    n = 4096
    x, w, bias = rand(n, n), rand(n, n) / 64, rand(n)
    layer = lambda x, w, bias: F.gelu(F.linear(x, w, bias), approximate="tanh")
    runs = {("cublaslt", ""): lambda: torch._addmm_activation(bias, x, w.t(), use_gelu=True)}
    return 2 * n**3 / 1e12, "TFLOP/s", lambda: layer(x, w, bias), None, runs | compiled(layer, x, w, bias)


def gemm(n):
    a, b, c = rand(n, n), rand(n, n), rand(n, n)
    sms = torch.cuda.get_device_properties().multi_processor_count
    runs = {
        ("cutile-python", (tm, tn, 64, ctas)): tile(
            ct_gemm, (sms // ctas,), a, b, c, tm, tn, 64, num_ctas=ctas, occupancy=1, num_worker_warps=8
        )
        for tm, tn, ctas in [(128, 256, 1), (256, 256, 2)]
    }
    runs |= {
        ("triton", s): jit(tl_gemm, (n // 128 * (n // 256),), a, b, c, n, 128, 256, 64, num_warps=8, num_stages=s)
        for s in (3, 4)
    }
    return 2 * n**3 / 1e12, "TFLOP/s", lambda: a @ b, c, runs


def attention(causal):
    heads, s, d = 4 * 32, 4096, 128
    q, k, v, out = (rand(heads, s, d) for _ in range(4))
    scale = LOG2_E / math.sqrt(d)

    def cudnn():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]

    runs = {
        ("cutile-python", (m, n, occupancy, warps)): tile(
            ct_attention, (s // m, heads), q, k, v, out, scale, m, n, d, causal,
            occupancy=occupancy, num_worker_warps=warps,
        )
        for m, n, occupancy, warps in [(64, 128, 2, None), (128, 64, 2, None), (128, 128, 1, 8), (128, 64, 1, 8)]
    }
    runs |= {
        ("triton", n): jit(
            tl_attention, (s // 128, heads), q, k, v, out, scale, s, 128, n, d, causal, num_warps=8, num_stages=3
        )
        for n in (64, 128)
    }
    return 4 * heads * s * s * d / (2 if causal else 1) / 1e12, "TFLOP/s", cudnn, out, runs


# Rows, outputs and inputs of linear layers in language models.
LINEAR_SHAPES = [
    (1, 4096, 4096),
    (16, 14336, 4096),
    (64, 4096, 14336),
    (128, 4096, 4096),
    (512, 6144, 4096),
    (1000, 3000, 2000),
    (1024, 50257, 768),
    (2048, 14336, 4096),
    (4096, 4096, 14336),
    (8192, 768, 3072),
]

WORKLOADS = {
    "add f32 2^28": add,
    "transpose bf16 16384^2": transpose,
    "softmax bf16 32768x4096": softmax,
    "rms_norm bf16 32768x4096": rms_norm,
    "layer_norm bf16 32768x4096": layer_norm,
    "add_rms_norm bf16 32768x4096": add_rms_norm,
    "silu_mul bf16 32768x4096": silu_mul,
    "softmax bf16 4096x50257": wide_softmax,
    "plain softmax f32 32768x4096": softmax_f32,
    "plain gemm bf16 to f32 4096^3": gemm_f32_result,
    "gemm+bias+gelu bf16 4096^3": gemm_bias_gelu,
    **{"linear bf16 {}x{}x{}".format(*shape): lambda shape=shape: linear(*shape) for shape in LINEAR_SHAPES},
    "gemm bf16 4096^3": lambda: gemm(4096),
    "gemm bf16 8192^3": lambda: gemm(8192),
    "gemm fp8 to bf16 4096^3": gemm_fp8,
    "gemm tf32 to f32 4096^3": gemm_tf32,
    "attention bf16 4x32x4096x128": lambda: attention(False),
    "attention causal bf16 4x32x4096x128": lambda: attention(True),
    # Every sequence has its full length, so cuDNN does the same work with no lengths.
    "attention causal with lengths bf16 4x32x4096x128": lambda: (*attention(True)[:4], {}),
    **serving.WORKLOADS,
    **training.WORKLOADS,
}


FLUSH = torch.empty(64 << 20, dtype=torch.int32, device="cuda")


# About what a flush takes, which hides as much of the host's time.
FLUSH_SECONDS = 60e-6
GREATEST_CLOCK = 2e9


def timed(run, count, head_start=0):
    """The seconds that each of `count` runs takes, and that they take in all with the flushes.

    Before each, the GPU idles for `head_start` cycles, in which the host can queue the whole run.
    """
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        if head_start:
            torch.cuda._sleep(head_start)
        FLUSH.zero_()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in events], events[0][1].elapsed_time(events[-1][1]) / 1e3


def rates(work, run):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    run()
    peak = torch.cuda.max_memory_allocated() - before
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    on_host = time.perf_counter() - start
    each = timed(run, 6)[1] / 5
    # Through autograd, Python can take longer than the kernels. That is no part of their speed.
    is_host_bound = on_host > max(each / 2, FLUSH_SECONDS)
    head_start = int(2 * on_host * GREATEST_CLOCK) if is_host_bound else 0
    each += head_start / GREATEST_CLOCK

    def median(rest, skipped, counted):
        time.sleep(rest)
        skipped = int(skipped / each)
        return statistics.median(timed(run, skipped + 1 + int(counted / each), head_start)[0][skipped:])

    return {"rate": work / min(median(0.2, 0.005, 0.02) for _ in range(3)), "sustained": work / median(0, 0.2, 0.1), "bytes": peak}


def measure(name):
    work, unit, reference, out, runs = WORKLOADS[name]()
    expected = reference().float()
    rows = [dict(workload=name, peer="pytorch", config="", unit=unit, **rates(work, reference))]
    for (peer, config), run in runs.items():
        if out is not None:
            out.fill_(math.nan)
        result = run()
        result = result if isinstance(result, torch.Tensor) else out
        error = ((result.float() - expected).norm() / expected.norm()).item()
        if not error < 1e-2:
            raise SystemExit(f"{name}: {peer} {config} is wrong (relative error {error})")
        rows.append(dict(workload=name, peer=peer, config=str(config), unit=unit, **rates(work, run)))
    return rows


def launch_overhead():
    x, y, out = (rand(1024, dtype=torch.float32) for _ in range(3))
    runs = {
        "pytorch": lambda: torch.add(x, y, out=out),
        "cutile-python": tile(ct_add, (8,), x, y, out, 128),
        "triton": jit(tl_add, (8,), x, y, out, 1024, 128),
    }
    for peer, run in runs.items():
        run()
        batches = []
        for _ in range(101):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                run()
            batches.append((time.perf_counter() - start) / 200 * 1e6)
        yield {"workload": "launch", "peer": peer, "config": "", "rate": statistics.median(batches), "unit": "us"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="comma-separated prefixes of workload names")
    parser.add_argument("--json", help="write every configuration's result here")
    options = parser.parse_args()
    wanted = tuple(options.only.split(","))
    os.environ.pop("CUDA_HOME", None)  # tileiras would look for ptxas and libnvvm there

    rows = [row for name in WORKLOADS if name.startswith(wanted) for row in measure(name)]
    if "launch".startswith(wanted):
        rows += launch_overhead()
    if options.json:
        with open(options.json, "w") as file:
            json.dump({"gpu": torch.cuda.get_device_name(), "rows": rows}, file, indent=1)

    print(torch.cuda.get_device_name())
    best = {}
    for row in rows:
        key = row["workload"], row["peer"]
        if key not in best or row["rate"] > best[key]["rate"]:
            best[key] = row
    for row in best.values():
        print(f"{row['workload']:50}{row['peer']:15}{row['rate']:9.1f} {row['unit']:8}{row['config']}")


if __name__ == "__main__":
    main()

"""PyTorch's side of drawn.py. It cuts the same operands from the same values as src/drawn.rs does."""

import array
import math
import statistics
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F

# These are as in src/drawn.rs.
POOL_BYTES = 1 << 31
OPERAND_ALIGNMENT = 128
SAMPLES = 256
RUNS = 11
EPSILON = 1e-5
POSITIONS = 1024

DEVICE = "cuda"
# Its result has the elements in the order in which ours lie in memory.
Call = Callable[[], torch.Tensor]


class Operands:
    """Cuts one operand after another from a pool of values."""

    def __init__(self, pool: torch.Tensor, dtype: torch.dtype, used: int = 0) -> None:
        self.pool = pool
        self.dtype = dtype
        self.used = used

    def take(self, *shape: int) -> torch.Tensor:
        start = self.used
        end = start + math.prod(shape)
        self.used = end + -end % OPERAND_ALIGNMENT
        return self.pool[start:end].view(shape).to(self.dtype)

    def take_swapped(self, shape: Sequence[int], first: int, flag: str) -> torch.Tensor:
        """With the flag `t`, axes `first` and `first + 1` lie in memory the other way round."""
        if flag != "t":
            return self.take(*shape)
        return self.take(*shape[:first], shape[first + 1], shape[first], *shape[first + 2 :]).transpose(first, first + 1)


def ids(count: int, bound: int) -> torch.Tensor:
    return torch.arange(count, device=DEVICE) * 7919 % bound


def line(function: str, operands: Operands, length: int) -> Call:
    a = operands.take(length)
    b = operands.take(length)
    calls: dict[str, Call] = {"map": a.square, "zip_map": lambda: a * b, "add": lambda: a + b}
    return calls[function]


def rows(function: str, operands: Operands, flag: str, shape: Sequence[int]) -> Call:
    x = operands.take_swapped(shape, 0, flag)
    # These take an axis, so they get the tensor as it lies.
    stored, axis = (x.T, 0) if flag == "t" else (x, 1)
    along = {"sum": torch.sum, "min": torch.amin, "max": torch.amax, "argmax": torch.argmax, "cumsum": torch.cumsum, "softmax": torch.softmax}
    if function in along:
        return lambda: along[function](stored, axis)
    if function == "transpose":
        return lambda: x.T.clone(memory_format=torch.contiguous_format)
    if function == "embedding":
        chosen = ids(shape[0], shape[0]).int()
        return lambda: F.embedding(chosen, x)
    if function == "cross_entropy":
        targets = ids(*shape)
        return lambda: F.cross_entropy(x, targets, reduction="none")
    if function == "silu_mul":
        up = operands.take(*shape)
        return lambda: F.silu(x) * up
    weight = operands.take(shape[1])
    if function == "rms_norm":
        return lambda: F.rms_norm(x, weight.shape, weight, EPSILON)
    if function == "layer_norm":
        bias = operands.take(shape[1])
        return lambda: F.layer_norm(x, weight.shape, weight, bias, EPSILON)
    residual = operands.take(*shape).clone()
    return lambda: F.rms_norm(residual.add_(x), weight.shape, weight, EPSILON)


def rotary(operands: Operands, floats: Operands, tokens: int, heads: int, half: int) -> Call:
    tables = [floats.take(POSITIONS, 1, half).to(operands.dtype) for _ in range(2)]
    operands.used = floats.used
    low, high = operands.take(tokens, heads, 2 * half).chunk(2, -1)
    positions = ids(tokens, POSITIONS)

    def turn() -> torch.Tensor:
        cos, sin = (table[positions] for table in tables)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    return turn


def product(function: str, operands: Operands, flags: str, extents: Sequence[int]) -> Call:
    *batches, m, n, k = extents
    a = operands.take_swapped([*batches, m, k], len(batches), flags[0])
    b = operands.take_swapped([*batches, k, n], len(batches), flags[1])
    if function == "matmul_fused":
        bias = operands.take(n)
        return lambda: torch.addmm(bias, a, b).relu_()
    return lambda: a @ b


def attention(function: str, operands: Operands, flags: str, extents: Sequence[int]) -> Call:
    sequences, key_heads, group, tokens, size = extents
    k, v = (operands.take_swapped([sequences, key_heads, tokens, size], 1, flags[0]) for _ in range(2))
    if function == "attention":
        q = operands.take_swapped([sequences, key_heads * group, tokens, size], 1, flags[0])
    else:
        q = operands.take(sequences, key_heads * group, 1, size)
    return lambda: F.scaled_dot_product_attention(q, k, v, is_causal=flags.endswith("c"), enable_gqa=group > 1)


class Peer:
    def __init__(self, values: "array.array[float]") -> None:
        self.gpu: str = torch.cuda.get_device_name()
        period = torch.frombuffer(values, dtype=torch.float32).to(DEVICE)
        periods = {"f32": period, "bf16": period.bfloat16()}
        self.pools = {element: once.repeat(POOL_BYTES // once.nbytes) for element, once in periods.items()}
        self.flush = torch.empty(64 << 20, dtype=torch.int32, device=DEVICE)

    def call(self, function: str, element: str, flags: str, extents: Sequence[int], dtype: torch.dtype | None = None) -> Call:
        pool = self.pools[element]
        operands = Operands(pool, dtype or pool.dtype)
        if function in ("map", "zip_map", "add"):
            return line(function, operands, *extents)
        if function == "rotary":
            return rotary(operands, Operands(self.pools["f32"], torch.float32), *extents)
        if "matmul" in function:
            return product(function, operands, flags, extents)
        if "attention" in function:
            return attention(function, operands, flags, extents)
        return rows(function, operands, flags, extents)

    def expected(self, function: str, element: str, flags: str, extents: Sequence[int]) -> list[float] | str:
        """Samples of the result in `f64`, or why there is none. Attention keeps its type, since in `f64` it stores every score."""
        try:
            result = self.call(function, element, flags, extents)()
            if "attention" not in function:
                result = self.call(function, element, flags, extents, torch.float64)()
            flat = result.reshape(-1)
            steps = torch.arange(SAMPLES, device=DEVICE) * 2_654_435_761 % len(flat)
            return list(map(float, flat[len(flat) - 1 - steps].tolist()))
        except RuntimeError as error:
            return str(error).splitlines()[0]

    def seconds(self, function: str, element: str, flags: str, extents: Sequence[int]) -> float:
        """The median time of a call, with the L2 cache flushed before each."""
        call = self.call(function, element, flags, extents)

        def times(runs: int) -> list[float]:
            events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
            for start, end in events:
                self.flush.zero_()
                start.record()
                call()
                end.record()
            torch.cuda.synchronize()
            return [start.elapsed_time(end) / 1e3 for start, end in events]

        # More runs of a call that is this slow would only cost time.
        first = min(times(2))
        return first if first > 0.02 else statistics.median(times(RUNS))

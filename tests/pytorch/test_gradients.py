"""Each operation beside the same work by PyTorch's own operations, in `float64`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pytest
import tile_layers
import torch
import torch.nn.functional as F
import trials
from torch import Tensor


class Maker(NamedTuple):
    """Makes the tensors of one test."""

    device: str
    dtype: torch.dtype

    def constant(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device).to(self.dtype)

    def __call__(self, *shape: int) -> Tensor:
        return self.constant(*shape).requires_grad_()

    def heads(self, batch: int, heads: int, tokens: int, size: int) -> Tensor:
        """Laid out as a model's projections leave them."""
        return self.constant(batch, tokens, heads, size).transpose(1, 2).requires_grad_()

    def targets(self, classes: int, *shape: int) -> Tensor:
        targets = torch.randint(classes, shape, device=self.device)
        targets.view(-1)[1] = -100
        return targets


class Case(NamedTuple):
    module: Any
    name: str
    arguments: Callable[[Maker], tuple[Any, ...]]
    reference: Callable[..., Any]
    takes_halves: bool = True


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)[:, None]
    return torch.cat([turned.real, turned.imag], -1)


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    queries, keys = q.shape[2], k.shape[2]
    seen = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries if causal else keys)
    return F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none").view(targets.shape)


def affine(x: Tensor, factor: float, negates: bool, bias: Tensor | None = None) -> Tensor:
    return x * (-factor if negates else factor) + (0 if bias is None else bias)


CASES = [
    Case(tile_layers, "rms_norm", lambda new: (new(2, 5, 70), new(70), 1e-3), lambda x, w, e: F.rms_norm(x, (70,), w, e)),
    Case(tile_layers, "layer_norm", lambda new: (new(2, 5, 70), new(70), new(70), 1e-3), lambda x, w, b, e: F.layer_norm(x, (70,), w, b, e)),
    Case(tile_layers, "softmax", lambda new: (new(3, 2, 37),), lambda x: x.softmax(-1)),
    Case(tile_layers, "silu_mul", lambda new: tuple(it.requires_grad_() for it in new.constant(2, 3, 90).chunk(2, -1)), lambda a, b: F.silu(a) * b),
    Case(tile_layers, "rotary", lambda new: (new.heads(2, 5, 11, 24), *(new.constant(1, 11, 12).expand(2, -1, -1) for _ in range(2))), rotary),
    Case(tile_layers, "rotary", lambda new: (new(1, 2, 3, 160), new.constant(1, 3, 80), new.constant(1, 3, 80)), rotary),
    Case(tile_layers, "attention", lambda new: (new.heads(2, 4, 19, 24), new.heads(2, 2, 23, 24), new.heads(2, 2, 23, 24), 0.3, True), attention),
    Case(tile_layers, "attention", lambda new: (new(1, 2, 19, 24), new(1, 2, 7, 24), new(1, 2, 7, 24), 0.3, False), attention),
    Case(tile_layers, "cross_entropy", lambda new: (new(2, 3, 1100), new.targets(1100, 2, 3)), cross_entropy),
    Case(tile_layers, "linear_cross_entropy", lambda new: (new(2, 5, 6), new(45, 6), new.targets(45, 2, 5)), lambda x, w, t: cross_entropy(x @ w.T, t).sum()),
    Case(trials, "swish", lambda new: (new(3, 400),), F.silu),
    Case(trials, "swish", lambda new: (new.heads(2, 3, 4, 5),), F.silu),
    Case(trials, "swish", lambda new: (new(),), F.silu),
    Case(trials, "swish", lambda new: (new(3, 0),), F.silu),
    Case(trials, "gated", lambda new: (new(5, 7), new(5, 7)), lambda a, b: a.tanh() * b),
    Case(trials, "normalized", lambda new: ((new.constant(3, 11) / 4 - 1).requires_grad_(),), lambda x: (x - x.amax(-1, True)) / x.exp().mean(-1, True)),
    Case(trials, "affine", lambda new: (new(2, 3, 70), 1.5, True, new(2, 3, 70)), affine, takes_halves=False),
    Case(trials, "affine", lambda new: (new(70), 2, False), affine, takes_halves=False),
    Case(trials, "blend", lambda new: tuple(new(70) for _ in range(6)), lambda a, b, c, d, e, f: (a * b + c * f, d * e - a), takes_halves=False),
    Case(trials, "first_columns", lambda new: (new.constant(3, 10), 3), lambda x, _: F.pad(x[:, :3], (0, 1)), takes_halves=False),
    Case(trials, "pick", lambda new: (new.constant(9), new.targets(9, 2, 3).abs() % 9), lambda table, ids: table[ids], takes_halves=False),
    Case(trials, "refuses_odd_rows", lambda new: (new.constant(3, 4).T,), torch.clone, takes_halves=False),
    Case(trials, "twice_doubled", lambda new: (new.constant(70),), lambda x: 4 * x, takes_halves=False),
    Case(trials, "with_total", lambda new: (new.constant(3, 5),), lambda x: (x, x.sum(1)), takes_halves=False),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def outputs_and_gradients(function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Tensor]:
    results = function(*arguments)
    outputs = list(results) if isinstance(results, tuple) else [results]
    inputs = [it for it in arguments if isinstance(it, Tensor) and it.requires_grad]
    if not inputs:
        return outputs
    # Every type holds these weights exactly.
    weights = [((torch.arange(it.numel(), device=it.device) * 5 + n) % 7 / 4 - 0.5).view(it.shape).to(it.dtype) for n, it in enumerate(outputs)]
    return outputs + list(torch.autograd.grad(outputs, inputs, weights))


def expect_pytorchs_results(case: Case, function: Callable[..., Any], new: Maker) -> None:
    arguments = case.arguments(new)
    wide = tuple(it.detach().double().requires_grad_(it.requires_grad) if isinstance(it, Tensor) and it.is_floating_point() else it for it in arguments)
    tolerance = 1e-4 if new.dtype == torch.float32 else 4 * torch.finfo(new.dtype).eps
    for found, expected in zip(outputs_and_gradients(function, arguments), outputs_and_gradients(case.reference, wide), strict=True):
        greatest = expected.abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=tolerance * greatest)
    with torch.no_grad():
        torch.testing.assert_close(function(*arguments), getattr(case.module, case.name)(*arguments), rtol=0, atol=0)


def test_every_operation_has_a_case() -> None:
    functions = {name for module in (tile_layers, trials.trials) for name in module.__all__}
    assert functions - {"synchronize", "compile_bundle"} == {case.name for case in CASES}


@each_case
def test_the_values_and_the_gradients_are_pytorchs(case: Case, device: str) -> None:
    for dtype in [torch.float32, torch.bfloat16, torch.float16] if case.takes_halves else [torch.float32]:
        expect_pytorchs_results(case, getattr(case.module, case.name), Maker(device, dtype))


@each_case
def test_opcheck_passes(case: Case, device: str) -> None:
    operation = getattr(getattr(torch.ops, case.module.__name__), case.name)
    torch.library.opcheck(operation, case.arguments(Maker(device, torch.float32)))


@each_case
def test_it_compiles_into_one_graph(case: Case, device: str) -> None:
    compiled = torch.compile(getattr(case.module, case.name), fullgraph=True, backend="aot_eager")
    expect_pytorchs_results(case, compiled, Maker(device, torch.float32))


def test_a_gradient_passes_finite_differences(device: str) -> None:
    new = Maker(device, torch.float64)
    assert torch.autograd.gradcheck(trials.affine, (new(2, 3), 1.5, True, new(2, 3)))


def test_an_output_that_the_loss_leaves_out_has_a_gradient_of_zero(device: str) -> None:
    a, b, c, d, e, f = (Maker(device, torch.float32)(5) for _ in range(6))
    trials.blend(a, b, c, d, e, f)[1].sum().backward()
    torch.testing.assert_close([a.grad, b.grad, d.grad], [-torch.ones_like(a), torch.zeros_like(b), e])


def test_a_masked_target_still_has_its_gradient(device: str) -> None:
    logits = torch.tensor([[0.0, 1.0, -1e30]], device=device, requires_grad=True)
    targets = torch.tensor([2], device=device)
    found, expected = (torch.autograd.grad(loss(logits, targets), logits) for loss in (tile_layers.cross_entropy, cross_entropy))
    torch.testing.assert_close(found, expected)

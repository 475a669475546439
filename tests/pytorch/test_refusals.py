"""What is wrong is an exception that names its cause, and no gradient is ever dropped."""

import re
from collections.abc import Callable
from typing import Any

import pytest
import tile_layers
import torch
import trials
from torch import ones

MISTAKES: list[tuple[Callable[[], Any], str]] = [
    (lambda: tile_layers.rms_norm(ones(2, 3), ones(4), 0.1), "`rms_norm` cannot take these arguments: `weight` has the shape [4], but must have [3]"),
    (lambda: tile_layers.rms_norm(ones(2, 3), ones(1, 3), 0.1), "`weight` has rank 2, but must have rank 1"),
    (lambda: tile_layers.rms_norm(ones(()), ones(3), 0.1), "`x` has rank 0, but must have at least rank 1"),
    (lambda: tile_layers.rms_norm(ones(3), ones(3).half(), 0.1), "`weight` holds `f16`, but must hold `f32`, as `x` does"),
    (lambda: tile_layers.softmax(ones(3).double()), "`x` holds `f64`, but must hold `f32` or `f16` or `bf16`"),
    (lambda: tile_layers.softmax(ones(3).cfloat()), "`x` holds `torch.complex64`, which no operation takes"),
    (lambda: tile_layers.cross_entropy(ones(2, 3, 5), ones(6).long()), "`targets` has the shape [6], but must have [2, 3]"),
    (lambda: tile_layers.rotary(ones(1, 1, 1, 3), ones(1, 1, 1), ones(1, 1, 1)), "`x` has heads of 3 elements, which is odd"),
    (lambda: trials.swish(ones(3, device="meta").long()), "`swish` cannot take these arguments: `x` holds `i64`"),
    (lambda: trials.normalized(ones(2, 17)), "`x` has rows of 17 elements, but the function's tile has 16 columns"),
    (lambda: trials.first_columns(ones(2, 3), -1), "`dropped` is -1, but must be from 0 to"),
    (lambda: trials.first_columns(ones(2, 3), 4), "an extent of `y` would be negative"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_wrong_argument_is_named(call: Callable[[], Any], message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.parametrize("arguments", [(), (None,), ([1.0],), (ones(1), ones(1)), (ones(2, 2).to_sparse(),)])
def test_what_is_no_dense_tensor_is_refused(arguments: tuple[Any, ...]) -> None:
    with pytest.raises((RuntimeError, TypeError, ValueError)):
        trials.swish(*arguments)


def test_a_tensor_on_another_device_is_named(device: str) -> None:
    with pytest.raises(ValueError, match="`b` is on meta, but `a` is on"):
        trials.gated(ones(3, device=device), ones(3, device="meta"))
    if device == "cuda":
        with pytest.raises(ValueError, match="`b` is on cpu, but `a` is on cuda:0"):
            trials.gated(ones(3, device=device), ones(3))


def test_a_failed_check_has_the_kernels_line_and_leaves_the_device_usable(device: str) -> None:
    table = torch.arange(3.0, device=device)
    with pytest.raises(RuntimeError, match=r"(?s)kernel `pick_kernel` failed.*trials\.rs:\d+.*table\.at"):
        trials.pick(table, torch.tensor([1, 3], device=device))
        trials.synchronize()
    assert trials.pick(table, torch.tensor([2], device=device)).tolist() == [2.0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_check_that_failed_on_a_gpu_leaves_nan_and_stops_the_next_call() -> None:
    table = torch.arange(3.0, device="cuda")
    assert trials.pick(table, torch.tensor([3], device="cuda")).isnan().item()
    with pytest.raises(RuntimeError, match="pick_kernel"):
        trials.swish(table)
    trials.synchronize()


def test_a_target_past_the_classes_does_not_wrap_around(device: str) -> None:
    with pytest.raises(RuntimeError, match="a target is past the last class"):
        tile_layers.cross_entropy(ones(1, 5, device=device), torch.tensor([2**32 + 1], device=device))
        tile_layers.synchronize()


def test_a_panic_on_the_host_is_an_exception_with_its_line() -> None:
    with pytest.raises(RuntimeError, match=r"(?s)`refuses_odd_rows` panicked at .*trials\.rs:\d+.*the rows must pair up"):
        trials.refuses_odd_rows(ones(3, 2))


def test_an_operation_with_no_gradient_makes_backward_fail() -> None:
    x = ones(2, 4, requires_grad=True)
    with pytest.raises(RuntimeError, match="`first_columns` has no gradient for `x`"):
        (trials.first_columns(x, 0).sum() + x.sum()).backward()


def test_an_input_with_no_gradient_makes_backward_fail() -> None:
    with pytest.raises(RuntimeError, match="`rotary` has no gradient for `sin`"):
        tile_layers.rotary(ones(1, 1, 1, 2), ones(1, 1, 1), ones(1, 1, 1, requires_grad=True)).sum().backward()


def test_an_output_with_no_gradient_makes_backward_fail_only_if_the_loss_uses_it() -> None:
    x = ones(2, 4, requires_grad=True)
    y, total = trials.with_total(x)
    assert torch.autograd.grad(y.sum(), x, retain_graph=True)[0].equal(ones(2, 4))
    with pytest.raises(RuntimeError, match="`with_total` has no gradient through `total`"):
        (y.sum() + total.sum()).backward()


@pytest.mark.parametrize("function", [trials.swish, tile_layers.softmax])
def test_a_second_derivative_fails(function: Callable[[torch.Tensor], torch.Tensor]) -> None:
    x = ones(3, requires_grad=True)
    (gradient,) = torch.autograd.grad(function(x)[0], x, create_graph=True)
    with pytest.raises(RuntimeError, match="_backward` has no gradient for"):
        (gradient.sum() + x.sum()).backward()


def test_a_forward_mode_derivative_fails() -> None:
    with pytest.raises(NotImplementedError, match="`swish` has no forward-mode derivative"):
        torch.func.jvp(trials.swish, (ones(3),), (ones(3),))


def test_an_input_that_was_changed_after_the_call_makes_backward_fail() -> None:
    x = ones(3, requires_grad=True) * 2
    y = trials.swish(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()

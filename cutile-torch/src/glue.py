"""Registers the operations of one extension module with PyTorch, and makes the functions that users call.

`registered.rs` has the other half. The module embeds this file, and calls `register` when it is imported.
"""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[..., Any]


class Operation(Protocol):
    """`Registered`, in `registered.rs`."""

    name: str
    doc: str
    schema: str
    saved: list[bool]
    backward: "Operation | None"
    sources: list[tuple[str, int]]
    targets: list[int]
    run: Function
    fake: Function
    shortcut: Function
    no_gradient_for: Callable[[int], str]
    no_gradient_through: Callable[[int], str]


# An operation is registered for as long as its library lives.
LIBRARIES: list[torch.library.Library] = []


def register(namespace: str, operations: list[Operation], wait: Callable[[int], None], write_bundle: Function) -> list[Function]:
    """Defines `operations` in `torch.ops`, and gives the functions of the module."""
    library = torch.library.Library(namespace, "FRAGMENT")
    LIBRARIES.append(library)
    defined: dict[object, Operation] = {}

    def define(operation: Operation) -> Function:
        library.define(operation.name + operation.schema, tags=[torch.Tag.pt2_compliant_tag])
        library.impl(operation.name, operation.run, "CompositeExplicitAutograd")
        overload: Function = getattr(getattr(torch.ops, namespace), operation.name).default
        torch.library.register_fake(overload, lambda *arguments: operation.fake(*arguments), lib=library)
        # With no rule at all, PyTorch would only warn, and leave the gradient out.
        rule = Rule(operation, define(operation.backward) if operation.backward else None)
        torch.library.register_autograd(overload, rule.backward, setup_context=rule.save, lib=library)
        defined[overload] = operation
        return overload

    def synchronize() -> None:
        """Waits for the current CUDA stream, and raises `RuntimeError` if a check has failed in one of this module's kernels."""
        if torch.cuda.is_initialized():
            wait(torch.cuda.current_device())

    def compile_bundle(path: str | os.PathLike[str], archs: Sequence[str], work: Callable[[], object]) -> None:
        """Calls `work`, and compiles the kernels of its calls of this module for `archs`, such as `["sm_90"]`, into a file.

        Its tensors may be on any device. On `meta` it needs no GPU and no memory, and nothing runs.
        """
        with Recorder(defined) as recorder:
            work()
        write_bundle(path, archs, [(operation, tuple(map(stand_in, arguments))) for operation, arguments in recorder.calls])

    functions = [user_function(namespace, operation, define(operation)) for operation in operations]
    return [synchronize, compile_bundle, *functions]


def user_function(namespace: str, operation: Operation, overload: Function) -> Function:
    """What users call. It hides the saved outputs, and goes round the dispatcher where that would have nothing to do."""
    name = operation.name
    shortcut = operation.shortcut
    shown = [position for position, is_saved in enumerate(operation.saved) if not is_saved]
    hides_some = len(shown) < len(operation.saved)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling():
            if forward_ad._current_level >= 0:
                refuse_tangents(name, [*arguments, *keywords.values()])
            elif not keywords and not is_watched() and (result := shortcut(arguments)) is not None:
                return result
        outputs = overload(*arguments, **keywords)
        if not hides_some:
            return outputs
        return outputs[shown[0]] if len(shown) == 1 else tuple(outputs[position] for position in shown)

    # `torch.compile` counts its compilations by code object, and stops at eight.
    call.__code__ = call.__code__.replace(co_name=name)
    call.__name__ = call.__qualname__ = name
    call.__module__ = namespace
    call.__doc__ = f"{name}{operation.schema.partition(' ->')[0]}\n\n{inspect.cleandoc(operation.doc)}"
    return call


def watcher(name: str, module: object = torch._C) -> Callable[[], object]:
    """One of PyTorch's private tests. If a version lacks it, every call goes through the dispatcher."""
    test: Callable[[], object] = getattr(module, name, lambda: True)
    return test


has_dispatch_mode = watcher("_len_torch_dispatch_stack")
has_function_mode = watcher("_is_torch_function_mode_enabled")
is_transformed = watcher("_are_functorch_transforms_active")
is_traced = watcher("_is_tracing")
is_profiled = watcher("_profiler_enabled", torch.autograd)


def is_watched() -> object:
    """Whether something must see each operation that this thread calls."""
    return has_dispatch_mode() or has_function_mode() or is_transformed() or is_traced() or is_profiled()


def refuse_tangents(name: str, arguments: list[object]) -> None:
    """PyTorch would take a forward-mode derivative through a custom operation to be zero."""
    if any(isinstance(it, torch.Tensor) and forward_ad.unpack_dual(it).tangent is not None for it in arguments):
        raise NotImplementedError(f"`{name}` has no forward-mode derivative")


class Rule:
    """How autograd calls the backward pass of an operation."""

    def __init__(self, operation: Operation, backward_pass: Function | None) -> None:
        self.operation = operation
        self.backward_pass = backward_pass
        self.sources = operation.sources
        self.targets = operation.targets
        self.saved = operation.saved

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Keeps what the backward pass names, and nothing else."""
        outputs = output if isinstance(output, tuple) else (output,)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(it for it, is_saved in zip(outputs, self.saved) if is_saved and it is not None))
        ctx.layouts = [None if it is None else (it.shape, it.dtype, it.device) for it in outputs]

        known = [{"argument": inputs, "output": outputs}[kind][position] if kind != "gradient" else None for kind, position in self.sources]
        ctx.save_for_backward(*(it if isinstance(it, torch.Tensor) else None for it in known))
        ctx.numbers = [None if isinstance(it, torch.Tensor) else it for it in known]

    def backward(self, ctx: Any, *of_outputs: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        """The gradient of each argument, from those of the outputs."""
        needed = ctx.needs_input_grad
        if all(gradient is None for gradient in of_outputs):
            return (None,) * len(needed)
        self.expect_every_gradient(needed, of_outputs)

        arguments = [number if tensor is None else tensor for tensor, number in zip(ctx.saved_tensors, ctx.numbers)]
        for index, (kind, position) in enumerate(self.sources):
            if kind == "gradient":
                gradient = of_outputs[position]
                arguments[index] = zeros(ctx.layouts[position]) if gradient is None else gradient

        assert self.backward_pass
        results = self.backward_pass(*arguments)
        gradients = dict(zip(self.targets, results if isinstance(results, tuple) else (results,)))
        return tuple(gradients[position] if is_needed else None for position, is_needed in enumerate(needed))

    def expect_every_gradient(self, needed: Sequence[bool], of_outputs: Sequence[torch.Tensor | None]) -> None:
        """Refuses to go on if a gradient would be lost."""
        for position, is_needed in enumerate(needed):
            if is_needed and position not in self.targets:
                raise RuntimeError(self.operation.no_gradient_for(position))
        for position, gradient in enumerate(of_outputs):
            if gradient is not None and not self.saved[position] and ("gradient", position) not in self.sources:
                raise RuntimeError(self.operation.no_gradient_through(position))


def zeros(layout: tuple[torch.Size, torch.dtype, torch.device] | None) -> torch.Tensor | None:
    """The gradient of an output that the loss does not depend on, unless that output is absent."""
    if layout is None:
        return None
    shape, dtype, device = layout
    return torch.zeros(shape, dtype=dtype, device=device)


class Placement(NamedTuple):
    """All that the choice of a kernel can depend on, of one tensor."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def stand_in(argument: object) -> object:
    """For a `Placement`, a tensor on the CPU that has it. Nothing touches its pages, so they take no memory."""
    if not isinstance(argument, Placement):
        return argument
    dtype, shape, strides, offset = argument
    span = offset + 1 + sum(max(extent - 1, 0) * stride for extent, stride in zip(shape, strides))
    return torch.empty(span, dtype=dtype, device="cpu").as_strided(shape, strides, offset)


class Recorder(TorchDispatchMode):
    """Notes each kind of call of some operations, in backward passes too."""

    def __init__(self, operations: dict[object, Operation]) -> None:
        super().__init__()
        self.operations = operations
        self.calls: dict[tuple[Operation, tuple[object, ...]], None] = {}

    def __torch_dispatch__(self, func: Function, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        def outline(it: object) -> object:
            return Placement(it.dtype, tuple(it.shape), it.stride(), it.storage_offset()) if isinstance(it, torch.Tensor) else it

        if operation := self.operations.get(func):
            self.calls[operation, tuple(map(outline, args))] = None
        return func(*args, **(kwargs or {}))

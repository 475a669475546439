"""The operations among the rest of PyTorch: its compiler, modes, streams, graphs and processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tile_layers
import torch
import torch.nn.functional as F
import trials
from tile_layers.llama import counting_tokens, patch, random_model
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

TRAIN = Path(__file__).parents[2] / "examples/pytorch/train.py"
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_one_compilation_serves_every_shape(device: str) -> None:
    def layer(x: Tensor, weight: Tensor) -> Tensor:
        y: Tensor = trials.swish(tile_layers.rms_norm(x.transpose(0, 1) * 2, weight, 1e-5))
        return y.sum() + trials.first_columns(x.detach()[0], 2).sum()

    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(3, 5, 9), (4, 7, 30)]:
            inputs = [torch.randn(it, device=device, requires_grad=True) for it in (shape, shape[-1])]
            found, expected = ([y := run(*inputs), *torch.autograd.grad(y, inputs)] for run in (compiled, layer))
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_tracer_sees_the_call() -> None:
    x, other = torch.randn(2, 5)
    torch.testing.assert_close(make_fx(lambda x: trials.swish(x))(x)(other), F.silu(other))
    torch.testing.assert_close(torch.jit.trace(lambda x: trials.swish(x), x)(other), F.silu(other))


def test_unusual_tensors_mean_their_values(device: str) -> None:
    x = torch.randn(4, 6, device=device)
    negated = torch.complex(x, x).conj().imag
    for view in [negated, x[1:, ::2], x[0].expand(3, 6), torch.nn.Parameter(x, requires_grad=False)]:
        torch.testing.assert_close(trials.swish(view), F.silu(view))
    torch.testing.assert_close(torch.vmap(trials.swish)(x), F.silu(x))
    with torch.inference_mode():
        torch.testing.assert_close(trials.affine(x=x, factor=2.0, negates=True), -2 * x)
    assert trials.first_columns(torch.empty(7, 12, device="meta"), 2).shape == (7, 6)


def test_attention_keeps_the_layout_of_its_queries(device: str) -> None:
    q = torch.randn(1, 5, 2, 8, device=device).transpose(1, 2)
    assert tile_layers.attention(q, q, q, 1.0, True).transpose(1, 2).is_contiguous()


def test_a_function_shows_its_parameters_and_its_doc_comment() -> None:
    assert trials.affine.__doc__ == "affine(Tensor x, float factor, bool negates, Tensor? bias=None)\n\n`x * factor + bias`, or minus the factor."


@needs_a_gpu
def test_it_runs_on_the_current_stream() -> None:
    x = torch.zeros(1 << 20, device="cuda")
    trials.swish(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(100.0)
        assert trials.swish(x).eq(100.0).all().item()


@needs_a_gpu
def test_scratch_memory_is_pytorchs() -> None:
    x, weight = torch.randn(2048, 16, device="cuda"), torch.randn(8192, 16, device="cuda")
    targets = torch.zeros(2048, dtype=torch.long, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    tile_layers.linear_cross_entropy(x, weight, targets)
    assert torch.cuda.max_memory_allocated() - before >= 2048 * 8192 * 4
    assert torch.cuda.memory_allocated() == before


@needs_a_gpu
def test_a_cuda_graph_replays_both_passes() -> None:
    def step(x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(trials.swish(tile_layers.rms_norm(x, weight, 1e-5)).sum(), (x, weight))

    x, weight = (torch.randn(shape, device="cuda", requires_grad=True) for shape in [(64, 512), (512,)])
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(x, weight)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        gradients = step(x, weight)
    for _ in range(2):
        x.data.normal_()
        graph.replay()
        torch.testing.assert_close(gradients, step(x, weight), rtol=0, atol=0)


@pytest.mark.parametrize("own_attention", [True, False])
def test_a_patched_llama_has_the_loss_and_the_gradients_of_the_original(device: str, own_attention: bool) -> None:
    ids = counting_tokens(0, 3, 13).to(device)
    results = []
    for is_patched in (True, False):
        model = random_model("tiny", torch.device(device), torch.float32)
        if is_patched:
            patch(model, own_attention)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            loss = model(ids, labels=ids).loss
        ours = {event.name for event in profile.events() if event.name.startswith("tile_layers::")}
        assert len(ours) == (4 + own_attention if is_patched else 0), ours
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_several_ranks_give_the_gradients_of_one_process_with_the_whole_batch(device: str, tmp_path: Path) -> None:
    ranks = 2 if device == "cpu" else torch.cuda.device_count()
    train = [str(TRAIN), "--steps=2", f"--batch={2 * ranks}", *(["--cpu"] if device == "cpu" else [])]
    torchrun = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    for name, launcher in [("one", []), ("several", torchrun)]:
        subprocess.run([sys.executable, *launcher, *train, f"--gradients={tmp_path / name}"], env=environment, check=True, timeout=600)
    torch.testing.assert_close(torch.load(tmp_path / "several"), torch.load(tmp_path / "one"), rtol=1e-3, atol=1e-6)

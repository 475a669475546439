"""A package that carries a bundle, on a machine with no compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import trials

HERE = Path(__file__).parent


def copy_with_bundle(folder: Path, arch: str) -> Path:
    """Copies the installed package into `folder`, and gives the path of a bundle that it makes there."""

    def work() -> None:
        x = torch.empty(5000, device="meta", requires_grad=True)
        trials.swish(x).sum().backward()
        trials.twice_doubled(x.detach())

    bundle = Path(shutil.copytree(Path(trials.__file__).parent, folder / "trials")) / "kernels.bundle"
    trials.compile_bundle(bundle, [arch], work)
    return bundle


def run_in(folder: Path, code: str, **variables: str) -> str:
    """Runs Python with that copy, and with no compiler and no cache. Gives what it printed, errors included."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("CUTILE_", "CUDA_HOME", "CUDA_PATH", "XDG_"))}
    environment |= {"HOME": str(folder), "PATH": "", **variables}
    command = [sys.executable, "-W", "ignore", "-c", f"{code}\nprint('done')"]
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout


def test_on_the_mock_driver_it_takes_the_stream_the_allocator_and_the_bundle(tmp_path: Path) -> None:
    for source, library in [(HERE / "../tests/kernels/launch/driver.c", "libcuda.so"), (HERE / "as_if_on_a_gpu.c", "as_if_on_a_gpu.so")]:
        subprocess.run(["cc", "-shared", "-fPIC", "-w", source, "-o", tmp_path / library], check=True)
    bundle = copy_with_bundle(tmp_path, "sm_100")
    contents = bundle.read_bytes()
    assert b"map_backward_kernel" in contents

    def run() -> str:
        return run_in(tmp_path, (HERE / "on_the_mock_driver.py").read_text(), LD_LIBRARY_PATH=str(tmp_path))

    assert run() == "done\n"
    bundle.write_bytes(contents[:-10])
    assert "bundle" in run().splitlines()[-1]
    bundle.unlink()
    assert "tileiras" in run().partition("RuntimeError")[2]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_a_bundle_serves_both_passes(tmp_path: Path) -> None:
    copy_with_bundle(tmp_path, "sm_{}{}".format(*torch.cuda.get_device_capability()))
    code = "import torch, trials; x = torch.zeros(7000, device='cuda', requires_grad=True); trials.swish(x).sum().backward(); print(x.grad.sum().item())"
    assert run_in(tmp_path, code) == "3500.0\ndone\n"

"""Calls the kernel of lib.rs on PyTorch's tensors and stream, on a GPU if there is one.

    python3 run.py target/release/examples/libpytorch.so
"""

import ctypes
import os
import sys

import torch

if len(sys.argv) != 2:
    sys.exit(__doc__)
library = ctypes.CDLL(os.path.abspath(sys.argv[1]))
library.swiglu.argtypes = [ctypes.c_void_p] * 4
library.swiglu.restype = ctypes.c_char_p
pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
pointer_in.argtypes = [ctypes.py_object, ctypes.c_char_p]
pointer_in.restype = ctypes.c_void_p


def swiglu(gate, up):
    out = torch.empty(gate.shape, device=gate.device)
    # A capsule holds a DLManagedTensor, which starts with its DLTensor. The library only borrows it.
    capsules = [torch.utils.dlpack.to_dlpack(tensor) for tensor in (out, gate, up)]
    stream = torch.cuda.current_stream(gate.device).cuda_stream if gate.is_cuda else None
    error = library.swiglu(*(pointer_in(capsule, b"dltensor") for capsule in capsules), stream)
    if error is not None:
        raise RuntimeError(error.decode())
    return out


def check(device):
    # The halves of one product, so neither is contiguous, and the kernel must wait for it.
    x = torch.randn(1000, 600, device=device)
    gate, up = (x @ torch.randn(600, 600, device=device) / 25).chunk(2, dim=1)
    torch.testing.assert_close(swiglu(gate, up), torch.nn.functional.silu(gate) * up)


device = "cuda" if torch.cuda.is_available() else "cpu"
check(device)
if device == "cuda":
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would now run too soon
        check(device)
print(f"swiglu on {device}: right")

ones = torch.ones(4, 4, device=device)
for wrong in (ones.double(), ones[:2]):
    try:
        swiglu(ones, wrong)
    except RuntimeError as error:
        print("refused:", str(error).splitlines()[0])
    else:
        sys.exit("a wrong tensor was accepted")

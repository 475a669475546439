"""Calls operations on the mock driver, in a process of its own. `test_wheel.py` runs it, in a folder that it has prepared."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p, py_object

import torch

CAPSULE = b"dlpack_exchange_api"

driver = ctypes.CDLL("libcuda.so")
driver.mockLastStream.restype = c_void_p
gpu = ctypes.CDLL("./as_if_on_a_gpu.so")
gpu.wrap.restype = c_void_p
open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
table = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, CAPSULE)
torch.Tensor.__dlpack_c_exchange_api__ = new_capsule(gpu.wrap(c_void_p(table)), CAPSULE, None)

import trials

# The thread works on the first GPU, and the tensors are on the second.
first, current = c_void_p(), c_void_p()
driver.cuDevicePrimaryCtxRetain(byref(first), 0)
driver.cuCtxSetCurrent(first)
x = torch.ones(7000)
for stream in (0x1000, None, 0x2000):
    c_void_p.in_dll(gpu, "stream").value = stream
    trials.swish(x)
    assert driver.mockLastStream() == stream
driver.cuCtxGetCurrent(byref(current))
assert current.value == first.value

trials.twice_doubled(x)
assert (c_int.in_dll(gpu, "allocations").value, driver.mockAllocations()) == (1, 0)

"""Chooses a torch device, and gives a GPU one thread. torch is imported only when it is needed."""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from threadpoolctl import ThreadpoolController

from certify.kernel.errors import require

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

# Threads that drive one GPU at once gain nothing, and on MPS they can abort the process.
DEVICE_THREADS: dict[str, ThreadPoolExecutor] = {}


def _new_device_threads() -> None:
    for kind in {"cuda", "mps", *DEVICE_THREADS}:
        DEVICE_THREADS[kind] = ThreadPoolExecutor(1, f"certify-{kind}")


_new_device_threads()
if sys.platform != "win32":
    # A fork has none of the threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=_new_device_threads)


def choose_device(name: str) -> "torch.device":
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, available in present.items() if available)
    require(present[name], f"device {name} was asked for, but torch finds no such GPU here")
    return torch.device(name)


def has_cuda() -> bool:
    """A machine without NVIDIA's driver is spared the second that importing torch takes."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return choose_device("auto").type == "cuda"


def may_be_a_gpu(name: str) -> bool:
    """Whether `choose_device` could give one, as far as can be told without torch."""
    return has_cuda() or sys.platform == "darwin" if name == "auto" else name != "cpu"


def on_device_thread(device: "torch.device", function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)` on a GPU's own thread. Work for the CPU stays with the caller."""
    if thread := DEVICE_THREADS.get(device.type):
        return thread.submit(function, *arguments).result()
    return function(*arguments)


def blas_threads(count: int) -> AbstractContextManager[object]:
    """Hold every BLAS in this process to `count` threads."""
    return _thread_pools(len(sys.modules)).limit(limits=count, user_api="blas")


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes longer than a small proof, and only an import can load another."""
    return ThreadpoolController()

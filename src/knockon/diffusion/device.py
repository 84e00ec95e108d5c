"""The PyTorch device, and conversion to and from it.

Models are stored as NumPy arrays, and all random numbers come from NumPy generators.
"""

import functools
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from knockon.errors import InputError

# Read once, because concurrent workers would read one another's temporary setting.
_INITIAL_THREAD_COUNT = torch.get_num_threads()
_is_in_scope = ContextVar("is_in_scope", default=False)
_MPS_LOCK = threading.RLock()  # PyTorch's MPS backend is not thread-safe


class DeviceError(InputError):
    """The device in KNOCKON_DEVICE is invalid or unavailable, or failed during a computation."""


def get_device() -> torch.device:
    """Return the CPU, unless the environment variable KNOCKON_DEVICE names a CUDA or MPS device."""
    return _parse_device(os.environ.get("KNOCKON_DEVICE", ""))


@functools.cache
def _parse_device(value: str) -> torch.device:
    name = value.strip().lower() or "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise DeviceError(f"KNOCKON_DEVICE must be cpu, cuda, cuda:INDEX or mps, not {value!r}.")
    device = torch.device(name)
    if not _is_available(device):
        raise DeviceError(
            f"KNOCKON_DEVICE is {value!r}, but PyTorch {torch.__version__} finds no such device. "
            "Unset it to use the CPU."
        )
    return device


def _is_available(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_available() and (not device.index or device.index < torch.cuda.device_count())
    return device.type == "cpu" or torch.backends.mps.is_available()


def to_tensor(values: NDArray[Any]) -> torch.Tensor:
    """Convert `values` to a tensor on the current device: integers to int64, and other types to float32."""
    dtype = np.int64 if values.dtype.kind in "iu" else np.float32
    return torch.from_numpy(np.require(values, dtype, ["C", "W"])).to(get_device())


def to_array(values: torch.Tensor) -> NDArray[Any]:
    """Convert a network's output to an array.

    Raises:
        InputError: If a value is not finite, since it would later be read as missing.
    """
    output = values.detach().cpu().numpy()
    if not np.isfinite(output).all():
        raise InputError(f"A network's output on device {values.device} is not finite.")
    return output


@contextmanager
def use_device() -> Iterator[None]:
    """Enter the context for all work on tensors. It is reentrant, and on MPS admits one thread at a time.

    PyTorch gets one CPU thread: these networks gain nothing from more, and a seed should not depend on the
    core count.

    Raises:
        DeviceError: In place of PyTorch's RuntimeError, on any device but the CPU.
    """
    device = get_device()
    with _MPS_LOCK if device.type == "mps" else nullcontext():
        torch.set_num_threads(1)
        try:
            with _is_in_scope.set(True):
                yield
        except RuntimeError as error:
            if device.type == "cpu":
                raise
            raise DeviceError(
                f"Device {device} failed. Unset KNOCKON_DEVICE to use the CPU. {error!r:.300}"
            ) from error
        finally:
            if not _is_in_scope.get():
                torch.set_num_threads(_INITIAL_THREAD_COUNT)

"""The selection of a device, and how its failures are reported."""

import time

import pytest
import torch

import knockon as ko
from knockon.cli import main
from knockon.diffusion import device
from knockon.diffusion.tabular.model import TableDiffusion
from knockon.runtime.parallel import parallel_map
from tests.support.paths import TWIN_DIRECTORY

TWIN_PATH = TWIN_DIRECTORY / "v2-table.safetensors"


@pytest.fixture
def mock_backends(monkeypatch):
    """A function that sets KNOCKON_DEVICE, and whether PyTorch reports a CUDA and an MPS device."""

    def configure_backends(device_name, is_available):
        monkeypatch.setenv("KNOCKON_DEVICE", device_name)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(is_available))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: is_available)
        device._parse_device.cache_clear()

    yield configure_backends
    device._parse_device.cache_clear()


@pytest.fixture
def failing_twin(monkeypatch):
    """A twin whose row model raises a RuntimeError, as PyTorch does when a device fails."""

    def raise_runtime_error(*_):
        raise RuntimeError("injected fault")

    monkeypatch.setattr(TableDiffusion, "transform", raise_runtime_error)
    return ko.load(TWIN_PATH)


@pytest.mark.parametrize(("device_name", "expected"), [("", "cpu"), ("CUDA", "cuda"), ("mps", "mps")])
def test_get_device_uses_accelerator_only_if_requested(mock_backends, device_name, expected):
    mock_backends(device_name, is_available=True)
    assert device.get_device().type == expected


@pytest.mark.parametrize(
    ("device_name", "is_available"),
    [("gpu", True), ("meta", True), ("cuda:1", True), ("cuda", False), ("mps", False)],
)
def test_sample_command_invalid_or_unavailable_device_names_variable(
    mock_backends, tmp_path, capsys, device_name, is_available
):
    mock_backends(device_name, is_available)
    assert main(["sample", str(TWIN_PATH), "-o", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err
    assert "KNOCKON_DEVICE" in message
    assert device_name in message
    assert "damaged" not in message


def test_use_device_mps_admits_one_thread_at_a_time(mock_backends):
    mock_backends("mps", is_available=True)
    active_threads = []

    def count_active_threads():
        with device.use_device(), device.use_device():
            active_threads.append(None)
            time.sleep(0.01)
            thread_count = len(active_threads)
            active_threads.pop()
        return thread_count

    assert parallel_map(count_active_threads, [()] * 8, jobs=4) == [1] * 8


def test_sample_runtime_error_on_cpu_propagates(failing_twin):
    with pytest.raises(RuntimeError, match="injected fault"):
        ko.sample(failing_twin)


def test_sample_runtime_error_on_cuda_raises_device_error(failing_twin, mock_backends):
    mock_backends("cuda", is_available=True)
    with pytest.raises(device.DeviceError, match=r"Device cuda failed.*injected fault"):
        ko.sample(failing_twin)

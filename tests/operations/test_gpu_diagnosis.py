import pytest

from kgserve.api import gpu_diagnosis
from kgserve.api.gpu_diagnosis import CudaSetup, assess_cuda_setup

MATCHING_SETUP = CudaSetup("2.10.0", "12.8", ["NVIDIA L4"], "12", "13.0")


@pytest.mark.parametrize(
    ("changes", "expected_status", "expected_text"),
    [
        ({}, "ok", "NVIDIA L4"),
        ({"driver_cuda": "12.2"}, "ok", "NVIDIA L4"),
        ({"torch_cuda": "13.0", "faiss_cuda": None}, "ok", "NVIDIA L4"),
        ({"driver_cuda": None, "gpu_names": []}, "ok", "uses the CPU"),
        ({"torch_cuda": "13.0"}, "warning", "faiss-gpu (CUDA 12) differs from torch 2.10.0 (CUDA 13.0)"),
        ({"torch_cuda": None, "faiss_cuda": None, "gpu_names": []}, "warning", "make install GPU=1"),
        ({"driver_cuda": "11.8", "gpu_names": []}, "warning", "Upgrade the driver"),
    ],
)
def test_cuda_setup_is_assessed_by_major_versions(changes, expected_status, expected_text):
    status, detail = assess_cuda_setup(MATCHING_SETUP._replace(**changes))
    assert status == expected_status
    assert expected_text in detail


def test_failed_probe_reports_the_error_line(monkeypatch):
    monkeypatch.setattr(gpu_diagnosis, "TORCH_PROBE", "raise OSError('no kernel image\\nA hint.')")
    with pytest.raises(RuntimeError, match=r"^torch does not work: OSError: no kernel image$"):
        gpu_diagnosis.check_gpu()

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    # The tests' tensors are tiny, and test processes share the cores.
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)

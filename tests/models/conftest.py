import sys

import pytest
import torch

from support import ROOT

pytest.register_assert_rewrite("torch_norms")
sys.path += [str(ROOT), str(ROOT / "examples")]


def pytest_collection_modifyitems(items):
    for item in items:  # torch and transformers warn of their own deprecations
        item.add_marker(pytest.mark.filterwarnings("ignore"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def kernel_calls(monkeypatch):
    """Grows by one whenever a patched module reaches the C kernels."""
    from armnorm._torch import call

    calls, real = [], call.run
    monkeypatch.setattr(call, "run", lambda *a: (calls.append(a), real(*a))[1])
    return calls

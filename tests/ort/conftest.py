import os

import pytest

import armnorm.onnxruntime

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
pytest.register_assert_rewrite("small_models")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _unpatched():
    yield
    armnorm.onnxruntime.unpatch()

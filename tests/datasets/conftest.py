import pytest

from harness.datasets import source


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


@pytest.fixture(params=[1, 100, 1 << 22], ids=["row-blocks", "small-blocks", "one-block"])
def any_block_size(request, monkeypatch):
    """Puts the edges between blocks at every kind of row."""
    monkeypatch.setattr(source, "_BLOCK_BYTES", request.param)

"""The pages whose examples need a peer. Those blocks are marked `py`, and run in order with the page's others."""

import pytest
from docs_support import pages_with, run_page

pytest.importorskip("paddle")
pytest.importorskip("onnxruntime")
pytest.importorskip("jax")

# The first has excerpts from the source, and test_native_candidates.py runs the second.
FRAGMENTS = {"adding-an-op.md", "adding-a-native-kernel.md"}


@pytest.mark.parametrize(
    "page", [page for page in pages_with("py") if page.name not in FRAGMENTS], ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "pdx" in run_page(page, "py|python")

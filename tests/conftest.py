"""Marks the tests by where they are."""

from pathlib import Path

import pytest

PEERS = Path(__file__).parent / "peers"


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(PEERS):
            item.add_marker(pytest.mark.peer)

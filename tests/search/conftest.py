import pytest

from driftknn.core.search import set_threads


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    set_threads(None)

import jax
import pytest


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["by strata", "by sites"])
def method(request, monkeypatch):
    """Small evidence would always go by strata. Plans are kept with their pattern, so those are dropped."""
    monkeypatch.setattr("pgmjax.lifted._evidence.MOST_REMEMBERED", -1)
    if request.param == "by sites":
        monkeypatch.setattr("pgmjax.lifted._planning.MOST_BLOCKS", -1)
    return request.param

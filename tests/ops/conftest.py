import jax
import pytest

from pcjax.ops import looping


@pytest.fixture(scope="module", params=["CPU", "ACCELERATOR"])
def sizes(request):
    """Each back end's form of the operators, whichever device runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(looping, "sizes", lambda: getattr(looping, request.param))
        jax.clear_caches()  # What was traced has the other form.
        yield looping.sizes()
    jax.clear_caches()


@pytest.fixture
def resize(sizes, monkeypatch):
    """Changes some of the sizes for one test."""

    def change(**changes):
        monkeypatch.setattr(looping, "sizes", lambda: sizes._replace(**changes))
        jax.clear_caches()

    yield change
    jax.clear_caches()

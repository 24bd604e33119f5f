import pytest

from .helpers import with_add, with_each, with_map, with_stream


@pytest.fixture(params=[with_add, with_map, with_each, with_stream])
def front(request):
    """Runs `fn` over items on a pool, by each of the ways that there are."""
    return request.param

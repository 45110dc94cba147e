import pytest

from tests.history.live import customer, live  # noqa: F401
from tests.history.world import World


@pytest.fixture(params=[1, 1000], ids=["record by record", "in one batch"])
def world(request, tmp_path):
    world = World(tmp_path, request.param)
    yield world
    world.store.database.close()

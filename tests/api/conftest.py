import pytest

from tests.support import Stack
from tests.support.api import Client


@pytest.fixture(scope="session")
def site(kafka):
    """One API process, and no worker."""
    with Stack(kafka, partitions=1) as stack:
        stack.api = stack.start_api()
        yield stack


@pytest.fixture
def operator(site):
    return Client(site.api.url)


@pytest.fixture
def client(operator):
    return operator.new_project()

import pytest

from railhook_streams.manage.access import open_manager


@pytest.fixture
async def manager(module_stack):
    async with open_manager(module_stack.settings) as manager:
        yield manager


@pytest.fixture
async def rival(module_stack):
    """As good as another process: it shares nothing with `manager` but Kafka."""
    async with open_manager(module_stack.settings) as manager:
        yield manager

import pytest

from tests.service.serving import Service


@pytest.fixture
def service(home):
    """A scheduler that has not been started."""
    made = Service(home)
    with made.client:
        yield made

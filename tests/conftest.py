"""Fixtures that drive Headrace as a user does: through its command, in a home of the test's own."""

import os

import pytest

from tests.driving import Home


@pytest.fixture
def home(tmp_path):
    made = Home(tmp_path)
    yield made
    made.stop_everything()


@pytest.fixture
def missing():
    """Call it with a reason when a service or a package is not there: a user's run skips, and CI fails."""
    return pytest.fail if os.environ.get("CI") else pytest.skip

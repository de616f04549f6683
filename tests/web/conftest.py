import pytest

from tests.driving import Home
from tests.web.serving import DAGS, ROLES, Web


def serve(root):
    home = Home(root)
    home.write(DAGS)
    home.write("from airflow.sdk import DAG\nimport nowhere\n", "broken.py")
    made = Web(home)
    try:
        with made.client:
            for role in ROLES:
                made.add_user(role, role)
            yield made.start()
            assert "Exception in ASGI application" not in made.output, made.output
    finally:
        home.stop_everything()


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """One server for every test, each of which keeps to runs and names of its own."""
    yield from serve(tmp_path_factory.mktemp("web"))


@pytest.fixture
def own_web(tmp_path):
    """A server for a test that may change anything."""
    yield from serve(tmp_path)


@pytest.fixture
def op(web):
    return web.caller("Op")

"""`headrace standalone`, as the keeper of the API server's process."""

import psutil

from tests.conftest import ON_SQLITE
from tests.web.serving import Web


@ON_SQLITE
def test_an_api_server_that_dies_is_started_again_on_the_same_port(home):
    def servers():
        return [each for each in psutil.Process(web.process.pid).children() if "api-server" in each.cmdline()]

    web = Web(home)
    with web.client:
        (first,) = web.start() and servers()
        first.kill()
        web.wait(lambda: "started again" in web.output)
        assert web.caller().get("/login").status_code == 200
        (second,) = servers()
        assert web.stop() == 0 and not second.is_running()

"""Reading the token of a scheduler or a worker."""

import time

from starlette.requests import HTTPConnection

from headrace.model import remote
from headrace.web.site import Site


def right_of(site: Site, request: HTTPConnection) -> remote.AttemptPass | remote.SchedulerPass | None:
    """What a request's token allows, if it is genuine and has not expired."""
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    right = remote.verify(site.vault.token_key, token)
    return None if isinstance(right, remote.SchedulerPass) and right.until < time.time() else right

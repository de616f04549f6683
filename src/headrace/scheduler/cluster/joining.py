"""Joining an owner to whatever its settings name beyond this machine. With none, nothing is even imported."""

from contextlib import ExitStack, closing

from headrace.model.records import SCHEDULER
from headrace.model.spec import LOCAL
from headrace.scheduler.owner import Owner
from headrace.settings import Settings


def join(owner: Owner, settings: Settings, stack: ExitStack) -> None:
    """Call it once the owner has restored its runs. Only the scheduler has remote workers and dials the API server."""
    leads = owner.lease.owner == SCHEDULER
    has_remote = set(settings.executor) != {LOCAL} or len(owner.local_attempts()) < len(owner.engine.world.attempts)
    dials = leads and (has_remote or bool(settings.api_url))
    if leads:
        owner.set_capacity(executors=settings.executor)
    if not dials and not settings.storage_url:
        return
    from headrace.executors.mailbox import Mailbox
    from headrace.scheduler.cluster import elsewhere
    from headrace.scheduler.cluster.exports import Exports
    from headrace.scheduler.cluster.remote import Remote

    mailbox = stack.enter_context(closing(Mailbox(owner.executor.reactor)))
    for depot in elsewhere.depots(settings, settings.lease)[:1]:
        owner.exports = Exports(owner, settings, mailbox, depot)
    if dials:
        owner.remote = stack.enter_context(closing(Remote(owner, settings, mailbox, owner.exports)))
        if owner.exports and settings.api_url:
            owner.exports.line = owner.remote.line
        owner.remote.adopt()

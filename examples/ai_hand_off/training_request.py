"""What the two hand-offs share, and the functions that the Kafka provider takes by their dotted paths."""

import json

from headrace import Asset, task
from headrace.kits.ai import find_dataset

TRAINING_SET = Asset("training_set")


@task
def training_request(triggering_asset_events, run_id):
    """The version that started this run, or the latest for a run by hand."""
    events = triggering_asset_events.get(TRAINING_SET)
    version = find_dataset(TRAINING_SET.name, events[-1].extra["version"] if events else None)
    return {
        "key": f"{version.version}/{run_id}",
        "dataset": version.name,
        "version": version.version,
        "url": version.url,
    }


def raise_if_undelivered(error, message):
    if error:
        raise RuntimeError(f"Kafka did not take the request: {error}")


def reply_to(message, request):
    """The message's content, if it is the reply to this request."""
    return json.loads(message.value()) if message.key() == request["key"].encode() else None

"""Hands each new version of the training set to a training service through Kafka. See README.md."""

import json
from datetime import timedelta

from airflow.providers.apache.kafka.operators.produce import ProduceToTopicOperator
from airflow.providers.apache.kafka.sensors.kafka import AwaitMessageSensor
from training_request import TRAINING_SET, training_request

from headrace import DAG, task
from headrace.sdk.exceptions import AirflowFailException


def messages(request):
    yield request["key"], json.dumps(request)


@task
def accept(reply):
    if reply["status"] != "succeeded":
        raise AirflowFailException(f"training has failed: {reply}")
    return reply["result"]


# One run at a time: consumers in one group share the partitions, so a second run could hold this one's reply.
with DAG("train_by_kafka", schedule=TRAINING_SET, max_active_runs=1, default_args={"retries": 3}):
    request = training_request()
    submit = ProduceToTopicOperator(
        task_id="submit",
        topic="training-requests",
        producer_function=messages,
        producer_function_kwargs={"request": request},
        delivery_callback="training_request.raise_if_undelivered",
    )
    wait = AwaitMessageSensor(
        task_id="wait",
        topics=["training-results"],
        apply_function="training_request.reply_to",
        apply_function_kwargs={"request": request},
        # With no offset committed, a retry reads the reply again.
        commit_offset=False,
        poll_interval=0,
        timeout=timedelta(hours=6),
    )
    submit >> wait
    accept(wait.output)

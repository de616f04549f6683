"""Hands each new version of the training set to a training service over HTTP. See README.md."""

from datetime import timedelta

from training_request import TRAINING_SET, training_request

from headrace import DAG
from headrace.kits.ai import HttpJobOperator

with DAG("train_by_http", schedule=TRAINING_SET):
    HttpJobOperator(
        task_id="train",
        conn_id="trainer",
        endpoint="jobs",
        payload=training_request(),
        cancel_endpoint="jobs/{id}/cancel",
        result_field="result",
        timeout=timedelta(hours=6),
        retries=3,
    )

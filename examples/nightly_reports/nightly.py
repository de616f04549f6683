"""Each night: fetch a day's orders from another machine, total them, archive the report and mail it.

This is Airflow 2.0's spelling throughout.
"""

from datetime import datetime, timedelta
from pathlib import Path

import pendulum
from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.email import EmailOperator
from airflow.operators.latest_only import LatestOnlyOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor

NIGHTLY = "19 2 * * *"

common = {
    "catchup": False,
    "tags": ["nightly"],
    "user_defined_macros": {"scripts": Path(__file__).parent / "scripts"},
    "default_args": {
        "owner": "reporting",
        "start_date": datetime(2024, 3, 1, tzinfo=pendulum.timezone("Asia/Shanghai")),
        "email": ["oncall@example.com"],
        "email_on_failure": True,
        "email_on_retry": False,
        "execution_timeout": timedelta(hours=1),
        "queue": "reports",
    },
}

with DAG("nightly_extract", schedule_interval=NIGHTLY, **common) as extract:
    fetch = BashOperator(
        task_id="fetch",
        bash_command="""
            set -e
            day="{{ var.value.reports_folder }}/{{ ds }}"
            mkdir -p "$day"
            ssh -o BatchMode=yes {{ var.value.orders_host }} 'bash -s {{ ds }} "{{ var.value.orders_file }}"' \\
                < "{{ scripts }}/dump_orders.sh" > "$day/orders.csv"
        """,
        queue="gateway",
        pool="orders_host",
        priority_weight=10,
    )
    # Clearing a day here, with what is downstream, also clears that day's report.
    fetch >> ExternalTaskMarker(task_id="fetched", external_dag_id="nightly_report", external_task_id="wait")

with DAG("nightly_report", schedule_interval=NIGHTLY, **common) as report:
    wait = ExternalTaskSensor(
        task_id="wait",
        external_dag_id="nightly_extract",
        external_task_id="fetch",
        mode="reschedule",
        poke_interval=300,
        timeout=6 * 3600,
    )
    total = BashOperator(
        task_id="total",
        bash_command='bash "{{ scripts }}/total_orders.sh" {{ ds }} "{{ var.value.reports_folder }}"',
        priority_weight=5,
    )
    start_archive = TriggerDagRunOperator(
        task_id="start_archive",
        trigger_dag_id="nightly_archive",
        execution_date="{{ execution_date }}",
        reset_dag_run=True,
    )
    mail = EmailOperator(
        task_id="mail",
        to="sales@example.com",
        subject="Orders of {{ ds }}",
        html_content="{{ ti.xcom_pull(task_ids='total') }}",
    )
    wait >> total >> start_archive
    # A backfill makes reports, and mails none of them.
    total >> LatestOnlyOperator(task_id="latest_only") >> mail

with DAG("nightly_archive", schedule_interval=None, is_paused_upon_creation=False, **common) as archive:
    BashOperator(
        task_id="pack",
        bash_command='cd "{{ var.value.reports_folder }}" && tar -czf {{ ds_nodash }}.tar.gz {{ ds }}',
    )

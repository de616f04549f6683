"""The DAG that sends a result by SFTP. The receiver never sees a part of a file under its real name."""

import posixpath
from datetime import timedelta

from airflow.providers.sftp.hooks.sftp import SFTPHook
from deliveries import PARAMS, record_failure, result_path, set_status

from headrace.sdk import DAG, Param, Variable, task


@task(retries=3, retry_delay=timedelta(minutes=1))
def upload(params):
    folder, delivery, file = Variable.get("big_zip_remote_folder"), params["delivery"], params["file"]
    # No other delivery has this name, and a retry writes over what the last try left.
    draft = posixpath.join(folder, f".delivery-{delivery}.part")
    with SFTPHook("big_zip_sftp").get_managed_conn() as sftp:
        sftp.put(str(result_path(delivery, file)), draft, confirm=True)
        sftp.posix_rename(draft, posixpath.join(folder, file))


@task
def record(params):
    set_status(params["delivery"], "sent")


with DAG(
    "big_zip_upload",
    params=PARAMS | {"delivery": Param(type="integer")},
    default_args={"on_failure_callback": record_failure},
):
    upload() >> record()

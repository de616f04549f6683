"""`headrace doctor --speed` and a DAG's page say what its tasks' start costs."""

import json

DAG = """
import time, yaml
from airflow.sdk import DAG, task
time.sleep(0.1)
with DAG("slow", is_paused_upon_creation=False):
    task(lambda: 1, task_id="t")()
"""
SLOW_LINE = "Line 3 sleeps, so each task executes the file again"


def test_the_line_that_keeps_a_file_slow_is_shown_by_the_command_and_on_the_page(own_web):
    web, viewer = own_web, own_web.caller("Viewer")
    file = web.home.write(DAG, "slow.py")
    assert SLOW_LINE in web.home.command("doctor", "--speed", file).stdout
    (report,) = json.loads(web.home.command("doctor", "--speed", "--json", file).stdout)["files"]
    assert report["cost"]["seconds"] >= 0.1 and "yaml" in report["cost"]["preloaded"]
    broken = web.home.command("doctor", "--speed", web.home.write("import airflow\n1 / 0  # DAG", "broken.py"))
    assert (broken.returncode, "does not load: ZeroDivisionError" in broken.stdout) == (1, True)
    assert "No DAG is defined in" in web.home.command("doctor", "--speed", web.home.write("", "empty.py")).stdout

    web.wait_for_dag("slow")
    assert "Task start-up" not in viewer.get("/dags/slow/details").text

    def page_after_a_run():
        web.wait_for_run("slow", web.trigger("slow"))
        return viewer.get("/dags/slow/details").text

    web.wait(lambda: SLOW_LINE in page_after_a_run(), "the load to be traced")

"""Jobs that are held by the thousand share their equal parts."""

from msgspec import msgpack

from headrace.model import jobs
from headrace.model.records import InstanceRecord, RunRecord, TriggerSpec
from headrace.model.states import RunType
from headrace.worker.equal_parts import sharing


def received(number, run_id):
    run = RunRecord(1, "dag", run_id, "version", RunType.MANUAL, 0.0, 0.0)
    instance, trigger = InstanceRecord(1, "task", (number,)), TriggerSpec("a.Trigger", b"%d" % number)
    job = jobs.AwaitTrigger(number, jobs.DagRef("dag.py", "dag", 3), run, instance, trigger)
    return msgpack.decode(msgpack.encode(job), type=jobs.AwaitTrigger)


def test_a_job_keeps_its_value_and_takes_the_objects_that_are_equal():
    first, second, third = received(1, "run"), received(2, "run"), received(3, "other")
    assert [sharing(each, first) for each in (second, third)] == [second, third]
    assert sharing(second, first).run is first.run
    assert sharing(third, first).trigger.classpath is first.trigger.classpath
    assert sharing(second, None) is second

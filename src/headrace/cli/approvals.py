"""`headrace approvals`."""

import getpass
import json
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from headrace.cli import inputs, lookup
from headrace.cli.direct import Direct
from headrace.cli.inputs import DagId, RunName
from headrace.cli.output import Format, Output, print_rows
from headrace.model import calls, commands
from headrace.model.errors import HeadraceError, NotFoundError
from headrace.model.moments import iso
from headrace.model.params import schema_fault
from headrace.model.records import RunRecord, instance_name
from headrace.model.states import RunState, TaskState
from headrace.sdk import values
from headrace.sdk.operators.approvals import QUESTION, answer_key

app = typer.Typer(help="See and answer the questions that tasks are waiting on.", no_args_is_help=True)


@app.command("list")
def list_questions(output: Output = Format.TABLE) -> None:
    """List the questions that await an answer."""
    home = Direct()
    rows = [
        {"dag_id": run.dag_id, "run_id": run.run_id, "task": instance_name(entry.task_id, entry.index), **question}
        for run in home.call(calls.FindRuns(states=(RunState.RUNNING,)))
        for entry, question in _questions(home, run)
    ]
    print_rows(rows, output, "No task is waiting for an answer")


@app.command()
def answer(
    dag_id: DagId,
    task: Annotated[str, typer.Argument(metavar="TASK", help="Its id; for a mapped copy, as in review[3].")],
    run: RunName,
    options: Annotated[list[str] | None, typer.Argument(metavar="[OPTION]...", help="[default: its defaults]")] = None,
    given: Annotated[str | None, typer.Option("--input", metavar="JSON", help="Values for its params.")] = None,
) -> None:
    """Answer a question, and let its task go on."""
    home, params = Direct(), json.loads(inputs.conf_json(given, "--input"))
    with lookup.connect() as client:
        found = lookup.find_run(client, dag_id, run)
        waiting = {instance_name(entry.task_id, entry.index): (entry, it) for entry, it in _questions(home, found)}
        if task not in waiting:
            raise NotFoundError(f'task "{task}" is not waiting for an answer in this run; see: headrace approvals list')
        entry, question = waiting[task]
        chosen = options or question["defaults"]
        _check(question, chosen, params)
        user = getpass.getuser()
        reply = {"chosen_options": chosen, "params_input": params, "responded_at": iso(time.time())}
        text = json.dumps(reply | {"responded_by_user": {"id": user, "name": user}})
        home.call(calls.SetVariable(answer_key(found, entry.task_id, entry.index), text))
        client.clear([commands.Selection(dag_id, found.run_id, ((entry.task_id, entry.index),))])
    print(f"Answered: {', '.join(chosen)}")


def _questions(home: Direct, run: RunRecord) -> Iterator[tuple[calls.XComEntry, dict[str, Any]]]:
    for entry in home.call(calls.GetXComs(run.id, None, QUESTION)):
        instances = home.call(calls.FindInstances(run.id, (entry.task_id,)))
        if any(each.index == entry.index and each.state is TaskState.UP_FOR_RESCHEDULE for each in instances):
            yield entry, values.load(entry.value)


def _check(question: dict[str, Any], chosen: list[str], params: dict[str, Any]) -> None:
    if not chosen or not set(chosen) <= set(question["options"]) or (len(chosen) > 1 and not question["multiple"]):
        raise HeadraceError(f"choose {'any' if question['multiple'] else 'one'} of: {', '.join(question['options'])}")
    for name in params.keys() - question["params"].keys():
        raise HeadraceError(f'the task does not ask for "{name}"; it asks for: {list(question["params"])}')
    for name, param in question["params"].items():
        if fault := schema_fault(params.get(name, param["default"]), param["schema"]):
            raise HeadraceError(f"""parameter "{name}" is not valid: {fault}; use --input '{{"{name}": ...}}'""")

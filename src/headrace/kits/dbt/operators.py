"""The tasks of a `DbtTaskGroup`."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from headrace.kits.dbt.line import Line
from headrace.kits.dbt.project import Settings
from headrace.kits.dbt.steps import Step
from headrace.sdk import Asset, BaseOperator, Check, Context, mask_secret, record_checks
from headrace.sdk.exceptions import AirflowException, AirflowFailException

if TYPE_CHECKING:
    from headrace.kits.dbt.group import DbtTaskGroup

PASSING = ("success", "pass", "warn")
_WRITES = ("model", "seed", "snapshot")
#: For the nodes that judge data, what dbt's statuses mean. Any other says that the node could not be run.
_OF_TESTS: dict[str, Any] = {"pass": "passed", "warn": "warned", "fail": "failed"}
_VERDICTS = {"test": _OF_TESTS, "unit_test": _OF_TESTS, "source": _OF_TESTS | {"error": "failed"}}
_TRUTH = {"true": True, "1": True, "false": False, "0": False, "none": False, "": False}
#: How many of the differences from a stale manifest a message names.
_MOST_NAMED = 10


class _DbtOperator(BaseOperator):
    template_fields = ("vars", "target", "full_refresh", "env", "flags")
    ui_color = "#ffd9cf"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.group: DbtTaskGroup = options["task_group"]
        self.vars, self.target, self.full_refresh, self.env, self.flags = self.group.templates

    def set_xcomargs_dependencies(self) -> None:
        """The group does this once for all its tasks."""

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        """Also mask the variables whose names look secret, before the rendered fields are stored."""
        super().render_template_fields(context, jinja_env)
        mask_secret(self.env, "env")

    @property
    def settings(self) -> Settings:
        """The rendered fields."""
        if (full_refresh := _TRUTH.get(str(self.full_refresh).strip().lower())) is None:
            raise AirflowFailException(f"full_refresh must be true or false, not {self.full_refresh!r}")
        return Settings(self.vars, self.target, self.env, self.flags, full_refresh)

    def _line(self, context: Context) -> Line:
        group = self.group
        return Line(self.dag_id, context["run_id"], group.group_id, group.project, self.settings)

    def _describe(self, line: Line, context: Context, nodes: list[str] | None) -> dict[str, Any]:
        """What the project has of these nodes, or of all: for each, what it reads and the checksum of its file."""
        is_repeat = context["ti"].try_number > 1
        answer = line.open(self.group.project, self._orders, do="describe", nodes=nodes, is_repeat=is_repeat)
        self.log.info("dbt %s, process %s", answer["version"], answer["pid"])
        found: dict[str, Any] = answer["nodes"]
        return found

    def _orders(self) -> tuple[dict[str, Any], dict[str, str]]:
        group, wanted, settings = self.group, self.group.wanted, self.settings
        options, env = group.project.call(settings)
        arguments = ["build", "--no-write-json", *options, f"--threads={group.threads}"]
        arguments += ["--full-refresh"] * settings.full_refresh + [f"--indirect-selection={wanted.indirect_selection}"]
        for name, selectors in (("--select", wanted.select), ("--exclude", wanted.exclude)):
            arguments += [name, *selectors] if selectors else []
        return {"arguments": arguments, "idle_timeout": group.idle_timeout}, env

    def _compare(self, steps: Iterable[Step], found: Mapping[str, Any]) -> None:
        """Fail if the project is no longer as the DAG was made for. Other changes are only noted."""
        planned = {step.node: step for step in steps}
        faults = [f"the project does not build {key}" for key in planned if key not in found]
        for key, (parents, digest) in found.items():
            if key not in planned:
                faults += [f"the project also builds {key}"] * (not key.startswith("source."))
            elif new := [parent for parent in parents if parent not in planned[key].parents]:
                faults.append(f"{key} now reads {' and '.join(new)}")
            elif digest != planned[key].digest:
                self.log.warning("%s has been edited since the manifest was made. It runs as it is now.", key)
        if faults:
            more = f" (and {len(faults) - _MOST_NAMED} more)" * (len(faults) > _MOST_NAMED)
            raise AirflowFailException(self.group.stale("; ".join(sorted(faults)[:_MOST_NAMED]) + more))


class DbtStartOperator(_DbtOperator):
    """Has dbt parse the project and run its `on-run-start` hooks, and checks the manifest against the project."""

    def execute(self, context: Context) -> None:
        """See the class."""
        with self._line(context) as line:
            self._compare(self.group.read_steps(at_once=True), self._describe(line, context, None))


class DbtEndOperator(_DbtOperator):
    """Has dbt run its `on-run-end` hooks and exit, however the nodes have ended."""

    def execute(self, context: Context) -> None:
        """See the class."""
        with self._line(context) as line:
            if not line.connect():
                self.log.info("No dbt process is running for this run on this machine")
            elif fault := line.ask(do="end")["fault"]:
                # A retry would find no process, and succeed.
                raise AirflowFailException(fault)


class DbtNodeOperator(_DbtOperator):
    """One seed, snapshot, model, test or source. It returns dbt's result, with the rows that were written."""

    def __init__(self, *, step: Step, **options: Any) -> None:
        super().__init__(task_id=step.label, **options)
        self.step = step
        #: The user's own, which would hide the property.
        self._more_outlets = self.__dict__.pop("outlets", ())

    @property
    def custom_operator_name(self) -> str:
        """Such as "dbt model"."""
        return f"dbt {self.step.kind.replace('_', ' ')}"

    @property
    def asset(self) -> Asset | None:
        """What a seed, snapshot or model updates: `dbt://PACKAGE/NAME`."""
        kind, package, name = self.step.node.split(".", 2)
        return Asset(f"dbt://{package}/{name}", group="dbt") if kind in _WRITES else None

    @cached_property
    def outlets(self) -> list[Any]:  # type: ignore[override]
        """Its asset, and any that it was given."""
        return [*filter(None, [self.asset]), *self._more_outlets]

    def execute(self, context: Context) -> dict[str, Any]:
        """See the class."""
        result = self._run(context)
        if sql := result.get("compiled_code"):
            self.log.info("Its SQL:\n%s", sql.strip())
        rows = (result.get("adapter_response") or {}).get("rows_affected")
        facts = {
            "status": result["status"],
            "seconds": result.get("execution_time"),
            "relation": result.get("relation_name"),
            "rows": rows if self.step.kind in _WRITES and rows != -1 else None,
            "failures": result.get("failures"),
            "max_loaded_at": result.get("max_loaded_at"),
            "age": result.get("age"),
        }
        facts = {name: value for name, value in facts.items() if value is not None}
        message = result.get("message") or ""
        if "age" in facts:
            message = f"its newest row was loaded at {facts['max_loaded_at']}"
        if verdict := _VERDICTS.get(self.step.kind, {}).get(result["status"]):
            value = facts.get("age", facts.get("failures"))
            record_checks([Check(self.step.label.partition(".")[2], verdict, message, value)])
        if result["status"] not in PASSING:
            raise AirflowException(f"dbt reports {result['status']} for {self.step.node}: {message}")
        if asset := self.asset:
            context["outlet_events"][asset].extra = {name: facts[name] for name in facts.keys() & {"relation", "rows"}}
        return facts

    def _run(self, context: Context) -> dict[str, Any]:
        step = self.step
        with self._line(context) as line:
            self._compare([step], self._describe(line, context, [step.node]))
            return line.ask(node=step.node, after=[self.group.steps[place].node for place in step.after])

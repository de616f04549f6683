"""TaskFlow: `@task` and its kinds."""

import inspect
import re
import typing
from collections.abc import Callable, Collection, Mapping
from functools import partial, update_wrapper
from typing import Any

from headrace.model.errors import nearest
from headrace.model.providers import add_command
from headrace.sdk.core import callables, loading
from headrace.sdk.core.importing import import_string
from headrace.sdk.definitions.mapping import Expansion, MappedOperator
from headrace.sdk.definitions.operator import BaseOperator
from headrace.sdk.definitions.operator_options import find_place
from headrace.sdk.definitions.xcom_args import PlainXComArg
from headrace.sdk.exceptions import AirflowException
from headrace.sdk.task_runtime.context import DATED_KEYS, KEYS, Context
from headrace.sdk.task_runtime.templates import literal

_DICT_ANNOTATION = re.compile(r"(\w+\.)*(dict|Dict|Mapping|MutableMapping)(\[.*\])?")
_PROVIDERS_OF_KINDS = {
    "docker": "docker",
    "kubernetes": "cncf-kubernetes",
    "kubernetes_cmd": "cncf-kubernetes",
    "pyspark": "apache-spark",
    "sftp_sensor": "sftp",
    "snowpark": "snowflake",
    "sql": "common-sql",
}


class DecoratedOperator(BaseOperator):
    """The base of operators that a decorator makes around a function. Providers build theirs on it."""

    template_fields: Collection[str] = ("op_args", "op_kwargs")

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        kwargs_to_upstream: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.python_callable, self.op_args, self.op_kwargs = python_callable, op_args or (), op_kwargs or {}
        # Only now is the call known. A subclass may give an argument a value or a default, as `@task.pyspark` does.
        if loading.checking:
            _check_call(python_callable, tuple(self.op_args), dict(self.op_kwargs))
        super().__init__(**kwargs_to_upstream or {}, **kwargs)

    def get_python_source(self) -> str:
        """The function's source, without its decorators."""
        import ast
        import textwrap

        source = textwrap.dedent(inspect.getsource(self.python_callable))
        return "".join(source.splitlines(keepends=True)[ast.parse(source).body[0].lineno - 1 :])


class DecoratedMappedOperator(MappedOperator):
    """A mapped `@task`, whose mapped arguments are the function's, not the operator's."""

    def _build(self, shared: dict[str, Any], arguments: dict[str, Any], final: set[str]) -> BaseOperator:
        own = {name: literal(value) if name in final else value for name, value in arguments.items()}
        _check_call(shared["python_callable"], (), shared["op_kwargs"] | own, quick=True)
        task = self.operator_class(**shared | {"op_kwargs": shared["op_kwargs"] | own})
        if task.runs_shell:
            # The command that the function makes of its arguments is rendered.
            task.mapped_data = [arguments[name] for name in final]
        return task


class TaskDecorator:
    """A function under `@task`. Calling it adds a task to the DAG, and gives that task's output."""

    def __init__(
        self, function: Callable[..., Any], operator_class: type[BaseOperator], options: dict[str, Any]
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.operator_class = operator_class
        self.kwargs = options
        self._fixed: dict[str, Any] = {}
        #: Functions applied to each task after it is created.
        self._finishers: tuple[Callable[[BaseOperator], object], ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> PlainXComArg:
        made = self.operator_class(**self._options(), op_args=args, op_kwargs=kwargs)
        if loading.checking and not isinstance(made, DecoratedOperator):
            _check_call(self.function, tuple(getattr(made, "op_args", args)), getattr(made, "op_kwargs", kwargs))
        return self._finish(made)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    @property
    def multiple_outputs(self) -> bool:
        """Whether each item of the function's result is an XCom too."""
        given = self.kwargs.get("multiple_outputs")
        return _returns_dict(self.function) if given is None else bool(given)

    def override(self, **options: Any) -> "TaskDecorator":
        """Return a copy with other options for the task, such as its `task_id`."""
        return self._with(kwargs=self.kwargs | options)

    def partial(self, **fixed: Any) -> "TaskDecorator":
        """Fix the arguments that all mapped instances share, before `expand`."""
        return self._with(_fixed=self._fixed | fixed)

    def expand(self, **inputs: Any) -> PlainXComArg:
        """Create a mapped task instance for each combination of the items of `inputs`."""
        if loading.checking:
            for name in inputs.keys() & self._fixed.keys():
                raise TypeError(f'"{name}" is given to both partial() and expand()')
            may_add = not self.operator_class.__module__.startswith("headrace.")
            _check_call(self.function, (), self._fixed | inputs, may_lack=may_add)
        return self._mapped(Expansion(inputs))  # type: ignore[arg-type]

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> PlainXComArg:
        """Create a mapped task instance for each dict of arguments."""
        return self._mapped(Expansion({None: kwargs}))

    def then(self, finisher: Callable[[BaseOperator], object]) -> "TaskDecorator":
        """Return a copy that also applies `finisher` to each task that it creates."""
        return self._with(_finishers=(*self._finishers, finisher))

    def _with(self, **changes: Any) -> "TaskDecorator":
        made = object.__new__(type(self))
        made.__dict__.update(self.__dict__, **changes)
        return made

    def _mapped(self, expansion: Expansion) -> PlainXComArg:
        return self._finish(
            DecoratedMappedOperator.make(self.operator_class, self._options() | {"op_kwargs": self._fixed}, expansion)
        )

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = self.kwargs | {"python_callable": self.function}
        name = options.get("task_id") or self.function.__name__
        options["task_id"] = get_unique_task_id(name, options.get("dag"), options.get("task_group"))
        options["multiple_outputs"] = self.multiple_outputs
        if self.function.__doc__ and "doc_md" not in options:
            options["doc_md"] = self.function.__doc__
        return options

    def _finish(self, task: BaseOperator) -> PlainXComArg:
        for finisher in self._finishers:
            finisher(task)
        return PlainXComArg(task)


def get_unique_task_id(task_id: str, dag: Any = None, task_group: Any = None) -> str:
    """`task_id`, with a number after it if the group has that id already."""
    dag, group, _ = find_place({"dag": dag, "task_group": task_group})
    return dag.unused_id(task_id, group) if dag else task_id


def _returns_dict(function: Callable[..., Any]) -> bool:
    annotation = getattr(function, "__annotations__", {}).get("return")
    if isinstance(annotation, str):
        if _DICT_ANNOTATION.fullmatch(annotation):
            return True
        annotation = getattr(function, "__globals__", {}).get(annotation)
    if annotation is None:
        return False
    kind = typing.get_origin(annotation) or annotation
    return isinstance(kind, type) and issubclass(kind, Mapping)


def _check_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    quick: bool = False,
    may_lack: bool = False,
) -> None:
    """Raise as the call would. Parameters that are named for context keys need no value, nor any with `may_lack`."""
    names = callables.signature_of(function)
    if quick and (names.takes_any_keyword or kwargs.keys() <= set(names.keywords)):
        return
    known = KEYS.keys() | DATED_KEYS.keys() | loading.old_context_keys.keys() | {"templates_dict", "loop"}
    from_context = dict.fromkeys(known.intersection(names.keywords).difference(names.positional[: len(args)]))
    signature = inspect.signature(function)
    try:
        (signature.bind_partial if may_lack else signature.bind)(*args, **from_context | kwargs)
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None, *, decorated_operator_class: type[BaseOperator], **options: Any
) -> Any:
    """A decorator that makes tasks of this class, or if the function is given, its result."""
    if python_callable is None:
        return lambda function: TaskDecorator(function, decorated_operator_class, options)
    if not callable(python_callable):
        raise TypeError(f"@task takes only keyword arguments, such as task_id={python_callable!r}")
    return TaskDecorator(python_callable, decorated_operator_class, options)


def _skipping(condition: Callable[[Context], Any], when: bool, message: str | None) -> Callable[[Any], TaskDecorator]:
    def check(context: Context) -> str | None:
        if bool(condition(context)) is when:
            return message or f"its {'skip_if condition is true' if when else 'run_if condition is false'}"
        return None

    def decorate(decorated: Any) -> TaskDecorator:
        if not isinstance(decorated, TaskDecorator):
            raise TypeError("skip_if and run_if go above @task")
        return decorated.then(lambda task: setattr(task, "skip_checks", (check, *task.skip_checks)))

    return decorate


class _Task:
    """`@task`, `@task(...)`, and `@task.<kind>`. They take the arguments of the kind's operator."""

    #: The built-in kinds, added by `register_task_kind`. Providers' kinds are looked up on first use.
    kinds: typing.ClassVar[dict[str, Callable[..., Any]]] = {}

    def __call__(self, python_callable: Callable[..., Any] | None = None, **options: Any) -> Any:
        return self.kinds["python"](python_callable, **options)

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind in self.kinds:
            return self.kinds[kind]
        if kind.startswith("_"):
            raise AttributeError(kind)
        from headrace.sdk.core.providers import ProvidersManager

        if path := ProvidersManager.task_decorators.get(kind):
            decorator: Callable[..., Any] = import_string(path)
            return decorator
        if kind in _PROVIDERS_OF_KINDS:
            raise AttributeError(f"@task.{kind} is in a provider; run: {add_command(_PROVIDERS_OF_KINDS[kind])}")
        raise AttributeError(f"there is no @task.{kind}{nearest(kind, self.kinds)}")

    @staticmethod
    def skip_if(condition: Callable[[Context], Any], skip_message: str | None = None) -> Callable[[Any], TaskDecorator]:
        """Skip the task when `condition(context)` is true."""
        return _skipping(condition, True, skip_message)

    @staticmethod
    def run_if(condition: Callable[[Context], Any], skip_message: str | None = None) -> Callable[[Any], TaskDecorator]:
        """Skip the task unless `condition(context)` is true."""
        return _skipping(condition, False, skip_message)


task = _Task()
"""Turn a function into a task: `@task`, `@task(retries=2)`, or a kind such as `@task.bash` or `@task.branch`."""


def register_task_kind(kind: str, operator_class: type[BaseOperator]) -> None:
    """Make `@task.<kind>` create tasks of this class."""
    task.kinds[kind] = partial(task_decorator_factory, decorated_operator_class=operator_class)


def _as_task(function: Any) -> TaskDecorator:
    if hasattr(function, "expand") and not isinstance(function, TaskDecorator):
        raise AirflowException("a group cannot be a setup or a teardown")
    return function if isinstance(function, TaskDecorator) else task(function)


def setup(function: Any) -> TaskDecorator:
    """`@task`, for a setup task."""
    return _as_task(function).then(BaseOperator.as_setup)


def teardown(function: Any = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    """`@task`, for a teardown task."""
    if function is None:
        return partial(teardown, on_failure_fail_dagrun=on_failure_fail_dagrun)
    return _as_task(function).then(partial(BaseOperator.as_teardown, on_failure_fail_dagrun=on_failure_fail_dagrun))

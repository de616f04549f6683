"""DAG files shaped like production's. Each has a chain of tasks that only note the time."""

import json
import random
from pathlib import Path
from typing import NamedTuple

from benchmarks import dags
from benchmarks.dags import Sizes


class Shape(NamedTuple):
    """What a file does before it builds its chain, and what each task is."""

    label: str
    top: str = ""
    task: str = 'step(f"t{n}")'
    #: The libraries that a process must hold to run its tasks without importing any.
    imports: tuple[str, ...] = ()
    #: How many other DAGs it defines. None is one for each of `Sizes.parts`.
    other_dags: int | None = 0
    #: What it alone needs installed. That is large, or has plugins that would slow every other shape.
    package: str | None = None


_FACTORY = """
import yaml
from pathlib import Path

for path in sorted((Path(__file__).parent / "factory").glob("*.yaml")):
    config = yaml.safe_load(path.read_text())
    with DAG(f"{NAME}_{path.stem}", schedule=None, start_date=%s, tags=config["tags"]) as made:
        tasks = {name: step(name, retries=each["retries"]) for name, each in config["tasks"].items()}
        for name, each in config["tasks"].items():
            [tasks[other] for other in each["after"]] >> tasks[name]
    globals()[made.dag_id] = made
"""
_COMPANY_MODULE = """\
import dataclasses
import enum
import re

import pydantic

PATTERN = re.compile(r"table_{number}_(?P<day>\\d{{8}})\\.csv")


class Kind(enum.Enum):
    FULL = "full"
    INCREMENTAL = "incremental"


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    kind: Kind = Kind.FULL


class Row(pydantic.BaseModel):
    id: int
    name: str | None = None
    kind: Kind = Kind.FULL
"""
_LIVE_VALUES = """
import logging
import company
from airflow.sdk import Variable

REGION = Variable.get("region", "eu")
STARTED = datetime.now()
logging.getLogger(__name__).debug("Loaded for %s", REGION)
"""
_DAG_FACTORY = """
from dagfactory import load_yaml_dags

load_yaml_dags(globals(), dags_folder=os.path.join(os.path.dirname(__file__), "definitions"))
"""
_COSMOS = """
from cosmos import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig

PROJECT = os.path.join(os.path.dirname(__file__), "shop")
models = DbtDag(
    dag_id="models",
    project_config=ProjectConfig(manifest_path=f"{PROJECT}/manifest.json", project_name="shop"),
    profile_config=ProfileConfig("shop", "dev", profiles_yml_filepath=f"{PROJECT}/profiles.yml"),
    execution_config=ExecutionConfig(dbt_project_path=PROJECT),
)
"""
_PROVIDERS = (
    "airflow.providers.amazon.aws.operators.s3",
    "airflow.providers.cncf.kubernetes.operators.pod",
    "airflow.providers.slack.operators.slack_webhook",
)
_IN_TASK = "def train():\n    import sklearn.linear_model\n\n    mark()"
_BASH = 'BashOperator(task_id=f"t{n}", bash_command=\'echo $EPOCHREALTIME >> "$BENCHMARK_LINES/{{ dag.dag_id }}"\')'


def _importing(label: str, *modules: str) -> Shape:
    return Shape(label, "\n".join(f"import {each}" for each in modules), imports=modules)


#: By row, which is also the DAG's id.
SHAPES = {
    "plain": Shape("is plain"),
    "bash": Shape("runs Bash", "from airflow.providers.standard.operators.bash import BashOperator", _BASH),
    "bigquery": _importing("imports BigQuery's client", "google.cloud.bigquery"),
    "yaml": Shape("builds many DAGs from YAML", _FACTORY % "datetime(2024, 1, 1)", imports=("yaml",), other_dags=None),
    "pandas": Shape(
        "sets a variable, then imports pandas",
        'os.environ["OMP_NUM_THREADS"] = "1"\nimport pandas',
        imports=("pandas",),
    ),
    "company": Shape("imports a company package", "import company", imports=("pydantic.main",)),
    "company_live": Shape("imports it, then reads a Variable and the clock", _LIVE_VALUES, imports=("pydantic.main",)),
    "in_task": Shape(
        "imports scikit-learn in the task",
        _IN_TASK,
        'PythonOperator(task_id=f"t{n}", python_callable=train)',
        ("sklearn.linear_model",),
    ),
    "analytics": _importing("imports scikit-learn, Polars and DuckDB", "duckdb", "polars", "sklearn.ensemble"),
    "providers": _importing("imports the Amazon, Kubernetes and Slack providers", *_PROVIDERS),
    "spark": _importing("imports PySpark", "pyspark.sql"),
    "yaml_clock": Shape(
        "builds many DAGs from YAML, each reading the clock",
        _FACTORY % "datetime.now()",
        imports=("yaml",),
        other_dags=None,
    ),
    "large": Shape(
        "also has a DAG of thousands of tasks",
        'with DAG("large_other", schedule=None):\n    chain(*[step(f"t{n}") for n in range(LARGE)])',
        other_dags=1,
    ),
    "pytorch": _importing("imports PyTorch", "torch")._replace(package="torch==2.9.1"),
    "dag_factory": Shape(
        "builds many DAGs with dag-factory",
        _DAG_FACTORY,
        imports=("dagfactory",),
        other_dags=None,
        package="dag-factory",
    ),
    "dbt_models": Shape(
        "builds a dbt project's DAG with Cosmos",
        _COSMOS,
        imports=("cosmos",),
        other_dags=1,
        package="astronomer-cosmos",
    ),
}


def files(sizes: Sizes, names: list[str]) -> dict[str, str]:
    """The text of these shapes' DAG files, and of the DAG "one", by DAG id."""
    found = {"one": dags.shapes(sizes)["one"]}
    for name in names:
        top = f'NAME, LARGE = "{name}", {sizes.large_dag}\n{SHAPES[name].top}'
        found |= dags.file(name, f"    chain(*[{SHAPES[name].task} for n in range({sizes.production_chain})])", top=top)
    return found


def files_to_load(count: int, prefix: str = "large") -> dict[str, str]:
    """DAG files that each import the Slack provider, and one to three of six other large libraries."""
    others = [*_PROVIDERS[:2], "airflow.providers.postgres.hooks.postgres", "duckdb", "google.cloud.bigquery", "pandas"]
    chance, found = random.Random(1), {}
    for number in range(count):
        top = "\n".join(f"import {each}" for each in (_PROVIDERS[2], *chance.sample(others, chance.randint(1, 3))))
        found |= dags.file(f"{prefix}_{number}", '    step("first") >> step("last")', top=top)
    return found


def dag_count(sizes: Sizes, names: list[str]) -> int:
    """How many DAGs those files define."""
    others = (SHAPES[name].other_dags for name in names)
    return 1 + sum(1 + (sizes.parts if count is None else count) for count in others)


def write_data(folder: Path, sizes: Sizes) -> None:
    """Save the company's package, the YAML files and the dbt project in a DAG folder."""
    for each in ("company", "factory", "definitions", "shop"):
        (folder / each).mkdir(parents=True)
    (folder / ".airflowignore").write_text("company/\n")
    modules = [f"table_{number}" for number in range(sizes.parts)]
    (folder / "company" / "__init__.py").write_text(f"from company import {', '.join(modules)}\n")
    tasks = (f"  t{n}:\n    retries: 2\n    after: [{f't{n - 1}' * bool(n)}]\n" for n in range(20))
    text = "tasks:\n" + "".join(tasks)
    for number, module in enumerate(modules):
        (folder / "company" / f"{module}.py").write_text(_COMPANY_MODULE.format(number=number))
        (folder / "factory" / f"{number}.yaml").write_text(f"tags: [team_{number}]\n{text}")
        (folder / "definitions" / f"{number}.yml").write_text(_definition(f"made_{number}"))
    (folder / "shop" / "profiles.yml").write_text("shop: {target: dev, outputs: {dev: {type: postgres}}}\n")
    (folder / "shop" / "manifest.json").write_text(json.dumps({"nodes": dict(map(_model, range(sizes.parts)))}))


def _definition(dag_id: str) -> str:
    """A chain of 20 tasks in dag-factory's format."""
    operator = "airflow.providers.standard.operators.bash.BashOperator"
    tasks = (
        f"    - task_id: t{n}\n      operator: {operator}\n      bash_command: echo {n}\n"
        f"      dependencies: [{f't{n - 1}' * bool(n)}]\n"
        for n in range(20)
    )
    return f"{dag_id}:\n  default_args: {{start_date: 2024-01-01, retries: 2}}\n  tasks:\n" + "".join(tasks)


def _model(number: int) -> tuple[str, dict[str, object]]:
    """The part of a manifest's node that Cosmos reads."""
    return f"model.shop.m{number}", {
        "resource_type": "model",
        "package_name": "shop",
        "original_file_path": f"models/m{number}.sql",
        "depends_on": {"nodes": [f"model.shop.m{number // 2}"] * bool(number)},
        "tags": [],
        "config": {"materialized": "table"},
    }

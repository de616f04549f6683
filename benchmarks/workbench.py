"""The set-up that all systems share: sizes, Python environments and servers."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks import services
from benchmarks.dags import Sizes
from benchmarks.processes import BenchmarkError
from benchmarks.production import SHAPES

PROJECT = Path(__file__).resolve().parent.parent
_DBT = ["dbt-core>=1.11,<1.12", "dbt-postgres"]
#: What the files of `production` import.
_LIBRARIES = [
    "duckdb",
    "google-cloud-bigquery",
    "pandas",
    "polars",
    "pydantic",
    "pyspark-client",
    "pyyaml",
    "scikit-learn",
]
_PROVIDERS = ["postgres", "http", "amazon", "cncf-kubernetes", "slack"]
_PACKAGES = {
    "airflow": [f"apache-airflow[celery,redis,{','.join(_PROVIDERS)}]>=3,<4", *_LIBRARIES],
    "dbt": _DBT,
    "cosmos": ["apache-airflow[postgres]>=3,<4", "astronomer-cosmos", *_DBT],
    "prefect": ["prefect>=3,<4"],
    "providers": ["--editable", f"{PROJECT}[celery,postgres]", *_LIBRARIES],
}


@dataclass
class Workbench:
    """Each part is made when a row first needs it, and lasts until `stack` closes."""

    sizes: Sizes
    scale: float
    folder: Path
    cache: Path
    #: The environments that the user named.
    environments: dict[str, Path]
    postgres_binaries: Path
    #: The longest wait for anything, in seconds.
    patience: float
    stack: ExitStack
    #: The names in `production.SHAPES` that are measured.
    shapes: list[str] = field(default_factory=list)

    @cached_property
    def postgres(self) -> services.Postgres:
        """The database server."""
        return self.stack.enter_context(services.postgres(self.postgres_binaries, self.patience))

    @cached_property
    def redis(self) -> str:
        """The broker's URL, without a database number."""
        return self.stack.enter_context(services.redis(self.folder, self.patience))

    @cached_property
    def web(self) -> services.Web:
        """The web server."""
        return self.stack.enter_context(services.web())

    def connections(self) -> dict[str, str]:
        """The environment variables that lead the provider tasks to those servers."""
        return {
            "AIRFLOW_CONN_MARKS": self.postgres.url("postgres", "postgres"),
            "AIRFLOW_CONN_WEB": f"http://127.0.0.1:{self.web.server_port}",
        }

    def python(self, name: str) -> Path:
        """The interpreter of a peer, or of `providers`: Headrace with the official providers."""
        if name not in self.environments:
            self.environments[name] = self._install(name)
        python = self.environments[name] / "bin" / "python"
        if not python.exists():
            raise BenchmarkError(f"{self.environments[name]} is not a virtual environment: it has no bin/python")
        return python

    def _install(self, name: str) -> Path:
        shapes = self.shapes if name in ("airflow", "providers") else ()
        added = [package for shape in shapes if (package := SHAPES[shape].package)]
        folder = self.cache / (f"{name}-with-packages" if added else name)
        python, uv = str(folder / "bin" / "python"), [sys.executable, "-m", "uv", "--quiet"]
        print(f"Checking the environment {folder}", file=sys.stderr)
        steps = [
            [*uv, "venv", "--allow-existing", "--python", sys.executable, str(folder)],
            [*uv, "pip", "install", "--compile-bytecode", "--python", python, *_PACKAGES[name]],
        ]
        if name == "providers":
            steps.append([python, "-m", "headrace", "providers", "add", *_PROVIDERS])
            if added:
                steps.append([python, "-m", "headrace", "packages", "add", *added])
        else:
            steps[-1] += added
        for argv in steps:
            subprocess.run(argv, check=True, stdout=sys.stderr)
        return folder

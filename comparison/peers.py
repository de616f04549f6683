"""Installing real Airflow, and running it on this machine's loopback address."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import requests

REQUIREMENTS = {
    2: ["apache-airflow[virtualenv]>=2.11,<2.12", "psycopg2-binary"],
    3: ["apache-airflow[postgres]>=3,<4"],
}
#: Long enough that a busy machine never turns into a failed task.
PATIENCE = 7200

_SETTINGS = {
    "core": {
        "executor": "LocalExecutor",
        "parallelism": 16,
        "load_examples": False,
        "fernet_key": "",
        "dagbag_import_timeout": PATIENCE,
    },
    "api": {"maximum_page_limit": 10_000},
    "logging": {"logging_level": "WARNING"},
    "scheduler": {"task_queued_timeout": PATIENCE, "scheduler_health_check_threshold": PATIENCE},
}
_SETTINGS_OF = {
    2: {
        "api": {"auth_backends": "airflow.api.auth.backend.basic_auth"},
        "webserver": {"web_server_master_timeout": PATIENCE, "web_server_worker_timeout": PATIENCE},
        "usage_data_collection": {"enabled": False},
        "scheduler": {
            "standalone_dag_processor": True,
            "dag_stale_not_seen_duration": PATIENCE,
            "scheduler_zombie_task_threshold": PATIENCE,
            "schedule_after_task_execution": False,
        },
    },
    3: {
        "core": {"simple_auth_manager_users": "admin:admin"},
        "scheduler": {"task_instance_heartbeat_timeout": PATIENCE},
        "workers": {"execution_api_timeout": PATIENCE, "min_heartbeat_interval": 60},
        "execution_api": {"jwt_expiration_time": PATIENCE},
    },
}


def install(major, cache):
    """The environment of a major version in the cache, made if it is not there."""
    folder = cache / f"airflow{major}"
    if not (folder / "bin" / "airflow").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *REQUIREMENTS[major]], check=True)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, what):
    """Give the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(5)
    return value


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "HEADRACE_"))}


@contextmanager
def postgres():
    """A throw-away PostgreSQL that listens only on a socket in its own folder. Gives that folder."""
    if not (initdb := shutil.which("initdb")):
        raise SystemExit("Airflow's scheduler needs PostgreSQL: install it, and put the folder with initdb on PATH")
    pg_ctl = Path(initdb).resolve().with_name("pg_ctl")
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.getuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        quietly = {"check": True, "stdout": subprocess.DEVNULL, "user": user, "cwd": folder}
        subprocess.run([initdb, "-D", "data", "-U", "airflow", "-A", "trust", "-E", "UTF8", "-N"], **quietly)
        options = f"-c listen_addresses= -c fsync=off -k {folder}"
        subprocess.run([pg_ctl, "-D", "data", "-l", "log", "-t", "600", "-o", options, "start"], **quietly)
        try:
            yield folder
        finally:
            subprocess.run([pg_ctl, "-D", "data", "-m", "immediate", "stop"], **quietly)


class Airflow(ExitStack):
    """One Airflow with a new home. Leaving the block stops whatever was started."""

    def __init__(self, major, environment):
        super().__init__()
        self.major, self.environment = major, Path(environment)
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix=f"airflow{major}-")))
        self.dags = self.home / "dags"
        self.dags.mkdir()
        self.port, self.password = free_port(), secrets.token_hex()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment() | {
            "AIRFLOW_HOME": str(self.home),
            "PATH": f"{self.environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONWARNINGS": "ignore",
            "SCARF_ANALYTICS": "false",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(),
        }
        for table in (_SETTINGS, _SETTINGS_OF[major]):
            for section, options in table.items():
                self.env |= {f"AIRFLOW__{section}__{name}".upper(): str(value) for name, value in options.items()}
        self._services = {}
        self._session = requests.Session()
        self._session.headers["Connection"] = "close"

    @cached_property
    def version(self):
        return self.python("-c", "import importlib.metadata as m; print(m.version('apache-airflow'))").strip()

    def python(self, *args):
        return self._output("python", *args)

    def command(self, *args):
        return self._output("airflow", *args)

    def make_database(self):
        """Make the database, and load the DAG folder into it."""
        url = f"postgresql+psycopg2://airflow@/postgres?host={self.enter_context(postgres())}"
        self.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = url
        self.command("db", "migrate")
        self.command("dags", "reserialize")

    def api(self, path, method="GET", body=None, **query):
        """What the REST API answers."""
        self.check_services()
        if self.major == 3 and "Authorization" not in self._session.headers:
            answer = self._session.post(f"{self.url}/auth/token", json={"username": "admin", "password": self.password})
            self._session.headers["Authorization"] = f"Bearer {answer.json()['access_token']}"
        url = f"{self.url}/api/v{self.major - 1}{path}"
        auth = ("admin", self.password) if self.major == 2 else None
        answer = self._session.request(method, url, json=body, params=query, auth=auth)
        answer.raise_for_status()
        return answer.json()

    def start_api(self):
        """Start the REST API, with the user `admin`."""
        if self.major == 2:
            person = ("-u", "admin", "-p", self.password, "-f", "a", "-l", "a", "-e", "admin@example.com")
            self.command("users", "create", "-r", "Admin", *person)
            self._start("webserver", "--hostname", "127.0.0.1", "--port", self.port, "--workers", 1)
        else:
            passwords = self.home / "simple_auth_manager_passwords.json.generated"
            passwords.write_text(json.dumps({"admin": self.password}))
            self._start("api-server", "--host", "127.0.0.1", "--port", self.port, "--workers", 1)
        wait_for(self._listens, "Airflow's API")

    def start_scheduler(self):
        self._start("scheduler", "--skip-serve-logs")

    def stop(self, name):
        if process := self._services.pop(name, None):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def check_services(self):
        for name, process in self._services.items():
            if process.poll() is not None:
                raise SystemExit(f"airflow {name} ended:\n{(self.home / f'{name}.log').read_text()[-3000:]}")

    def _listens(self):
        self.check_services()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _start(self, name, *args):
        with (self.home / f"{name}.log").open("ab") as log:
            argv = ["airflow", name, *map(str, args)]
            # In a mere process group, the SIGTTIN that Airflow 2 sends to a slow gunicorn would suspend it.
            process = subprocess.Popen(argv, env=self.env, stdout=log, stderr=log, start_new_session=True)
        self._services[name] = process
        self.callback(self.stop, name)

    def _output(self, *args):
        done = subprocess.run(list(map(str, args)), env=self.env, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, args[:3]))} failed:\n{done.stdout[-2000:]}{done.stderr[-3000:]}")
        return done.stdout

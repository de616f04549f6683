"""Settings: `HEADRACE_<NAME>` in the environment, then `headrace.toml` in the home, then Airflow's configuration."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from headrace.airflow_config.support import REMOTE_LOG_SCHEMES
from headrace.model.access import DEFAULT_TEAM, Caller, Role
from headrace.model.environment import NOT_SETTINGS, WITHHELD
from headrace.model.errors import HeadraceError, nearest
from headrace.model.sources import DAGS_FOLDER, Code, Source, source_folder

if TYPE_CHECKING:
    from headrace.airflow_config.sources import Given
    from headrace.model.spec import DagSpec

SQLITE_FILE = "headrace.db"

Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Team(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `[[teams]]`."""

    name: Annotated[str, msgspec.Meta(pattern=r"^(?!(Public|Viewer|User|Op|Admin)$)\w[\w .-]{0,99}$")]
    #: The Unix user that loads its DAG files and runs its tasks. Empty means Headrace's own.
    user: str = ""
    #: The Celery queue and the Kubernetes namespace that only its tasks use, and that they must use.
    queue: Annotated[str, msgspec.Meta(pattern=r"^(?!(default|kubernetes)$)[\w-]*$")] = ""
    namespace: str = ""


class GroupRole(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `[[oidc_roles]]`: the role of a group's members, in one team or in all."""

    #: "*" matches everyone who can sign in at the provider.
    group: str
    role: Role
    team: str | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Every setting, with its default."""

    home: str
    #: Empty means `dags/` in the home.
    dags_folder: str = ""
    #: Empty means `plugins/` in the home.
    plugins_folder: str = ""
    #: The folder whose `airflow.cfg`, DAGs, plugins and logs are used. Unless it is set, `AIRFLOW_HOME` gives it.
    airflow_home: str = ""
    #: Airflow's options by `section.option`. Once loaded, it also has those of `airflow.cfg` and the environment.
    airflow_options: dict[str, str] = {}
    #: Airflow's options that are treated as not set.
    ignore_airflow_options: tuple[str, ...] = ()
    #: With either of these, task logs are laid out as in Airflow. Empty means `logs/` in the home, and its template.
    base_log_folder: str = ""
    log_filename_template: str = ""
    #: More git repositories and folders with DAG files. In the environment, give them as JSON.
    sources: tuple[Source, ...] = ()
    #: Airflow 3's list of DAG bundles, as JSON. `load_settings` adds them to `sources`.
    dag_bundle_config_list: str = ""
    #: Empty means SQLite, in the home.
    database_url: str = ""
    #: What secrets are encrypted with. Homes that share a database need the same. Empty means `keys/secrets.key`.
    secret_key: str = ""
    #: How to read a DAG file that does not show which Airflow it was written for.
    airflow_version: Literal[2, 3] | None = None
    #: The zone of dates that carry none.
    default_timezone: str = "UTC"
    #: Attempts at once. Too high exhausts memory; too low idles while tasks wait on other systems.
    parallelism: Count = 32
    #: Too low refuses slow files; too high lets a file that hangs hold up its tasks.
    dag_load_timeout: Seconds = 30.0
    #: Megabytes for preloaded libraries and kept loads. None means an eighth of the machine's memory, and 0 keeps none.
    preload_memory: Annotated[int, msgspec.Meta(ge=0)] | None = None
    #: Megabytes that local tasks may use together. None means three quarters of the machine's memory, and 0 no limit.
    task_memory: Annotated[int, msgspec.Meta(ge=0)] | None = None
    #: A cgroup v2 folder that is delegated to Headrace, for tasks' memory limits. Without it, the worker enforces them.
    task_cgroup: Annotated[str, msgspec.Meta(pattern=r"^(/.*)?$")] = ""
    #: Packages that every task imports itself. In the environment, separate by spaces.
    never_preload: tuple[str, ...] = ()
    #: From `on_kill` to SIGKILL. Too low cuts clean-up short; too high holds the slot.
    kill_grace: Seconds = 5.0
    #: Too low cuts alerts short; too high lets a callback that hangs hold up its task's result.
    callback_timeout: Seconds = 300.0
    #: The most instances that one `expand` may make. Each takes about a kilobyte in the scheduler.
    max_map_length: Count = 1_000_000
    #: How often every file is loaded again, for those that read outside data. An edit is seen at once regardless.
    reload_interval: Seconds = 600.0
    #: A scheduler whose loop has not run for this long is reported as stuck. Too low reports one that is only busy.
    scheduler_health_check_threshold: Seconds = 30.0
    #: Finished runs older than this many days are deleted, with their logs and XComs. None keeps everything.
    retention_days: Seconds | None = None
    #: The catch-up of a DAG that does not say. None means that of its Airflow version.
    catchup_by_default: bool | None = None
    #: Apprise URLs to notify of every failed run, missed SLA and import error. In the environment, separate by spaces.
    alert_urls: tuple[str, ...] = ()
    #: The StatsD server, as HOST:PORT, and what the names of its metrics begin with.
    statsd_address: Annotated[str, msgspec.Meta(pattern=r"^(\S+:\d{1,5})?$")] = ""
    statsd_prefix: str = "airflow"
    #: The URL of an OpenTelemetry receiver for OTLP over HTTP, which gets traces and metrics.
    otel_endpoint: Annotated[str, msgspec.Meta(pattern=r"^(https?://\S+)?$")] = ""
    #: The Sentry project that gets failed tries and the scheduler's errors.
    sentry_dsn: Annotated[str, msgspec.Meta(pattern=r"^(https?://\S+@\S+/\d+)?$")] = ""
    #: Whether the scheduler, the API server and Celery workers log one JSON object a line.
    json_logs: bool = False
    #: Where the web UI and the API listen. Any other host lets other machines in, so put TLS in front of it.
    host: str = "127.0.0.1"
    #: 0 takes a free port.
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8080
    #: Where browsers reach the web UI, behind a proxy. Its path becomes the prefix of every page and API route.
    base_url: Annotated[str, msgspec.Meta(pattern=r"^(https?://[^/?#\s]+(/[\w.~-]+)*/?)?$")] = ""
    #: In the environment, a JSON list.
    teams: tuple[Team, ...] = ()
    #: Single sign-on: the OpenID Connect provider, and this installation's client there. A public client has no secret.
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: str = ""
    oidc_scopes: str = "openid profile email"
    oidc_username_claim: str = "preferred_username"
    oidc_groups_claim: str = "groups"
    oidc_roles: tuple[GroupRole, ...] = ()
    #: The mail server. Without a host, the Connection `smtp_default` is used if there is one.
    smtp_host: str = ""
    smtp_port: Count = 25
    smtp_starttls: bool = True
    smtp_ssl: bool = False
    smtp_user: str = ""
    smtp_password: str = ""
    smtp_mail_from: str = ""
    #: The dotted path of a provider's secrets backend, asked before the environment, and its arguments as JSON.
    secrets_backend: str = ""
    secrets_backend_kwargs: str = "{}"
    #: More words that make a name secret, separated by commas.
    sensitive_var_conn_names: str = ""
    #: Where tasks may run. The first is for the tasks that do not say.
    executor: tuple[Literal["local", "celery", "kubernetes"], ...] = ("local",)
    #: Where schedulers and workers reach the API server. Empty means `host` and `port`.
    api_url: str = ""
    #: The API server's port for `api_url`, with a TLS certificate that is made from `secret_key`. 0 means none.
    tls_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    #: One more certificate to trust for `api_url`, as PEM text. Workers get it from the scheduler.
    api_certificate: str = ""
    #: Celery's broker, and its transport's options as JSON.
    broker_url: str = ""
    broker_transport_options: str = "{}"
    #: An fsspec URL for logs and large XComs, and its file system's options as JSON. Empty means the API server's disk.
    storage_url: str = ""
    storage_options: str = "{}"
    #: How long a worker may be silent. Too low stops tasks in a short outage; too high delays a lost host's retries.
    worker_lease: Seconds = 60.0
    #: The file that every pod starts from, and an image and a namespace that win over the file's.
    kubernetes_pod_template: str = ""
    kubernetes_image: str = ""
    kubernetes_namespace: str = ""
    #: Of the kubeconfig. Empty means its current one.
    kubernetes_context: str = ""
    #: Too low fails tasks while a node is added or an image pulled; too high holds a slot for a pod that cannot start.
    kubernetes_start_timeout: Seconds = 600.0
    #: How many seconds a failed task's pod is kept for inspection.
    kubernetes_keep_failed: Annotated[float, msgspec.Meta(ge=0)] = 0.0

    def __hash__(self) -> int:
        # The generated one would fail on the dict.
        return hash(self.home)

    def path(self, *parts: str) -> Path:
        """A path inside the home."""
        return Path(self.home, *parts)

    @property
    def dags_path(self) -> Path:
        """The DAG folder."""
        return self.path(os.path.expanduser(self.dags_folder or "dags"))

    def source(self, name: str) -> Source | None:
        """The source of this name. The DAG folder is one even if `sources` does not list it."""
        default = Source(name=name, requirements="") if name == DAGS_FOLDER else None
        return next((source for source in self.sources if source.name == name), default)

    def folder_of(self, source: Source) -> Path:
        """The folder that a source which is not a git repository reads."""
        return self.path(os.path.expanduser(source.path)) if source.path else self.dags_path

    def team(self, name: str | None) -> Team:
        """A team's settings. None means the default team."""
        name = name or DEFAULT_TEAM
        return next((team for team in self.teams if team.name == name), None) or Team(name)

    def caller(self, team: str | None) -> Caller:
        """The limits on the calls that a team's code makes."""
        team = team or DEFAULT_TEAM
        return Caller(team, team == DEFAULT_TEAM and all(it.team in (None, team) for it in self.sources))

    def dags_folder_of(self, code: Code | None) -> Path:
        """The folder that holds the DAG files of this code."""
        if code and not code.revision and (source := self.source(code.source)) and not source.is_git:
            return self.folder_of(source) / source.subdir
        return Path(code.dags_folder(self.home)) if code else self.dags_path

    def file_of(self, spec: "DagSpec") -> Path:
        """Where a DAG's file is on this machine."""
        return self.dags_folder_of(spec.code) / (spec.relative_file or spec.file)

    def source_of_file(self, file: str) -> Source:
        """The source that a DAG file, or the file of an import error, belongs to."""
        folders = {source_folder(self.home, source.name): source for source in self.sources}
        folders |= {str(self.folder_of(source)): source for source in self.sources if not source.is_git}
        found = (folders[str(it)] for it in (Path(file), *Path(file).parents) if str(it) in folders)
        return next(found, None) or self.source(DAGS_FOLDER) or Source(name=DAGS_FOLDER)

    @property
    def plugins_path(self) -> Path:
        """The plugins folder."""
        return self.path(os.path.expanduser(self.plugins_folder or "plugins"))

    @property
    def airflow_folder(self) -> str:
        """What DAGs see as `AIRFLOW_HOME`. Its `config/` holds `airflow_local_settings.py`."""
        return os.path.normpath(self.airflow_home or self.home)

    @property
    def logs_path(self) -> Path:
        """Where users look for task logs."""
        return self.path(os.path.expanduser(self.base_log_folder or "logs"))

    @property
    def has_log_layout(self) -> bool:
        """Whether task logs are laid out as in Airflow."""
        return bool(self.base_log_folder or self.log_filename_template)

    @property
    def remote_log_folder(self) -> str:
        """The URL that task logs are uploaded to, or "" if remote logging is off."""
        folder = self.airflow_option("logging.remote_base_log_folder")
        is_on = self.airflow_flag("logging.remote_logging", False) and folder.startswith(REMOTE_LOG_SCHEMES)
        return folder if is_on else ""

    @property
    def default_pool_slots(self) -> int | None:
        """The size that Airflow's configuration gives `default_pool`, unless that is only Airflow's default."""
        text = self.airflow_option("core.default_pool_task_slot_count")
        return int(text) if text.isdecimal() and text != "128" else None

    def airflow_option(self, name: str) -> str:
        """The value that an Airflow option such as `core.check_slas` has been given, or "" if it has none."""
        return self.airflow_options.get(name, "")

    def airflow_flag(self, name: str, default: bool) -> bool:
        """The same, for an option that is True or False."""
        text = self.airflow_options.get(name)
        return text.lower().startswith(("t", "1")) if text else default

    @property
    def lease(self) -> float:
        """`worker_lease`, or more if a worker would need more to stop its tasks in time."""
        return max(self.worker_lease, 4 * self.kill_grace)

    @property
    def api_address(self) -> str:
        """The API server's URL, without a slash at its end."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return self.api_url.rstrip("/") or f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def path_prefix(self) -> str:
        """The path of `base_url`, without a slash at its end."""
        return "".join(self.base_url.partition("://")[2].partition("/")[1:]).rstrip("/")

    @property
    def database(self) -> str:
        """The database's SQLAlchemy URL."""
        return self.database_url or f"sqlite:///{self.path(SQLITE_FILE)}"

    @property
    def has_database(self) -> bool:
        """Whether there is a database already, so that opening it would not make one in the home."""
        return bool(self.database_url) or self.path(SQLITE_FILE).exists()


#: The settings that affect what a task does. Remote workers take them from the scheduler.
FOR_WORKERS = (
    "never_preload",
    *("airflow_options", "ignore_airflow_options", "log_filename_template"),
    *("airflow_version", "default_timezone", "catchup_by_default", "max_map_length", "parallelism", "base_url"),
    *("dag_load_timeout", "kill_grace", "callback_timeout", "worker_lease", "storage_url", "storage_options"),
    *(name for name in Settings.__struct_fields__ if name.startswith(("smtp_", "secrets_backend", "sensitive_"))),
)
#: The settings that can hold a credential. Their variables are kept out of tasks' environment.
PRIVATE = (
    "airflow_options",
    *("secret_key", "database_url", "broker_url", "broker_transport_options", "smtp_password", "alert_urls"),
    *("secrets_backend_kwargs", "storage_url", "storage_options", "oidc_client_secret"),
    *("otel_endpoint", "sentry_dsn"),
)
#: The settings that are arrays of tables in the file, and JSON in the environment.
TABLES = ("sources", "teams", "oidc_roles")
_CHOICES = {
    "base_url": "it must be like https://example.com/headrace",
    "statsd_address": "it must be like localhost:8125",
    "otel_endpoint": "it must be like http://localhost:4318",
    "sentry_dsn": "it must be like https://KEY@sentry.example.com/42",
    "task_cgroup": "it must be an absolute path, such as /sys/fs/cgroup/system.slice/headrace.service/tasks",
    "airflow_version": "it must be 2 or 3",
    "executor": "choose among local, celery and kubernetes",
}


def load_settings(**overrides: Any) -> Settings:
    """Read the settings. Overrides that are not None win over every other source."""
    found, options = _gather(overrides)
    values: dict[str, Any] = {name: _checked(name, *each) for name, each in found.items()}
    values["sources"] = _all_sources(
        values.get("sources", ()), values.get("dag_bundle_config_list", ""), values.get("teams", ())
    )
    texts = {name: given.text for name, given in options.items()}
    values |= {"home": str(home_path()), "airflow_options": texts}
    return Settings(**values)


def setting_sources() -> dict[str, str]:
    """Where each setting that does not have its default was set."""
    return {name: where for name, (_, where) in _gather({})[0].items()}


def airflow_sources() -> "dict[str, Given]":
    """Each Airflow option that is set, and where."""
    return _gather({})[1]


def unknown_variables() -> list[str]:
    """The `HEADRACE_` variables that are neither a setting nor one of the others that Headrace knows."""
    return [
        name
        for name, text in os.environ.items()
        if name.startswith("HEADRACE_")
        and name.removeprefix("HEADRACE_") not in map(str.upper, Settings.__struct_fields__)
        and not re.fullmatch(NOT_SETTINGS, name)
        # Kubernetes sets such a variable for each Service.
        and not text.startswith("tcp://")
    ]


def _gather(overrides: dict[str, Any]) -> "tuple[dict[str, tuple[Any, str]], dict[str, Given]]":
    """Each setting's unchecked value with its source, and Airflow's options."""
    file, environment = home_path() / "headrace.toml", withheld() | dict(os.environ)
    for variable in unknown_variables():
        _refuse_misspelling(variable)
    own = {name: (value, f"{name} in {file}") for name, value in written_settings(file).items()}
    for name in Settings.__struct_fields__:
        if text := environment.get(variable := f"HEADRACE_{name.upper()}"):
            own[name] = _from_text(name, text), variable
    own |= {name: (value, f"the value given for {name}") for name, value in overrides.items() if value is not None}
    if environment.get("AIRFLOW_HOME"):
        own.setdefault(
            "airflow_home", (os.path.abspath(os.path.expanduser(environment["AIRFLOW_HOME"])), "AIRFLOW_HOME")
        )
    if own.keys() & {"airflow_home", "airflow_options"} or any(name.startswith("AIRFLOW__") for name in environment):
        return _with_airflow(own, environment)
    return own, {}


def _with_airflow(
    own: dict[str, tuple[Any, str]], environment: dict[str, str]
) -> "tuple[dict[str, tuple[Any, str]], dict[str, Given]]":
    """Add what Airflow's configuration gives, below Headrace's own settings."""
    from headrace.airflow_config import sources, to_settings
    from headrace.airflow_config.options import option_name

    folder, where = own.get("airflow_home", ("", ""))
    if folder := _checked("airflow_home", folder, where):
        folder = str(home_path() / os.path.expanduser(folder))
        if not os.path.isdir(folder):
            raise HeadraceError(f"{where} is wrong: there is no folder {folder}")
        own["airflow_home"] = folder, where
    options = to_settings.read_options(folder, sources.from_table(*own.pop("airflow_options", ({}, ""))), environment)
    defaults = to_settings.home_defaults(folder, options, environment) if folder else {}
    names = _checked("ignore_airflow_options", *own.get("ignore_airflow_options", ((), "")))
    ignored = {option_name(*name.rpartition(".")[::2]) for name in names}
    options = {name: given for name, given in options.items() if sources.base_name(name) not in ignored}
    words = "sensitive_var_conn_names"
    theirs = to_settings.settings_from(options, skipped=own.keys() - {words})
    if words in own and words in theirs:
        # Both lists count, since dropping either would show a secret.
        own[words] = f"{own[words][0]},{theirs[words][0]}", own[words][1]
    return defaults | theirs | own, options


def _from_text(name: str, text: str) -> Any:
    """The value of a setting's environment variable."""
    if name in ("alert_urls", "never_preload", "ignore_airflow_options"):
        return text.split()
    if name == "airflow_options":
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise HeadraceError(f"HEADRACE_{name.upper()} is wrong: {error}") from None
    return text


def _checked(name: str, value: Any, where: str) -> Any:
    if name == "executor" and isinstance(value, str):
        # Airflow's spelling, "CeleryExecutor,KubernetesExecutor", is read too.
        value = [each.removesuffix("executor") for each in value.lower().replace(",", " ").split()]
    try:
        return checked_setting(name, value)
    except (msgspec.ValidationError, HeadraceError) as error:
        raise HeadraceError(f"{where} is wrong: {_CHOICES.get(name) or str(error).partition(' - at `$')[0]}") from None


def _refuse_misspelling(variable: str) -> None:
    """Raise for a near miss only, since users' own scripts may have variables with this prefix."""
    import difflib

    name = variable.removeprefix("HEADRACE_").strip("_").lower()
    for close in difflib.get_close_matches(name, Settings.__struct_fields__, n=1, cutoff=0.85):
        raise HeadraceError(f"{variable} is no setting; did you mean HEADRACE_{close.upper()}?")


def _all_sources(listed: Any, bundles: str, teams: Any) -> tuple[Source, ...]:
    found: tuple[Source, ...] = checked_setting("sources", listed)
    if bundles:
        from headrace.model.dag_bundles import sources_of

        found += tuple(sources_of(bundles))
    for position, source in enumerate(found):
        if any(other.name == source.name for other in found[:position]):
            raise HeadraceError(f'two sources have the name "{source.name}"; give each its own')
    has_user = any(team.name == DEFAULT_TEAM and team.user for team in checked_setting("teams", teams))
    if has_user and all(source.name != DAGS_FOLDER for source in found):
        # Only a listed source gets a worker of its own, which can be another user's.
        found += (Source(name=DAGS_FOLDER, requirements=""),)
    return found


def home_path() -> Path:
    """The home that the environment names."""
    return Path(os.environ.get("HEADRACE_HOME") or "~/.headrace").expanduser().absolute()


def withheld() -> dict[str, str]:
    """Under a task, the variables that its worker kept out of its environment. Another home gets none."""
    if not (path := os.environ.get(WITHHELD)):
        return {}
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=dict[str, dict[str, str]]).get(str(home_path()), {})
    except (OSError, msgspec.DecodeError) as error:
        raise HeadraceError(
            f"cannot read the settings of the worker that started this process ({error}); "
            f"unset {WITHHELD}, and set HEADRACE_DATABASE_URL and any other that is needed"
        ) from None


def checked_setting(name: str, value: Any) -> Any:
    """One setting's value, in its own type."""
    if name in TABLES and isinstance(value, str):
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError as error:
            raise HeadraceError(str(error)) from None
    checked = getattr(msgspec.convert({"home": "", name: value}, Settings, strict=False), name)
    if name == "default_timezone":
        from headrace.model.dates import zone_info

        zone_info(checked)
    return checked


def written_settings(file: Path) -> dict[str, Any]:
    """The settings that a `headrace.toml` gives."""
    if not file.exists():
        return {}
    try:
        values: dict[str, Any] = msgspec.toml.decode(file.read_text(encoding="utf-8-sig"))
    except PermissionError:
        raise HeadraceError(f"this Unix user cannot read {file}; run it as the user that Headrace runs as") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HeadraceError(f"{file} is not valid TOML in UTF-8: {error}") from None
    for name in values.keys() - Settings.__struct_fields__:
        raise HeadraceError(f'{file}: there is no setting "{name}"{nearest(name, Settings.__struct_fields__)}')
    return values

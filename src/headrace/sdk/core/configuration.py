"""`conf`: Airflow's configuration, as DAGs and providers read it.

An option that a Headrace setting stands for has that setting's value. Any other comes from `AIRFLOW__<SECTION>__<KEY>`,
else from `airflow.cfg`, else from its default in Airflow or in a provider.
"""

import json
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from headrace.airflow_config import sources
from headrace.airflow_config.options import OPTIONS, RENAMED, option_name
from headrace.airflow_config.sources import variable_name
from headrace.airflow_config.support import as_boolean
from headrace.model.errors import HeadraceError
from headrace.sdk.core import runtime
from headrace.sdk.core.arguments import NOTSET
from headrace.sdk.core.importing import import_string
from headrace.sdk.exceptions import AirflowConfigException
from headrace.settings import Settings

#: The options whose value is not simply that of the setting in their row.
_COMPUTED: dict[str, Callable[[Settings], object]] = {
    "api.base_url": lambda settings: settings.base_url or settings.api_address,
    "core.dags_folder": lambda settings: settings.dags_path,
    "core.default_pool_task_slot_count": lambda settings: settings.default_pool_slots or -1,
    "core.executor": lambda settings: ",".join(f"{name.title()}Executor" for name in settings.executor),
    "core.load_examples": lambda _: False,
    "core.plugins_folder": lambda settings: settings.plugins_path,
    "kubernetes_executor.namespace": lambda settings: settings.kubernetes_namespace or None,
    "logging.base_log_folder": lambda settings: settings.logs_path,
    "logging.log_filename_template": lambda settings: settings.log_filename_template or None,
    "smtp.smtp_password": lambda settings: settings.smtp_password or None,
}
_OLD_NAMES = {new: [old for old in RENAMED if RENAMED[old] == new] for new in RENAMED.values()}


def option_value(settings: Settings, name: str) -> str | None:
    """The value in force of an option in the table, without `_cmd` and `_secret`. None if it has none."""
    option = OPTIONS[name]
    if name in _COMPUTED:
        value = _COMPUTED[name](settings)
    else:
        value = getattr(settings, option.setting) if option.setting else settings.airflow_options.get(name)
    if value is None:
        return option.default_in(settings.airflow_version, settings.airflow_folder)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_sensitive(name: str) -> bool:
    """Whether an option may hold a credential. One that is not in the table is judged by its name."""
    option = OPTIONS.get(sources.base_name(name))
    return option.sensitive if option else runtime.is_secret_name(name) or name.endswith(("_url", "_conn", "transport"))


def _find(section: str, key: str) -> str | None:
    name, settings = option_name(section, key), runtime.current.settings
    option = OPTIONS.get(name)
    if not option or (option.is_read and name not in settings.ignore_airflow_options):
        # The settings hold the environment as it was at start-up, so another value has been set since.
        text = _in_environment(section, key, name)
        if text is not None and text != settings.airflow_options.get(name):
            return text
    is_set = settings.airflow_option(name) or (option and option.setting and getattr(settings, option.setting))
    text = None if is_set else _resolve(settings, section, key, name)
    if text is None:
        text = option_value(settings, name) if option else settings.airflow_options.get(name)
    if option and option.sensitive and option.is_read and text and not text.startswith("{"):
        runtime.mask_secret(text)
    if text is not None or option:
        return text
    default = _provider_defaults(name.rpartition(".")[0]).get(key.lower())
    return None if default is None else str(default)


def _in_environment(section: str, key: str, name: str) -> str | None:
    for spelling in (name, *_OLD_NAMES.get(name, ()), f"{section}.{key}"):
        if (text := os.environ.get(variable_name(*spelling.rpartition(".")[::2]))) is not None:
            return sources.expand(text)
    return None


def _resolve(settings: Settings, section: str, key: str, name: str) -> str | None:
    """The value that the option's `_cmd` prints, or that the secrets backend has under its `_secret`."""
    if name in OPTIONS and not OPTIONS[name].is_read:
        return None
    for suffix in (sources.COMMAND, sources.SECRET):
        variable = variable_name(section, key + suffix)
        source = os.environ.get(variable)
        # In a team's own section, `client_secret` is an option of its own and says nothing about `client`.
        if not source and name + suffix in settings.airflow_options:
            is_known = name in OPTIONS or key.lower() in _provider_defaults(section.lower())
            source = settings.airflow_options[name + suffix] if is_known else None
        if source:
            try:
                is_command = suffix == sources.COMMAND
                text = (
                    sources.run_command(source, variable) if is_command else ask_secrets_backends("get_config", source)
                )
            except HeadraceError as error:
                raise AirflowConfigException(str(error)) from None
            if text is None:
                raise AirflowConfigException(f"{variable} names a key that no secrets backend has")
            runtime.mask_secret(text)
            return text
    return None


def ask_secrets_backends(method: str, key: str) -> Any:
    """Call a method such as `get_variable` on the workers' backend, then on the general one, until one has a value."""
    for backend in secrets_backends():
        if (found := getattr(backend, method)(key)) is not None:
            return found
    return None


def secrets_backends() -> Iterator[Any]:
    """Yield the configured secrets backends, the workers' first."""
    for section, option in (("workers", "secrets_backend"), ("secrets", "backend")):
        if path := conf.get(section, option):
            yield _secrets_backend(path, conf.get(section, f"{option}_kwargs"))


@cache
def _secrets_backend(path: str, arguments: str) -> Any:
    try:
        keywords = json.loads(arguments or "{}") or {}
        runtime.mask_secret(keywords, "arguments")
        return import_string(path)(**keywords)
    except (ValueError, ImportError, TypeError) as error:
        raise AirflowConfigException(
            f"the settings secrets_backend ({path}) and secrets_backend_kwargs (a JSON object) give no backend: {error}"
        ) from error


def _provider_defaults(section: str) -> dict[str, Any]:
    from headrace.sdk.core.providers import ProvidersManager

    return ProvidersManager.defaults.get(section, {})


def _reader(convert: Callable[[str], Any], kind: str) -> Callable[..., Any]:
    def read(self: object, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        text = _find(section, key)
        if fallback is not NOTSET and (text is None or (not text and convert is not str)):
            return convert(fallback) if isinstance(fallback, str) and fallback else fallback
        if text is None:
            raise AirflowConfigException(f"the option [{section}] {key} is not set; set {variable_name(section, key)}")
        try:
            return convert(text)
        except (ValueError, KeyError, ImportError) as error:
            raise AirflowConfigException(f"{variable_name(section, key)} must be {kind}") from error

    return read


class Configuration:
    """Each `get...(section, key, fallback=...)` reads one option."""

    get = get_mandatory_value = _reader(str, "text")
    getint = _reader(int, "a whole number")
    getfloat = _reader(float, "a number")
    getboolean = _reader(as_boolean, "True or False")
    getjson = _reader(lambda text: json.loads(text) if text else None, "JSON")
    getlist = _reader(lambda text: [item.strip() for item in text.split(",") if item.strip()], "a list")
    getimport = _reader(lambda text: import_string(text) if text else None, "the dotted name of something importable")

    def has_option(self, section: str, option: str) -> bool:
        """Whether the option has a value."""
        return _find(section, option) is not None

    def getsection(self, section: str) -> dict[str, Any] | None:
        """All of a section's options, or None if it has none."""
        prefix = variable_name(section, "")
        keys = {name.removeprefix(prefix).lower() for name in os.environ if name.startswith(prefix)}
        names = (*OPTIONS, *RENAMED, *runtime.current.settings.airflow_options)
        keys.update(name.rpartition(".")[2] for name in names if name.rpartition(".")[0] == section.lower())
        keys.update(_provider_defaults(section))
        return {key: text for key in sorted(keys) if (text := _find(section, key)) is not None} or None

    def has_section(self, section: str) -> bool:
        """Whether the section has any option."""
        return self.getsection(section) is not None

    def sections(self) -> list[str]:
        """The names of Airflow's own sections, and of those that are set."""
        return sorted({name.rpartition(".")[0] for name in (*OPTIONS, *runtime.current.settings.airflow_options)})

    def items(self, section: str) -> list[tuple[str, Any]]:
        """A section's options and their values."""
        return list(self[section].items())

    def as_dict(self, display_source: bool = False, display_sensitive: bool = False, **_: Any) -> dict[str, Any]:
        """Every section's options. Those that can hold a credential are hidden, unless they are asked for."""
        found: dict[str, Any] = {section: self.getsection(section) or {} for section in self.sections()}
        for section, options in found.items():
            for key, text in options.items():
                shown = text if display_sensitive or not is_sensitive(option_name(section, key)) else "< hidden >"
                options[key] = (shown, "headrace") if display_source else shown
        return found

    def __contains__(self, section: str) -> bool:
        return self.has_section(section)

    def __getitem__(self, section: str) -> dict[str, Any]:
        if (options := self.getsection(section)) is None:
            raise KeyError(section)
        return options

    def set(self, section: str, option: str, value: str) -> None:
        """Set an option, for this process and those that it starts."""
        os.environ[variable_name(section, option)] = value


conf = Configuration()
get, getboolean, getint = conf.get, conf.getboolean, conf.getint

"""Connections: from `AIRFLOW_CONN_<ID>` in the environment, else from the database."""

import json
import os
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from msgspec.structs import asdict

from headrace.model.calls import GetConnection
from headrace.model.records import ConnectionRecord
from headrace.sdk import runtime
from headrace.sdk.exceptions import AirflowException, AirflowNotFoundException
from headrace.sdk.runtime import LoggingMixin

#: The query key under which a URI carries extras that are not all text.
_EXTRA_KEY = "__extra__"
_FIELDS = ConnectionRecord.__struct_fields__[1:]


class Connection:
    """Where an outside system is, and how to log in to it. Its password and secret extras are masked in logs."""

    def __init__(
        self,
        conn_id: str | None = None,
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | str | None = None,
        extra: str | dict[str, Any] | None = None,
        uri: str | None = None,
    ) -> None:
        self.conn_id, self.conn_type, self.description = conn_id, conn_type, description
        self.host, self.login, self.password, self.schema = host, login, password, schema
        self.port = int(port) if port else None
        self.extra = json.dumps(extra) if isinstance(extra, dict) else extra
        if uri:
            self._read_uri(uri.strip())
        if self.conn_type:
            self.conn_type = {"postgresql": "postgres"}.get(self.conn_type, self.conn_type).replace("-", "_")

    @classmethod
    def get(cls, conn_id: str) -> "Connection":
        """The Connection of this id."""
        if text := os.environ.get(f"AIRFLOW_CONN_{conn_id.upper()}"):
            found = cls.from_json(text, conn_id) if text.lstrip().startswith("{") else cls(conn_id, uri=text)
        elif record := runtime.current.call(GetConnection(conn_id)):
            found = cls(**asdict(record))
        else:
            raise AirflowNotFoundException(
                f"The conn_id `{conn_id}` isn't defined; run: headrace connections add {conn_id} --conn-uri URI"
            )
        if found.password:
            runtime.mask_secret([found.password, quote(found.password, safe="")])
        with suppress(ValueError):
            runtime.mask_secret(found.extra_dejson, "extra")
        return found

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> "Connection":
        """A Connection from a JSON object of its fields."""
        try:
            return cls(**{**json.loads(value), "conn_id": conn_id})
        except (ValueError, TypeError) as error:
            raise AirflowException(f'connection "{conn_id}" is not a JSON object of its fields: {error}') from None

    @classmethod
    def from_uri(cls, uri: str, conn_id: str | None = None) -> "Connection":
        """A Connection from its URI."""
        return cls(conn_id, uri=uri)

    @property
    def extra_dejson(self) -> dict[str, Any]:
        """The extras, as a dict."""
        extras: dict[str, Any] = json.loads(self.extra) if self.extra else {}
        return extras

    def get_uri(self) -> str:
        """It as a URI, password included."""
        protocol, marker, host = (self.host or "").rpartition("://")
        user = quote(self.login or "", safe="") + (f":{quote(self.password, safe='')}" if self.password else "")
        place = (f"[{host}]" if host.count(":") > 1 else quote(host, safe="")) + (f":{self.port}" if self.port else "")
        path = f"/{quote(self.schema, safe='')}" if self.schema else "/" if self.extra else ""
        scheme = (self.conn_type or "").lower().replace("_", "-")
        return f"{scheme}://{protocol}{marker}{user}{'@' * bool(user)}{place}{path}{self._query()}"

    def as_json(self) -> str:
        """It as JSON, password included."""
        fields = {name: value for name in _FIELDS if (value := getattr(self, name)) is not None}
        return json.dumps(fields | ({"extra": self.extra_dejson} if self.extra else {}))

    def as_record(self) -> ConnectionRecord:
        """It as it is stored."""
        return ConnectionRecord(self.conn_id or "", *(getattr(self, name) for name in _FIELDS))

    def _query(self) -> str:
        if not self.extra:
            return ""
        with suppress(ValueError, AttributeError):
            if all(isinstance(value, str) for value in self.extra_dejson.values()):
                return "?" + urlencode(self.extra_dejson)
        return "?" + urlencode({_EXTRA_KEY: self.extra})

    def _read_uri(self, uri: str) -> None:
        scheme, marker, rest = uri.partition("://")
        protocol, inner, after = rest.partition("://")
        if not (inner and protocol.isalnum()):
            protocol, inner, after = "", "", rest
        try:
            parts = urlsplit("//" + after)
            if not marker or "@" in parts.path + parts.fragment:
                raise ValueError
            self.port = parts.port
        except ValueError:
            # The URI is left out, since it holds the password.
            raise AirflowException(
                f'connection "{self.conn_id}" is not a URI of the form type://login:password@host:port/schema; '
                "percent-encode any / # ? or @ in the password"
            ) from None
        host = parts.netloc.rpartition("@")[2]
        host = parts.hostname or "" if host.startswith("[") else host.partition(":")[0]
        self.conn_type, self.host = scheme, protocol + inner + unquote(host)
        self.login, self.password = (each and unquote(each) for each in (parts.username, parts.password))
        self.schema = unquote(parts.path[1:])
        if query := dict(parse_qsl(parts.query, keep_blank_values=True)):
            self.extra = query.get(_EXTRA_KEY) or json.dumps(query)

    def __repr__(self) -> str:
        return self.conn_id or ""


class BaseHook(LoggingMixin):
    """The base of classes that talk to an outside system through a Connection."""

    def __init__(self, logger_name: str | None = None, **_: Any) -> None:
        super().__init__()

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        """The Connection of this id."""
        return Connection.get(conn_id)

    def get_conn(self) -> Any:
        """A client for the system."""
        raise NotImplementedError

"""Reading export files, in the forms in which Airflow 2.11 and 3.4 write them and people save them."""

import json

import pytest

from headrace.cli import exports
from headrace.model.errors import HeadraceError
from headrace.model.records import PoolRecord

CONNECTIONS = {
    "c.json": r"""{
  "pg": {"conn_type": "postgres", "description": null, "login": "用户", "password": "p@ss$x", "host": "h",
         "port": 5432, "schema": "db", "extra": "{\"sslmode\": \"require\"}"},
  "web": {"conn_type": "http", "description": null, "login": null, "password": "a #b $c",
          "host": "https://example.com/a", "port": null, "schema": null, "extra": "{\"n\": {\"k\": 1}}"}
}""",
    "c.yaml": """pg:
  conn_type: postgres
  extra: '{"sslmode": "require"}'
  host: h
  login: 用户
  password: p@ss$x
  port: 5432
  schema: db
web:
  conn_type: http
  description: null
  extra:
    n: {k: 1}
  host: https://example.com/a
  password: 'a #b $c'
""",
    ".env": """# as URIs
export pg='postgres://用户:p%40ss%24x@h:5432/db?sslmode=require'

web=http://https://:a%20%23b%20%24c@example.com%2Fa/?__extra__=%7B%22n%22%3A+%7B%22k%22%3A+1%7D%7D  # checked
""",
    "c.env": r"""pg={"uri": "postgresql://用户:p%40ss%24x@h:5432/db", "extra": {"sslmode": "require"}}
web={"conn_type": "http ", "password": "a #b $c", "host": " https://example.com/a", "extra": "{\"n\": {\"k\": 1}}"}
""",
}


@pytest.fixture
def saved(tmp_path):
    def save(name, text, encoding="utf-8", newline="\n"):
        (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
        return tmp_path / name

    return save


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("name", CONNECTIONS)
def test_every_form_gives_the_same_connections(saved, name, encoding, newline):
    pg, web = exports.read_connections(saved(name, CONNECTIONS[name], encoding, newline))
    assert (pg.conn_id, pg.conn_type, pg.login, pg.password) == ("pg", "postgres", "用户", "p@ss$x")
    assert (pg.host, pg.port, pg.schema, json.loads(pg.extra)) == ("h", 5432, "db", {"sslmode": "require"})
    assert (web.host, web.password, web.port) == ("https://example.com/a", "a #b $c", None)
    assert json.loads(web.extra) == {"n": {"k": 1}}


def test_variables_keep_text_and_descriptions_and_store_other_values_as_json(saved):
    entries = {
        "text": "中文",
        "number": 5,
        "nothing": None,
        "described": {"description": "d", "value": {"x": 1}},
        "object": {"value": 1, "unit": "kg"},
    }
    found = {row.key: row for row in exports.read_variables(saved("v.json", json.dumps(entries)))}
    assert [found[key].value for key in ("text", "number", "nothing")] == ["中文", "5", "null"]
    assert (json.loads(found["described"].value), found["described"].description) == ({"x": 1}, "d")
    assert (json.loads(found["object"].value), found["object"].description) == (entries["object"], None)


@pytest.mark.parametrize("typed", ["01234", "1.10", "12:30", "no", "2024-01-31", "0x1F", "1_000", "123456", "true"])
def test_yaml_does_not_reinterpret_what_was_typed(saved, typed):
    assert exports.read_variables(saved("v.yml", f"key: {typed}"))[0].value == typed
    if typed != "true":
        assert (
            exports.read_connections(saved("c.yml", f"c: {{conn_type: ftp, password: {typed}}}"))[0].password == typed
        )


def test_pools_of_old_and_new_releases_are_read(saved):
    text = (
        '{"a": {"slots": 2, "description": null}, "b": {"slots": -1, "description": "显卡", "include_deferred": true}}'
    )
    assert exports.read_pools(saved("p.json", text)) == [PoolRecord("a", 2), PoolRecord("b", -1, "显卡", True)]


@pytest.mark.parametrize(
    ("read", "name", "text", "cause"),
    [
        (exports.read_pools, "p.json", '{"a": {"slots": 1}, "b": {"slots": -2}}', 'pool "b"'),
        (exports.read_pools, "p.json", '{"a": {"slot": 1}}', "slot"),
        (exports.read_variables, "v.json", '["hunter2"]', "must map each name"),
        (exports.read_variables, "v.json", '{"a": "hunter2",}', "line 1"),
        (exports.read_variables, "v.json", '{"a": "hunter2", "a": 2}', '"a" twice'),
        (exports.read_variables, "v.yaml", "a: hunter2\na: 2", '"a" twice'),
        (exports.read_variables, "v.yaml", "a: 1\nb: 'hunter2", "line 2"),
        (exports.read_variables, "v.yaml", "a: !!binary aGk=", "neither valid text nor JSON"),
        (exports.read_variables, "v.env", "\n", "is empty"),
        (exports.read_variables, "v.env", "a=1\nhunter2", "line 2"),
        (exports.read_variables, "v.env", "AIRFLOW_VAR_A=hunter2", "without the prefix"),
        (exports.read_connections, "c.env", "a=postgres://u:hunter2/@h/db", "percent-encode"),
        (exports.read_connections, "c.json", '{"a": {"password": "hunter2"}}', "needs a conn_type"),
        (exports.read_connections, "c.json", '{"a": {"conn_type": "x", "pass": "hunter2"}}', 'no field "pass"'),
        (exports.read_connections, "c.json", '{"a": {"conn_type": "x", "port": "hunter2"}}', "port"),
        (exports.read_connections, "c.json", '{"a": {"conn_type": "x", "extra": "hunter2"}}', "extra"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause_and_no_secret(saved, read, name, text, cause):
    with pytest.raises(HeadraceError) as refusal:
        read(saved(name, text))
    message = str(refusal.value)
    assert name in message and cause in message and "hunter2" not in message


def test_a_legacy_encoding_is_refused_rather_than_garbled(saved):
    with pytest.raises(HeadraceError, match="save it as UTF-8"):
        exports.read_variables(saved("v.json", '{"a": "中文"}', "gbk"))

"""Checking values against a DAG's parameters."""

from collections.abc import Mapping
from typing import Any

from headrace.model.errors import HeadraceError
from headrace.model.spec import ParamSpec


def schema_fault(value: Any, schema: Mapping[str, Any]) -> str | None:
    """What is wrong with `value` under a JSON Schema, if anything is."""
    if not schema:
        return None
    import jsonschema

    try:
        jsonschema.validate(value, dict(schema), format_checker=jsonschema.FormatChecker())
    except (jsonschema.ValidationError, jsonschema.SchemaError) as error:
        return error.message
    return None


def check_conf(params: Mapping[str, ParamSpec], conf: Mapping[str, Any]) -> None:
    """Raise unless every parameter has a valid value, from `conf` or by default."""
    for name, param in params.items():
        if name not in conf and param.has_default and param.default is not None:
            continue  # Checked when the file was loaded.
        fault = schema_fault(conf.get(name), param.schema)
        if name in conf and fault:
            raise HeadraceError(f'parameter "{name}" is not valid: {fault}')
        if name not in conf and fault:
            raise HeadraceError(
                f"""parameter "{name}" needs a value; give one in the conf, as in '{{"{name}": ...}}'"""
            )

"""Printing rows."""

import json

import pytest
import yaml

from headrace.cli.output import Format, print_rows

ROWS = [{"name": "[bold]中文", "tags": ["a", "b"]}, {"name": "two\nlines\x1b[2J", "tags": None}]


@pytest.mark.parametrize(("output", "parse"), [(Format.JSON, json.loads), (Format.YAML, yaml.safe_load)])
@pytest.mark.parametrize("rows", [ROWS, []])
def test_scripts_get_the_rows_back(capsys, output, parse, rows):
    print_rows(rows, output)
    assert parse(capsys.readouterr().out) == rows


def test_a_table_lines_up_and_shows_text_as_text(capsys):
    print_rows(ROWS, Format.TABLE)
    assert capsys.readouterr().out.splitlines() == [
        "name              | tags",
        "==================+=====",
        "[bold]中文        | a,b",
        r"two\nlines\x1b[2J |",
    ]

"""Every page, held to the command line, the settings and the other pages."""

import re
import shlex

import pytest
import typer

from headrace.cli.main import COMMANDS, application
from headrace.settings import load_settings
from tests.manual.pages import PAGES, PROJECT, blocks, text_of

ROOT = typer.main.get_command(application(COMMANDS))
#: The top of the reference explains these once.
EVERYWHERE = {"--output", "--yes", "--subdir"}


def _commands(group=ROOT, path=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} ")
        elif not command.hidden:
            yield path + name, command


def test_the_reference_has_every_command_and_flag_and_no_other():
    unlisted = dict(_commands())
    for names, flags in re.findall(r"^\| (`.*?) \|.*\|(.*)\|$", text_of("cli.md"), re.MULTILINE):
        commands = [unlisted.pop(name) for name in re.findall(r"`([a-z][a-z -]*[a-z])(?: [A-Z\[][^`]*)?`", names)]
        options = [set(it.opts) for each in commands for it in each.params if it.opts[0][0] == "-" and not it.hidden]
        listed = set(re.findall(r"`(.*?)`", flags))
        assert all(spellings & (listed | EVERYWHERE) for spellings in options), names
        assert listed <= set().union(*options), names
    assert not unlisted


def test_every_command_in_a_sample_is_one_that_headrace_takes():
    samples = "".join(block for page in PAGES for block in blocks(page, "sh|console|")).replace("\\\n", "")
    lines = re.findall(r"^\s*(?:\$ )?(?:\w+=\S+ )*headrace ((?:'[^']*'|#.*|.)*)", samples, re.MULTILINE)
    assert len(lines) > 40
    # One with optional parts is a synopsis.
    for line in (line for line in lines if " [--" not in line):
        command, words = ROOT, shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")], ids=lambda page: page.name)
def test_samples_of_settings_are_accepted(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path))
    defaults = load_settings()
    for block in blocks(page, "toml"):
        (tmp_path / "headrace.toml").write_text(block, encoding="utf-8")
        assert load_settings() != defaults


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
                assert anchor in slugs, (page.name, file, anchor)
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", text_of(PROJECT / "README.md"), re.MULTILINE))
    assert listed == {page.name for page in PROJECT.glob("docs/*.md")}

"""Likely mistakes in the shell commands and SQL of tasks."""

import re
from collections.abc import Iterator

from headrace.model.observations import Command

_EXPRESSION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FROM_CONF = re.compile(r"""dag_run(['"]\]|['"]\))?\s*(\.\s*conf\b|\[['"]conf['"]\])""")
_MADE_A_NUMBER = re.compile(r"\|\s*(int|float|length)\s*(\([^()]*\))?\s*-?$")
#: What the shell does not read as operators: templates, here-documents, escapes, quotes, arithmetic and comments.
_INERT = re.compile(
    r"""\{\{.*?\}\} | <<-?\s*['"]?(\w+)['"]?.*?\n\s*\1\b | \\. | '[^']*' | "(?:\\.|[^"\\])*" | \(\(.*?\)\)
    | (?<!\S)\#[^\n]*""",
    re.DOTALL | re.VERBOSE,
)
_BACKGROUND = re.compile(r"(?<![&<>|;])&(?![&>])")
_WAIT = re.compile(r"(?:^|[;&|\n(]|\bdo\b|\bthen\b)\s*wait\b")
_NOHUP = re.compile(r"(?<![\w.-])nohup(?![\w.-])")
_SAFE_WAY = {"shell": 'pass it through env= and write "$NAME"', "sql": "pass it as a parameter"}


def mistakes(command: Command) -> Iterator[tuple[str, str]]:
    """The code and the message of each."""
    task = f'task "{command.task_id}"'
    pasted = [each.strip() for each in _EXPRESSION.findall(command.text) if _FROM_CONF.search(each)]
    if not all(map(_MADE_A_NUMBER.search, pasted)):
        what = "shell command" if command.language == "shell" else "SQL"
        yield (
            "conf-injection",
            f"{task} pastes dag_run.conf into its {what}, so whoever can trigger the DAG can run anything;"
            f" {_SAFE_WAY[command.language]}",
        )
    if command.language == "shell":
        bare = _INERT.sub("_", command.text)
        last_job = max((found.start() for found in _BACKGROUND.finditer(bare)), default=None)
        if last_job is not None and not _WAIT.search(bare, last_job):
            yield (
                "background",
                f"{task} starts a job with & and does not wait for it, so it succeeds whatever becomes of the job;"
                " drop the &, or end with wait",
            )
        elif _NOHUP.search(bare):
            yield (
                "background",
                f"{task} uses nohup, which does not keep a job alive when its task is stopped;"
                " drop it, or run a lasting job as a service",
            )

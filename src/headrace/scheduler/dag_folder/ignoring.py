"""`.airflowignore`: regular expressions as in Airflow 2, and patterns like those of `.gitignore` as in Airflow 3."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from headrace.model.errors import HeadraceError

IGNORE_FILE = ".airflowignore"
_ONLY_REGEXP = re.compile(r"\.[*+?]|[\\^$|(){}+]")
_ONLY_GLOB = re.compile(r"^[!/]|[*?]|/$")


class Rule(NamedTuple):
    """One line."""

    #: The length of the path of the folder that its file is in.
    base: int
    matches: Callable[[str], object]
    #: False for a line that takes back what earlier ones ignored.
    ignores: bool


Rules = tuple[Rule, ...]


def read_rules(folder: str, airflow_version: int | None) -> Rules:
    """The rules of a folder's ignore file."""
    path = Path(folder, IGNORE_FILE)
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise HeadraceError(f"{path} cannot be read as UTF-8 text: {error}") from None
    lines = (re.sub(r"(^|\s+)#.*", "", line).strip() for line in text.splitlines())
    return tuple(_rule(path, line, airflow_version) for line in lines if line)


def is_ignored(rules: Rules, path: str, is_folder: bool) -> bool:
    """Whether the last rule that matches a path ignores it."""
    for rule in reversed(rules):
        if rule.matches(path[rule.base :] + "/" * is_folder):
            return rule.ignores
    return False


def _rule(file: Path, line: str, airflow_version: int | None) -> Rule:
    base = len(str(file.parent)) + 1
    # Most lines show their syntax. A plain word is a part of a path in Airflow 2, and a whole name in 3.
    is_regexp = _ONLY_REGEXP.search(line) or (airflow_version != 3 and not _ONLY_GLOB.search(line))
    if is_regexp and not line.startswith(("*", "!")):
        try:
            return Rule(base, re.compile(line).search, True)
        except re.error as error:
            raise HeadraceError(f'{file}: "{line}" is not a regular expression: {error}') from None
    from pathspec import GitIgnoreSpec

    try:
        return Rule(base, GitIgnoreSpec.from_lines([line.removeprefix("!")]).match_file, not line.startswith("!"))
    except ValueError as error:
        raise HeadraceError(f'{file}: "{line}" is not a pattern: {error}') from None

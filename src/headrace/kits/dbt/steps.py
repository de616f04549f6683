"""What is asked of a manifest, and the answer. The answer is all that an attempt's load reads."""

from msgspec import Struct

#: The tasks that a group has besides its steps.
START, END, DONE = "dbt-start", "dbt-end", "dbt-done"
#: Before the label of a step that does not block, it names the task that succeeds once that step has ended.
AFTER = "dbt-after."


class Wanted(Struct, frozen=True):
    """The part of a project that a group builds."""

    select: tuple[str, ...]
    exclude: tuple[str, ...]
    indirect_selection: str
    source_freshness: bool
    #: The selections whose tasks have options of their own.
    overrides: tuple[str, ...]


class Step(Struct, frozen=True, array_like=True, gc=False):
    """One node of dbt's that is a task."""

    node: str
    label: str
    #: The places, among the steps, of those that it waits for. They all come before it.
    after: tuple[int, ...]
    #: The nodes that it reads, and the checksum of its file, by which a stale manifest is known.
    parents: tuple[str, ...]
    digest: str
    #: What selects it alone, on dbt's command line.
    selector: str
    #: The places of the `Wanted.overrides` that select it.
    overrides: tuple[int, ...]
    #: Whether its failure blocks those that wait for it. If not, they also wait for all that it waits for.
    blocks: bool

    @property
    def kind(self) -> str:
        """dbt's resource type."""
        return self.node.partition(".")[0]

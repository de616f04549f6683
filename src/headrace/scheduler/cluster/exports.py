"""Getting the logs and large XComs of the owner's own worker to where other machines can read them."""

from collections import defaultdict
from collections.abc import Callable

from headrace.executors import shipping
from headrace.executors.courier import Courier
from headrace.executors.depots import Depot
from headrace.executors.line import Line
from headrace.executors.mailbox import Mailbox
from headrace.executors.markers import start_of
from headrace.executors.shipping import Shipment
from headrace.model import changes, places, remote
from headrace.model.calls import Answer, FetchFile, KeepFile
from headrace.model.records import InstanceRecord, RunRecord
from headrace.model.states import ACTIVE_RUNS
from headrace.scheduler.cluster import elsewhere
from headrace.scheduler.owner import Owner
from headrace.settings import Settings
from headrace.store import xcoms


class Exports:
    """For an owner whose settings name a depot."""

    def __init__(self, owner: Owner, settings: Settings, mailbox: Mailbox, depot: Depot) -> None:
        self._owner, self._settings, self._depot = owner, settings, depot
        self._courier = Courier(settings, mailbox, holds_copies=bool(settings.storage_url))
        #: Logs go to the API server while they are written only if there is a line to it.
        self.line: Line | None = None
        self._logs: dict[int, Shipment] = {}
        self._triggers: dict[int, tuple[RunRecord, InstanceRecord]] = {}
        for attempt, (run, record) in owner.local_attempts().items():
            self.began(attempt, run, record)
        #: The files that each active run's XComs have had, on any machine.
        self._files: defaultdict[int, set[str]] = defaultdict(set)
        owner.observers.append(self._drop_replaced_files)
        self._keep_up()

    @property
    def is_busy(self) -> bool:
        """Whether a log is on its way to a place that can be reached."""
        return self._courier.is_busy or bool(self._logs and self.line and self.line.is_open)

    def serve(self, call: KeepFile | FetchFile, reply: Callable[[Answer], object]) -> None:
        """Do what a job asks."""
        self._courier.serve(call, self._depot, reply)

    def began(self, attempt: int, run: RunRecord, record: InstanceRecord) -> None:
        """An attempt has gone to the worker."""
        self._logs[attempt] = Shipment(attempt, self._settings.path("logs"), places.log_of(run, record))

    def ended(self, attempt: int) -> None:
        """Its processes have gone."""
        if shipment := self._logs.get(attempt):
            shipment.finish()
            self._courier.keep_log(shipment, self._depot)
            self._ship(shipment) if self.line else self._logs.pop(attempt)

    def trigger_began(self, mark: int, run: RunRecord, record: InstanceRecord) -> None:
        """A trigger has gone to the worker. There may be thousands, so what it prints is sent only at its end."""
        self._triggers[mark] = run, record

    def trigger_ended(self, mark: int) -> None:
        """It has fired or been dropped."""
        task = self._triggers.pop(mark, None)
        if task and start_of(self._settings.path("logs", places.log_of(*task)), mark) is not None:
            self.began(mark, *task)
            self.ended(mark)

    def stored(self, news: remote.LogStored) -> None:
        """The API server has more of a log."""
        if shipment := self._logs.get(news.attempt):
            shipment.stored(news.size)
            self._ship(shipment)

    def line_opened(self) -> None:
        """What was on its way is lost."""
        for shipment in self._logs.values():
            shipment.rewind()

    def _ship(self, shipment: Shipment) -> None:
        if self.line and self.line.is_open:
            shipment.ship(self.line.send)
        if shipment.is_stored:
            del self._logs[shipment.attempt]

    def _drop_replaced_files(self, batch: list[changes.Change]) -> None:
        for change in batch:
            if type(change) is changes.XComSet and change.value and change.value.file:
                self._files[change.run].add(change.value.file)
            elif type(change) is RunRecord and change.state not in ACTIVE_RUNS and change.id in self._files:
                replaced = self._files.pop(change.id) - set(xcoms.files_of(self._owner.desk.connection, change.id))
                elsewhere.forget(self._settings, [f"xcoms/{name}" for name in replaced])

    def _keep_up(self) -> None:
        for shipment in list(self._logs.values()):
            self._ship(shipment)
        self._courier.tidy(self._logs.values())
        self._owner.later(shipping.INTERVAL, self._keep_up)

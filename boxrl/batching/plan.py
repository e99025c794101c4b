"""Which instances are left to run, and their way from the table to a worker and on to the folder."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from boxrl.batching.folder import Folder, Record
from boxrl.batching.table import Instance, Table
from boxrl.batching.tasks import Answer, Models, Task, digests, failed, read_models, read_prop
from boxrl.errors import BoxRLError
from boxrl.options import Options
from boxrl.version import __version__

# The settings that a record depends on, with the values that format 1 leaves unsaid.
_UNSAID = {"seed": 0, "sampler": "mdu", "arithmetic": "float", "search": True, "proof": True}


class Choices(NamedTuple):
    options: Options
    timeout: float | None  # in place of the table's
    cache: bool
    allow_python: bool

    def timeout_of(self, instance: Instance) -> float:
        return self.timeout or instance.timeout or self.options.timeout

    @property
    def settings(self) -> str:
        given = self.options._asdict()
        return " ".join(f"{name}={given[name]}" for name, value in _UNSAID.items() if given[name] != value)


class Job(NamedTuple):
    """An instance whose files have been read."""

    instance: Instance
    models: Models
    task: Task
    files: str
    prepare_seconds: float


class Plan:
    """Use it from one thread. Instances of one model stay together, so that a worker opens it once."""

    def __init__(
        self, table: Table, folder: Folder, choices: Choices, ended: Callable[[Record], None]
    ) -> None:
        self._table, self._folder, self._choices, self._ended = table, folder, choices, ended
        self._model_digests: dict[str, list[str]] = {}
        self.kept: list[Record] = []
        left = []
        for instance in table.instances:
            record = folder.records.get(instance.key)
            if record and self._still_stands(record, instance):
                self.kept.append(record)
            else:
                left.append(instance)
        folder.restart(self.kept, left)
        self.count = len(left)
        self._witnesses = {i.line: folder.reserve_witness(i) for i in left if not i.fault}
        groups: dict[str, deque[Instance]] = {}
        for instance in left:
            groups.setdefault(instance.model, deque()).append(instance)
        self._unclaimed = deque(groups.values())
        self._claimed: dict[int, tuple[deque[Instance], Models]] = {}

    def next_job(self, worker: int) -> Job | None:
        """More of this worker's model, else a new model, else the model with the most left."""
        while True:
            if worker not in self._claimed or not self._claimed[worker][0]:
                self._claimed[worker] = (
                    (self._unclaimed.popleft(), {})
                    if self._unclaimed
                    else max(self._claimed.values(), key=lambda pair: len(pair[0]), default=(deque(), {}))
                )
            instances, models = self._claimed[worker]
            if not instances:
                return None
            instance = instances.popleft()
            try:
                return self._prepare(instance, models)
            except Exception as error:
                self._record(instance, failed(error))

    def finish(self, job: Job, answer: Answer) -> None:
        self._record(job.instance, answer, "" if answer.reads_more else job.files, job.prepare_seconds)

    def _prepare(self, instance: Instance, models: Models) -> Job:
        if instance.fault:
            raise BoxRLError(instance.fault)
        started = time.monotonic()
        if not models:
            models.update(read_models(self._table, instance))
        prop = read_prop(self._table, instance)
        options = self._choices.options._replace(timeout=self._choices.timeout_of(instance))
        # With fewer instances than cores, each gets several.
        options = options._replace(jobs=max(options.jobs // self.count, 1))
        cache, allow_python = self._choices.cache, self._choices.allow_python
        task = Task(prop.path, prop.data, options._asdict(), cache, dict(instance.parameters), allow_python)
        return Job(
            instance, models, task, " ".join([*digests(models), prop.digest]), time.monotonic() - started
        )

    def _record(
        self, instance: Instance, answer: Answer, files: str = "", prepare_seconds: float = 0.0
    ) -> None:
        timeout = self._choices.timeout_of(instance)
        record = Record(
            *instance.key,
            answer.result,
            files,
            self._choices.settings,
            timeout if timeout < float("inf") else 0.0,
            round(prepare_seconds, 6),
            round(answer.seconds, 6),
            answer.method,
            answer.reason,
            answer.cached,
            boxrl=__version__,
        )
        self._folder.add(record, self._witnesses.pop(instance.line, ""), answer.witness)
        self._ended(record)

    def _still_stands(self, record: Record, instance: Instance) -> bool:
        if instance.fault or instance.parameters or record.result == "error":
            return False
        if record.settings != self._choices.settings:
            return False
        before, now = record.timeout or float("inf"), self._choices.timeout_of(instance)
        if (record.result == "timeout" and now > before) or now < min(before, record.seconds):
            return False
        try:
            if instance.model not in self._model_digests:
                self._model_digests[instance.model] = digests(read_models(self._table, instance))
            files = [*self._model_digests[instance.model], read_prop(self._table, instance).digest]
        except Exception:  # running it again will say what is wrong
            return False
        return record.files == " ".join(files) and self._folder.is_whole(record)

"""The files that a labelling job has finished, so that it can go on after it was stopped."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import jax

from pcjax.io.cache import cache_folder
from pcjax.io.files import stamp, write_json
from pcjax.tasks.model import Model, Row


class Finished:
    """`rows` has the report of each copy that this model and job made from the same sources."""

    def __init__(
        self, model: Model, job: object, targets: Sequence[Path], sources: Sequence[Sequence[Path]]
    ) -> None:
        digest = hashlib.sha256(repr((model, job)).encode())
        for weights in jax.tree.leaves(model.weights):
            digest.update(weights.tobytes())
        self._records, self.rows = [], dict[int, Row]()
        for number, (target, paths) in enumerate(zip(targets, sources, strict=True)):
            own = digest.copy()
            stamps = [stamp(path) for path in paths if path.is_file()]
            own.update(repr([target.resolve(), *stamps]).encode())
            self._records.append(record := cache_folder("finished") / own.hexdigest())
            with contextlib.suppress(OSError, ValueError):
                row = json.loads(record.read_bytes())
                if stamp(target) == tuple(row.pop("stamp")):
                    self.rows[number] = row
        self._targets = targets

    def add(self, number: int, row: Row) -> None:
        """Notes a copy that was just written."""
        write_json(self._records[number], {**row, "stamp": stamp(self._targets[number])})

    def forget(self) -> None:
        """The job is over, so the same command does it anew."""
        for record in self._records:
            record.unlink(missing_ok=True)

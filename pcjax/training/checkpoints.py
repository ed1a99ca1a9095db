"""Orbax checkpoints: host arrays, with a JSON record of the loop's own progress."""

import collections
import os
import re
import shutil
import zlib
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from pcjax.errors import InputError
from pcjax.losses.objective import CENTERS
from pcjax.training.state import TrainState

FORMAT_VERSION = 2
KEPT = 2
# Format 1 held the class centres, needed or not, in place of the states of the loss terms.
FirstState = collections.namedtuple(
    "FirstState", "step halted params batch_stats optimizer centers"
)


def _checksum(tree: PyTree) -> int:
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


def _in_first_format(arrays: dict[str, PyTree]) -> dict[str, PyTree]:
    state = arrays["state"]
    width, classes = state.params["classifier"]["kernel"].shape[-2:]
    centers = state.terms.get(CENTERS, np.zeros((classes, width), np.float32))
    weights = {
        name: {**kept, "centers": centers} for name, kept in arrays.items() if kept is not state
    }
    return {**weights, "state": FirstState._make([*state[:-1], centers])}


def _from_first_format(arrays: dict[str, PyTree], wanted: dict[str, PyTree]) -> dict[str, PyTree]:
    *fields, centers = arrays.pop("state")
    state = TrainState._make([*fields, dict.fromkeys(wanted["state"].terms, centers)])
    weights = {name: {part: kept[part] for part in wanted[name]} for name, kept in arrays.items()}
    return {**weights, "state": state}


class Checkpoints:
    """The newest checkpoints of a run. One process alone writes each, whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __enter__(self) -> "Checkpoints":
        self.folder.mkdir(exist_ok=True)
        process = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(process, active_processes={process})
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=alone,
        )
        handlers = {
            "arrays": ocp.StandardCheckpointHandler(multiprocessing_options=alone),
            "record": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        try:
            self._manager = ocp.CheckpointManager(
                self.folder.resolve(), options=options, item_handlers=handlers
            )
        except (ValueError, KeyError) as error:
            raise self._damaged(self.folder, error) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def save(self, step: int, arrays: PyTree, progress: dict[str, PyTree]) -> None:
        """Saves, unless this step is saved already."""
        if step == self._manager.latest_step():
            return
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays)):
            raise InputError(
                f"The weights are not finite at step {step}, so training stopped. Any earlier "
                "checkpoint is kept. Lower optimizer.learning_rate, with a new --workdir."
            )
        record = {"format_version": FORMAT_VERSION, "checksum": _checksum(arrays), **progress}
        items = {"arrays": ocp.args.StandardSave(arrays), "record": ocp.args.JsonSave(record)}
        try:
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)
        except Exception as error:  # TensorStore has the system's error only in its text.
            for partial in self.folder.glob(f"{step}.orbax-checkpoint-tmp*"):
                shutil.rmtree(partial, ignore_errors=True)
            if code := re.search(r"os_error_code='(\d+)'", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
            raise

    def restore(self, shapes: PyTree) -> tuple[PyTree, dict[str, PyTree]] | None:
        """The newest checkpoint's arrays, in the structure of `shapes`, and its progress."""
        step = self._manager.latest_step()
        if step is None:
            return None
        try:
            record = dict(self._read(step, record=ocp.args.JsonRestore()))
            version, checksum = record.pop("format_version"), record.pop("checksum")
            if version > FORMAT_VERSION:
                raise ValueError(f"format {version} needs a newer pcjax")
            target = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
            if version == 1:
                target = _in_first_format(target)
            arrays = self._read(step, arrays=ocp.args.StandardRestore(target))
            if checksum != _checksum(arrays):
                raise ValueError("its checksum does not match")
        except Exception as error:  # Orbax and TensorStore raise bare Exceptions too.
            raise self._damaged(self.folder / str(step), error) from error
        return _from_first_format(arrays, shapes) if version == 1 else arrays, record

    def _read(self, step: int, **item: ocp.args.CheckpointArgs) -> PyTree:
        return self._manager.restore(step, args=ocp.args.Composite(**item))[next(iter(item))]

    @staticmethod
    def _damaged(path: Path, error: Exception) -> InputError:
        reason = " ".join(str(error).split())[:160]
        return InputError(
            f"The checkpoint in {path} is damaged or unreadable ({reason}). Nothing was changed. "
            "Move that step's folder away to resume from the one before, or use a new --workdir."
        )

"""What a task provides. Training, export and the commands use only this interface.

A task is a subclass of `Model`, and a trained model is an instance of its task.
"""

import abc
import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict

from pcjax.config.keys import between, key, one_of
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.loading import load_dataset
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing, check_up
from pcjax.io.outputs import Outputs
from pcjax.models import build_network
from pcjax.models.calling import STORED
from pcjax.ops.metrics import Scores
from pcjax.runtime import parallel
from pcjax.tasks.forward import Forward

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Row = dict[str, Any]  # the answer for one file, as `--json` prints it
type Found = Sequence[tuple[Path, Path]]  # each file, with the path that it was found under

VOTES = between(1, 360)


@dataclasses.dataclass(frozen=True)
class EvalKeys:
    """The keys of `eval`."""

    every_epochs: int = key(
        10, "Scores validation data, or else test data, this often; 0 for never.", between(0, 10**6)
    )
    select: str = key(
        "last", "The saved model. `best` is on validation data.", one_of("last", "best")
    )
    votes: int = key(1, "Objects: even turns whose logits are summed in the final test.", VOTES)
    blocks: bool = key(False, "Scenes: also scores the sampled blocks, as the papers do.")


@dataclasses.dataclass(frozen=True, eq=False)
class Model(abc.ABC):
    """Weights, with all that prediction needs.

    `up` is always the input's vertical axis, by default the model's own, and `columns` is as in
    `pcjax.read`. A command passes each further flag that was given as a keyword argument.
    """

    task: ClassVar[str]  # the name of the task's module
    purpose: ClassVar[str]  # completes "This model ..."
    merit: ClassVar[str]  # the score that `eval.select=best` goes by
    needs_centers: ClassVar[bool] = False  # even where center loss has no weight
    keeps_embeddings: ClassVar[bool] = True  # in what `forward` returns

    architecture: dict[str, Any]  # the config's `model`
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    weights: dict[str, PyTree] = dataclasses.field(repr=False)  # `STORED`, and the task's own
    codes: LabelCodes | None = None  # of the classes, where files hold a label for each point

    @property
    def network(self) -> nn.Module:
        """The Flax module."""
        return build_network(self.architecture, len(self.classes))

    @property
    def variables(self) -> dict[str, PyTree]:
        """What the module's `apply` takes."""
        return {name: tree for name, tree in self.weights.items() if name in STORED}

    @functools.cached_property
    def forward(self) -> Forward:
        """Runs the network on prepared clouds."""
        return Forward(self.network, self.preprocessing, self.variables, self.keeps_embeddings)

    @classmethod
    @abc.abstractmethod
    def arrange(
        cls, dataset: Dataset, data: Mapping[str, Any], seed: int, like: Preprocessing | None
    ) -> Dataset:
        """A loader's data set, giving the batches that `data`, or the model `like`, asks for."""

    @classmethod
    @abc.abstractmethod
    def check_scoring(cls, preprocessing: Preprocessing, votes: int, blocks: bool = False) -> None:
        """Refuses a way of scoring before any work is done."""

    @abc.abstractmethod
    def check_whole(self) -> None:
        """Raises a `ValueError` if a stored model lacks a part that this task needs."""

    @abc.abstractmethod
    def score(self, split: Any) -> Scores:
        """The plain scores, with every example or point counted once."""

    @abc.abstractmethod
    def test(self, split: Any, description: str, settings: EvalKeys) -> Scores:
        """The contents of `results.json`."""

    @abc.abstractmethod
    def evaluate(
        self, data: Dataset | Path, trained_on: Mapping[str, Any], *args: Any, **flags: Any
    ) -> Scores:
        """`test` on a data set or a folder. `trained_on` is the run's `data`, if that is known."""

    @abc.abstractmethod
    def pictures(self, split: Any, description: str) -> "dict[str, Figure]":
        """Predictions on a split, by file name."""

    @abc.abstractmethod
    def predict_files(
        self, found: Found, outputs: Outputs, *args: Any, **flags: Any
    ) -> Iterator[Row | InputError]:
        """A row for each file, or its error. Every destination is checked before the first."""

    @abc.abstractmethod
    def describe(self, row: Row) -> str:
        """A row of `predict_files`, for people."""

    def finished(self, dataset: Dataset, config: ConfigDict) -> "Model":
        """With all that is measured after training. It must not look at the test split."""
        return self

    def most_devices(self, files: int) -> int | None:
        """How many devices so many files can keep busy; None for all."""
        return None

    def example_rows(self, shape: tuple[int, int, int]) -> np.ndarray:
        """Random input of a plausible size, to check an export with."""
        return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)

    def up_axis(self, up: str | None) -> str:
        """The input's vertical axis."""
        return self.preprocessing.up if up is None else check_up(up)

    def with_protocol(self, scores: Scores, description: str, **details: object) -> Scores:
        """Scores, with how they were taken."""
        protocol = {"data": description, "num_points": self.preprocessing.num_points, **details}
        protocol |= {
            "absent_classes": "left out of the means",
            "devices": parallel.describe_devices(),
        }
        return {**scores, "protocol": protocol}

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError(f"This model {self.purpose}.")

    if not TYPE_CHECKING:  # A task replaces those that it has, and the rest explain themselves.
        classify = embed = retrieve = critical_points = predict_each = segment = _refuse


def task_named(name: str) -> type[Model]:
    """The `TASK` of a module in this package."""
    if name in (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])):
        with_task = importlib.import_module(f"pcjax.tasks.{name}")
        if hasattr(with_task, "TASK"):
            return with_task.TASK
    raise InputError(f"pcjax has no task {name!r}.")


def load_data(data: Mapping[str, Any], seed: int, like: Preprocessing | None = None) -> Dataset:
    """The data set that a config's `data` names, arranged by its task."""
    seed = seed if data.get("split_seed") is None else data["split_seed"]
    dataset = load_dataset(data, seed, like)
    return task_named(dataset.task).arrange(dataset, data, seed, like)

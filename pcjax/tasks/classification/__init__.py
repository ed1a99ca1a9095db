"""Objects: one class for each cloud."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float, PyTree
from ml_collections import ConfigDict

from pcjax.datasets.batch import Batch, Source
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.splits import held_by_shuffle
from pcjax.errors import InputError
from pcjax.geometry import even, sampling
from pcjax.geometry.preprocessing import BY_ORDER, EVEN, RANDOM, Preprocessing, turn_upright
from pcjax.io.cloud import Cloud
from pcjax.io.formats import Input, reading
from pcjax.io.inputs import as_list, is_many
from pcjax.models.calling import Context, running
from pcjax.ops import metrics
from pcjax.ops.norm import activate, keep_real
from pcjax.tasks.classification import answers, scoring_data, unknown
from pcjax.tasks.classification.decoys import embed_decoys
from pcjax.tasks.forward import Output
from pcjax.tasks.model import VOTES, EvalKeys, Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLOUDS_IN_MEMORY = 256
EXAMINED = 9  # stored clouds, to tell how they were sampled
MOST_COMPARED = 8192  # training objects, from which the exemplars come


class Prediction(NamedTuple):
    """The answer for one cloud."""

    label: str
    probability: float
    probabilities: dict[str, float]  # of every class, the likeliest first
    center_distance: float  # to the nearest class centre
    embedding: Float[np.ndarray, " width"]
    non_finite: int  # points that were left out as NaN, infinite or withheld
    strays: int  # points that were left out as no part of the object
    unknown: bool | None = None  # It is of none of the classes. None if the model has no threshold.


class Classifier(Model):
    """Its methods take a path, a `Cloud` or an array with a row per point, or a list of them."""

    task, merit, needs_centers = "classification", "overall_accuracy", True
    purpose = "classifies whole objects. Use classify, not segment"
    predict_files, describe = answers.predict_files, answers.describe

    def classify(
        self, x: Input | Sequence[Input], up: str | None = None, columns: str | None = None
    ) -> Any:
        """A `Prediction`, or a list of them for a list or for an array [clouds, points, 3]."""
        predictions = []
        for answer in self.predict_each(as_list(x), up, columns):
            if isinstance(answer, InputError):
                raise answer
            predictions.append(answer)
        return predictions if is_many(x) else predictions[0]

    def embed(
        self, x: Input | Sequence[Input], up: str | None = None, columns: str | None = None
    ) -> Float[np.ndarray, "*clouds width"]:
        """The vector that center loss shapes: the classifier's input."""
        found = self.classify(x, up, columns)
        if not is_many(x):
            return found.embedding
        width = self.weights["centers"].shape[1]
        return np.array([prediction.embedding for prediction in found], "f4").reshape(-1, width)

    def retrieve(
        self, x: Input | Sequence[Input], gallery: Sequence[Input], count: int = 5, **options: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The places in `gallery` of the nearest shapes, nearest first, and their distances."""
        queries = np.atleast_2d(self.embed(x, **options))
        places, distances = metrics.nearest(queries, self.embed(gallery, **options), count)
        return (places, distances) if is_many(x) else (places[0], distances[0])

    def critical_points(self, x: Input, up: str | None = None, columns: str | None = None) -> Cloud:
        """The points that the network sees, centred, in the input's unit and axes.

        The field `wins` counts the channels of the global max pool in which each is the highest.
        """
        if "pool" not in self.weights["params"]:
            raise InputError("Only PointNet, hybrid and pyramid classifiers have critical points.")
        with reading(x, columns) as cloud:
            up = self.up_axis(up or cloud.stored.up)
        if isinstance(found := self._sample(cloud, up, None), InputError):
            raise found
        wins = _pool_wins(self.network, self.variables, self._source([found]).batch(np.arange(1)))
        points = turn_upright(found.rows[: found.real, :3], self.preprocessing.up, up, False)
        return Cloud(points, {"wins": np.asarray(wins)[: found.real]})

    def predict_each(
        self, inputs: Iterable[Input], up: str | None = None, columns: str | None = None
    ) -> Iterator[Prediction | InputError]:
        """Streams an answer per input, in order. A bad one gives its error; the rest go on."""
        self.up_axis(up)  # A wrong one is refused once, and not for each input.
        for chunk in itertools.batched(
            (self._sample(x, up, columns) for x in inputs), CLOUDS_IN_MEMORY
        ):
            found = self._answers([item for item in chunk if not isinstance(item, InputError)])
            yield from (item if isinstance(item, InputError) else next(found) for item in chunk)

    def _sample(
        self, x: Input, up: str | None, columns: str | None
    ) -> sampling.Sample | InputError:
        settings = self.preprocessing
        try:
            with reading(x, columns) as cloud:
                found = sampling.sample(
                    cloud, settings.num_points, settings.fields, settings, method=settings.sampling
                )
        except InputError as error:
            return error
        up = self.up_axis(up or cloud.stored.up)
        return found._replace(
            rows=turn_upright(found.rows, up, settings.up, "normals" in settings.features)
        )

    def _source(self, samples: list[sampling.Sample]) -> Source:
        rows, counts, *_ = map(np.array, zip(*samples, strict=True))
        # Always with a mask, so that a cloud's answer does not depend on its companions' sizes.
        source = dataclasses.replace(Source.of(rows, np.zeros(len(rows))), counts=counts)
        return source.then(self.preprocessing.normalize)

    def _answers(self, samples: list[sampling.Sample]) -> Iterator[Prediction]:
        logits, embeddings = self.forward(self._source(samples))
        odds = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
        distances = metrics.distances(embeddings, self.weights["centers"]).min(1).tolist()
        flags = self._unknown(embeddings)
        for n, shares in enumerate(odds / odds.sum(1, keepdims=True)):
            ranked = {self.classes[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}
            best, left_out = next(iter(ranked.items())), samples[n][-2:]
            yield Prediction(*best, ranked, distances[n], embeddings[n], *left_out, flags[n])

    def _unknown(self, embeddings: np.ndarray) -> list[bool | None]:
        if unknown.THRESHOLD not in self.weights:
            return [None] * len(embeddings)
        return unknown.flags(embeddings, self.weights).tolist()

    def finished(self, dataset: Dataset, config: ConfigDict) -> "Classifier":
        """With the threshold of `unknown`. Lacking validation data, training objects set it."""
        order = np.random.default_rng(0).permutation(len(dataset.train))[:MOST_COMPARED]
        learnt = self.forward(dataset.train.subset(order)).embedding
        held_out = self.forward(dataset.validation).embedding if dataset.validation else None
        decoys = embed_decoys(self.forward, dataset.train, config)
        weights = self.weights | unknown.calibrate(learnt, held_out, decoys)
        return dataclasses.replace(self, weights=weights)

    @classmethod
    def arrange(
        cls, dataset: Dataset, data: Mapping[str, Any], seed: int, like: Preprocessing | None
    ) -> Dataset:
        """Turned upright, aligned, and with a validation split if the loader made none."""
        up = dataset.preprocessing.up
        wanted = like.up if like else "z" if data.get("z_up") else up
        align = data.get("align") or bool(like and like.align)
        method = _sampling_of(dataset, data)
        settings = dataclasses.replace(
            dataset.preprocessing, up=wanted, align=align, sampling=method
        )
        dataset = dataset.map_splits(
            lambda split: scoring_data.turned(split, up, settings).then(settings.aligned),
            preprocessing=settings,
        )
        if dataset.validation or not data["validation_fraction"]:
            return dataset
        held = held_by_shuffle(dataset.train.example_labels, data["validation_fraction"], seed)
        train, validation = dataset.train.subset(~held), dataset.train.subset(held)
        return dataclasses.replace(dataset, train=train, validation=validation or None)

    @classmethod
    def check_scoring(cls, preprocessing: Preprocessing, votes: int, blocks: bool = False) -> None:
        """Refuses turns that the network has never seen."""
        if not VOTES.holds(votes):
            raise InputError(f"votes must be {VOTES.wanted}, not {votes}.")
        if preprocessing.align and 4 % votes:
            raise InputError(f"votes must be 1, 2 or 4 where objects are aligned, not {votes}.")

    def check_whole(self) -> None:
        if not len(set(self.classes)) == len(self.classes) == len(self.weights["centers"]):
            raise ValueError("its classes do not match its centres")
        if (unknown.EXEMPLARS in self.weights) != (unknown.THRESHOLD in self.weights):
            raise ValueError("it lacks its exemplars or their threshold")

    def most_devices(self, files: int) -> int | None:
        return 1 if files == 1 else None

    def _scores(self, split: Source, logits: np.ndarray) -> metrics.Scores:
        counts = metrics.confusion_matrix(split.example_labels, logits.argmax(1), len(self.classes))
        return metrics.classification_scores(counts, self.classes)

    @functools.cached_property
    def _last_tested(self) -> list[tuple[Source, Output]]:
        return []

    def _tested(self, split: Source) -> Output:
        """The scores and the pictures of a split share one pass over it."""
        if not any(known is split for known, _ in self._last_tested):
            self._last_tested[:] = [(split, self.forward(split))]
        return self._last_tested[0][1]

    def score(self, split: Source) -> metrics.Scores:
        return self._scores(split, self.forward(split).logits)

    def test(self, split: Source, description: str, settings: EvalKeys) -> metrics.Scores:
        """With several votes, logits are summed over even turns. `without_voting` is without."""
        votes, (logits, embeddings) = settings.votes, self._tested(split)
        scores = self._scores(split, logits)
        if votes > 1:
            turned = (self.forward(split, 2 * np.pi * vote / votes) for vote in range(1, votes))
            summed = sum((vote.logits for vote in turned), logits)
            scores = {**self._scores(split, summed), "without_voting": metrics.summary(scores)}
        scores["retrieval_map"] = metrics.retrieval_map(embeddings, split.example_labels)
        nearest = metrics.distances(embeddings, self.weights["centers"]).min(1)
        scores["center_distance"] = {
            f"p{q}": float(np.percentile(nearest, q)) for q in (50, 95, 99)
        }
        if None not in (flags := self._unknown(embeddings)):
            scores["unknown_share"] = flags.count(True) / len(flags)
        return self.with_protocol(scores, description, votes=votes)

    def evaluate(
        self,
        data: Dataset | Path,
        trained_on: Mapping[str, Any],
        up: str | None = None,
        columns: str = "",
        votes: int = 1,
    ) -> metrics.Scores:
        if isinstance(data, Dataset):
            return self.test(data.test, data.description, EvalKeys(votes=votes))
        return self.test(
            *scoring_data.find(self, data, self.up_axis(up), columns), EvalKeys(votes=votes)
        )

    def pictures(self, split: Source, description: str) -> "dict[str, Figure]":
        from pcjax.plots import objects

        logits, labels = self._tested(split).logits, split.example_labels
        sheets = {
            "predictions": ("Predictions on test clouds", objects.varied(labels)),
            "mistakes": ("The worst mistakes on test clouds", objects.worst(logits, labels)),
        }
        return {
            name: objects.predictions(
                split.batch(shown),
                logits[shown].argmax(1),
                self.classes,
                self.preprocessing.up,
                f"{title}: {description}",
            )
            for name, (title, shown) in sheets.items()
            if len(shown)
        }


def _sampling_of(dataset: Dataset, data: Mapping[str, Any]) -> str:
    """The loader's own, or that which the config names, or else that of the stored clouds."""
    if dataset.preprocessing.sampling != BY_ORDER or data.get("version") == 1:
        return dataset.preprocessing.sampling
    if data.get("sampling", "auto") != "auto":
        return data["sampling"]
    some = dataset.train.batch(np.linspace(0, len(dataset.train) - 1, EXAMINED, dtype=int))
    return EVEN if even.is_even(np.asarray(some.points)) else RANDOM


@functools.partial(jax.jit, static_argnums=0)
def _pool_wins(network: nn.Module, variables: PyTree, batch: Batch) -> jax.Array:
    """For one cloud. A channel that ReLU holds at zero has no winner."""
    points = batch.points.shape[1]
    with running(Context(capacity=points**2)):
        _, captured = network.apply(
            variables,
            batch,
            False,
            capture_intermediates=lambda module, _: module.path == ("pool",),
        )
    ((_, per_point),) = captured["intermediates"]["pool"]["__call__"]
    # A network that pools only some of the points says in which order it has them.
    (order,) = captured["intermediates"].get("order", [jax.numpy.arange(points)[None]])
    pooled = activate(*per_point)[0]
    features = keep_real(pooled, jax.numpy.asarray(batch.mask)[0, order[0, : len(pooled)]])
    winners = order[0, features.argmax(0)]
    return jax.numpy.bincount(winners, (features.max(0) > 0).astype(int), length=points)


TASK = Classifier

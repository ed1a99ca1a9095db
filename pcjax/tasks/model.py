"""A trained model: weights, with all that prediction needs."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float

from pcjax.datasets.batch import Batch, Source
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.errors import InputError
from pcjax.geometry import sampling
from pcjax.geometry.preprocessing import Preprocessing, check_up, turn_upright
from pcjax.io.cloud import Cloud
from pcjax.io.formats import Input, reading
from pcjax.models import build_network
from pcjax.ops import metrics
from pcjax.ops.norm import activate, keep_real
from pcjax.tasks import labelling as scenes
from pcjax.tasks.forward import Forward

CLOUDS_IN_MEMORY = 256


class Prediction(NamedTuple):
    """The answer for one cloud."""

    label: str
    probability: float
    probabilities: dict[str, float]  # of every class, the likeliest first
    center_distance: float  # to the nearest class centre; large for "none of these classes"
    embedding: Float[np.ndarray, " width"]
    non_finite: int  # points that were left out


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A classifier of objects, or a segmenter of scenes.

    Its methods take a path, a `Cloud` or an array with a row per point, or a list of them. `up` is
    the input's vertical axis, by default the model's own. `columns` is as in `pcjax.read`.
    """

    architecture: dict[str, Any]  # the config's `model`
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    weights: dict[str, Any] = dataclasses.field(repr=False)  # params, batch_stats and centers
    codes: LabelCodes | None = None  # a segmenter's label codes

    @property
    def network(self) -> nn.Module:
        """The Flax module."""
        return build_network(self.architecture, len(self.classes))

    @property
    def variables(self) -> dict[str, Any]:
        """What the module's `apply` takes."""
        return {name: tree for name, tree in self.weights.items() if name != "centers"}

    @functools.cached_property
    def forward(self) -> Forward:
        """Runs the network on prepared clouds."""
        return Forward(self.network, self.preprocessing, self.variables)

    def classify(
        self, x: Input | Sequence[Input], up: str | None = None, columns: str | None = None
    ) -> Any:
        """A `Prediction`, or a list of them for a list or for an array [clouds, points, 3]."""
        predictions = []
        inputs: Any = x if _is_many(x) else [x]
        for answer in self.predict_each(inputs, up, columns):
            if isinstance(answer, InputError):
                raise answer
            predictions.append(answer)
        return predictions if _is_many(x) else predictions[0]

    def embed(
        self, x: Input | Sequence[Input], up: str | None = None, columns: str | None = None
    ) -> Float[np.ndarray, "*clouds width"]:
        """The vector that center loss shapes: the classifier's input."""
        found = self.classify(x, up, columns)
        if not _is_many(x):
            return found.embedding
        width = self.weights["centers"].shape[1]
        return np.array([prediction.embedding for prediction in found], "f4").reshape(-1, width)

    def retrieve(
        self, x: Input | Sequence[Input], gallery: Sequence[Input], count: int = 5, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The places in `gallery` of the nearest shapes, nearest first, and their distances."""
        queries = np.atleast_2d(self.embed(x, **options))
        places, distances = metrics.nearest(queries, self.embed(gallery, **options), count)
        return (places, distances) if _is_many(x) else (places[0], distances[0])

    def critical_points(self, x: Input, up: str | None = None, columns: str | None = None) -> Cloud:
        """The points that the network sees, centred, in the input's unit and axes.

        The field `wins` counts the channels of the global max pool in which each is the highest.
        """
        if self.codes or "pool" not in self.weights["params"]:
            raise InputError("Only PointNet and hybrid classifiers have critical points.")
        up, settings = self._up(up), self.preprocessing
        prepared = self._prepare(x, up, columns)
        if isinstance(prepared, InputError):
            raise prepared
        rows, count, _ = prepared
        source = Source.of(rows[None], np.zeros(1), np.array([count])).then(settings.normalize)
        wins = _pool_wins(self.network, self.variables, source.batch(np.arange(1)))
        points = turn_upright(rows[:count, :3], settings.up, up, False)
        return Cloud(points, {"wins": np.asarray(wins)[:count]})

    def segment(
        self,
        x: Input | Sequence[Input],
        up: str | None = None,
        columns: str | None = None,
        *,
        return_confidence: bool = False,
        **options: Any,
    ) -> Any:
        """A label code for each point, in input order, or a list of such arrays.

        With `return_confidence`, each result is the labels and their probabilities. `options` are
        the fields of `scenes.Options`: `scale`, `overlap`, `smoothing` and `progress`.
        """
        if self.codes is None:
            raise InputError("This model classifies whole objects. Use classify, not segment.")
        settings, results = scenes.Options(self._up(up), **options), []
        for one in x if _is_many(x) else [x]:  # type: ignore[union-attr]
            with reading(one, columns) as cloud:
                classes, confidence = scenes.label_scene(self.forward, cloud, settings)
            labels = self.codes.decode(classes)
            results.append((labels, confidence) if return_confidence else labels)
        return results if _is_many(x) else results[0]

    def predict_each(
        self, inputs: Iterable[Input], up: str | None = None, columns: str | None = None
    ) -> Iterator[Prediction | InputError]:
        """Streams an answer per input, in order. A bad one gives its error; the rest go on."""
        if self.codes is not None:
            raise InputError("This model labels each point of a scene, and no cloud as a whole.")
        up = self._up(up)
        prepared = (self._prepare(x, up, columns) for x in inputs)
        while chunk := list(itertools.islice(prepared, CLOUDS_IN_MEMORY)):
            answers = self._answers([item for item in chunk if not isinstance(item, InputError)])
            yield from (item if isinstance(item, InputError) else next(answers) for item in chunk)

    def _up(self, up: str | None) -> str:
        return self.preprocessing.up if up is None else check_up(up)

    def _prepare(self, x: Any, up: str, columns: str | None) -> Any:
        settings = self.preprocessing
        try:
            with reading(x, columns) as cloud:
                rows, count = sampling.sample(cloud, settings.num_points, settings.fields)
        except InputError as error:
            return error
        rows = turn_upright(rows, up, settings.up, "normals" in settings.features)
        return rows, count, sampling.count_non_finite(cloud)

    def _answers(self, prepared: list[Any]) -> Iterator[Prediction]:
        rows, counts, non_finite = map(np.array, zip(*prepared, strict=True))
        # Always with a mask, so that a cloud's answer does not depend on its companions' sizes.
        source = dataclasses.replace(Source.of(rows, np.zeros(len(rows))), counts=counts)
        output: Any = self.forward(source.then(self.preprocessing.normalize))
        odds = np.exp(output.logits - output.logits.max(1, keepdims=True), dtype=np.float64)
        distances = metrics.distances(output.embedding, self.weights["centers"]).min(1)
        for index, shares in enumerate(odds / odds.sum(1, keepdims=True)):
            ranked = {self.classes[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}
            best = next(iter(ranked.items()))
            distance, embedding = float(distances[index]), output.embedding[index]
            yield Prediction(*best, ranked, distance, embedding, int(non_finite[index]))


@functools.partial(jax.jit, static_argnums=0)
def _pool_wins(network: nn.Module, variables: Any, batch: Batch) -> jax.Array:
    """For one cloud. A channel that ReLU holds at zero has no winner."""
    points = batch.points.shape[1]
    _, captured = network.apply(
        variables,
        batch,
        capacity=points**2,
        capture_intermediates=lambda module, _: module.path == ("pool",),
    )
    ((_, per_point),) = captured["intermediates"]["pool"]["__call__"]
    features = keep_real(activate(*per_point), batch.mask)[0]
    return jax.numpy.bincount(features.argmax(0), (features.max(0) > 0).astype(int), length=points)


def _is_many(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return not (x and isinstance(x[0], list | tuple) and np.ndim(x[0]) == 1)
    return getattr(x, "ndim", 0) == 3

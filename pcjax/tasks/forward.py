"""Running a network over any number of clouds, on all devices."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from pcjax import models, ops
from pcjax.datasets.augment import turn_clouds
from pcjax.datasets.batch import Batch, Examples
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.models.calling import Applied
from pcjax.runtime import parallel

CPU_POINTS_PER_DEVICE, ACCELERATOR_POINTS_PER_DEVICE = 1 << 14, 1 << 17
MAX_CLOUDS_PER_DEVICE = 64


class Output(NamedTuple):
    """A network's output, on the host."""

    logits: Float[np.ndarray, "batch *points classes"]
    embedding: Float[np.ndarray, "batch *points width"]  # only if it was asked for


def evaluated(network: nn.Module, variables: PyTree, batch: Batch, capacity: int) -> Applied:
    """`models.apply` for a saved model, whose weights may not fit."""
    try:
        return models.apply(network, variables, batch, within=models.Context(capacity))
    except (flax.errors.FlaxError, TypeError) as error:
        raise InputError(
            f"The model is damaged, or its weights do not fit its network's code: {error}"
        ) from error


@functools.lru_cache(maxsize=16)
def _compiled(
    network: nn.Module, preprocessing: Preprocessing, turns: bool, embeddings: bool, capacity: int
) -> Callable[..., Callable[[], tuple[Output, np.ndarray]]]:
    def forward(variables: PyTree, inputs: tuple[Batch, jax.Array]) -> PyTree:
        batch, angles = inputs
        batch = turn_clouds(batch, angles, preprocessing) if turns else batch
        applied = evaluated(network, variables, batch, capacity)
        logits, embedding, *_ = applied.output
        pairs = jnp.full(len(angles), 0 if applied.pairs is None else applied.pairs)
        return Output._make((logits, embedding if embeddings else jnp.zeros(len(angles)))), pairs

    return parallel.parallel_map(forward)


class Forward:
    """A network with its weights on the devices."""

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, variables: PyTree, embeddings: bool
    ) -> None:
        self.network, self.preprocessing, self._embeddings = network, preprocessing, embeddings
        self.variables = parallel.replicate(variables)
        self._capacities: dict[tuple[int, ...], int] = {}  # for each batch shape

    def batch_size(self) -> int:
        """As many clouds as keep the devices busy."""
        on_cpu = jax.default_backend() == "cpu"
        points = CPU_POINTS_PER_DEVICE if on_cpu else ACCELERATOR_POINTS_PER_DEVICE
        clouds = min(max(points // self.preprocessing.num_points, 1), MAX_CLOUDS_PER_DEVICE)
        return jax.local_device_count() * clouds

    def __call__(
        self, source: Examples, angle: float = 0.0, batch_size: int | None = None
    ) -> Output:
        """Logits and embeddings of every example, turned by `angle` about the up axis."""
        outputs = [output for _, output in self.over(source, angle, batch_size)]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)

    def over(
        self, source: Examples, angle: float = 0.0, batch_size: int | None = None
    ) -> Iterator[tuple[Batch, Output]]:
        """Each batch of a source, with its output."""
        devices = jax.local_device_count()
        size = devices if len(source) <= devices else batch_size or self.batch_size()
        parts = (np.arange(len(source))[n : n + size] for n in range(0, len(source), size))
        return self.stream(((batch, batch) for batch in map(source.batch, parts)), size, angle)

    def stream[Item](
        self, work: Iterable[tuple[Item, Batch]], size: int, angle: float = 0.0
    ) -> Iterator[tuple[Item, Output]]:
        """Each item with the output for its batch of up to `size`. The next runs meanwhile."""
        running = []
        for item, batch in work:
            running.append((item, self._start(batch, size, angle)))
            if len(running) > 1:
                item, finish = running.pop(0)
                yield item, finish()
        yield from ((item, finish()) for item, finish in running)

    def _start(self, batch: Batch, size: int, angle: float) -> Callable[[], Output]:
        devices, (count, points, _) = jax.local_device_count(), batch.points.shape
        shape = (-(-size // devices), points)
        # A short batch is filled with copies of its last example, which are cut off below.
        filling = np.minimum(np.arange(shape[0] * devices), count - 1)
        inputs = jax.tree.map(lambda x: x[filling], batch), np.full(len(filling), angle, "f4")
        # The first guess is that of thin shapes, whose points each see a tenth of the cloud.
        guess = shape[0] * points * min(points // 10, 256)
        capacity = self._capacities.setdefault(shape, ops.room_for(guess))
        run = _compiled(self.network, self.preprocessing, bool(angle), self._embeddings, capacity)
        wait = run(self.variables, inputs)

        def finish() -> Output:
            output, needed = wait()
            if (pairs := needed.max()) <= capacity:
                return jax.tree.map(lambda x: x[:count], output)
            self._capacities[shape] = max(ops.room_for(pairs), self._capacities[shape])
            return self._start(batch, size, angle)()

        return finish

"""Running a network over any number of clouds, on all devices."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pcjax import ops, parallel
from pcjax.data.augment import rotate
from pcjax.data.batch import Batch, Source
from pcjax.data.preprocessing import Preprocessing
from pcjax.models import Output

CPU_CLOUDS_PER_DEVICE, ACCELERATOR_CLOUDS_PER_DEVICE = 16, 64


@functools.lru_cache(maxsize=16)
def _compiled(
    network: nn.Module, preprocessing: Preprocessing, turns: bool, capacity: int
) -> Callable[..., Any]:
    def forward(variables: Any, inputs: tuple[Batch, Any]) -> Output:
        batch, angles = inputs
        batch = rotate(batch, jnp.asarray(angles), preprocessing) if turns else batch
        output: Any = network.apply(variables, batch, capacity=capacity)
        pairs = jnp.full(len(angles), 0 if output.pairs is None else output.pairs)
        return Output(output.logits, output.embedding, pairs=pairs)

    return parallel.parallel_map(forward)


class Forward:
    """A network with its weights on the devices."""

    def __init__(self, network: nn.Module, preprocessing: Preprocessing, variables: Any) -> None:
        self.network, self.preprocessing = network, preprocessing
        self.variables = parallel.replicate(variables)
        self._capacities: dict[tuple[int, ...], int] = {}  # for each batch shape

    def __call__(self, source: Source, angle: float = 0.0, batch_size: int | None = None) -> Output:
        """Logits and embeddings of every example, turned by `angle` about the up axis."""
        devices = jax.local_device_count()
        on_cpu = jax.default_backend() == "cpu"
        per_device = CPU_CLOUDS_PER_DEVICE if on_cpu else ACCELERATOR_CLOUDS_PER_DEVICE
        if batch_size is not None:
            per_device = -(-batch_size // devices)
        size = devices * (per_device if len(source) > devices else 1)

        shape = (size // devices, source.rows.shape[1])

        def start(first: int) -> Callable[[], Output]:
            # The last batch is filled with copies of the last example, which are cut off below.
            batch = source.batch(np.minimum(np.arange(first, first + size), len(source) - 1))
            # The first guess is that of thin shapes, whose points each see a tenth of the cloud.
            guess = shape[0] * shape[1] * min(shape[1] // 10, 256)
            capacity = self._capacities.setdefault(shape, ops.room_for(guess))
            run = _compiled(self.network, self.preprocessing, bool(angle), capacity)
            wait = run(self.variables, (batch, np.full(size, angle, np.float32)))

            def finish() -> Output:
                output = wait()
                if (pairs := output.pairs.max()) <= capacity:
                    return output._replace(pairs=None)
                self._capacities[shape] = max(ops.room_for(pairs), self._capacities[shape])
                return start(first)()

            return finish

        outputs, running = [], start(0)
        for first in range(0, len(source), size):
            current = running
            if first + size < len(source):
                running = start(first + size)
            outputs.append(current())
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(source)], *outputs)

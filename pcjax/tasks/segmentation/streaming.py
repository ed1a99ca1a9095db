"""Labelling scenes of any size: each is sorted onto disk, and its tiles go to the workers."""

import collections
import contextlib
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import tqdm.auto

from pcjax import runtime
from pcjax.datasets.scenes.codes import IGNORED
from pcjax.errors import InputError
from pcjax.geometry import frames, surroundings
from pcjax.geometry.buckets import Buckets
from pcjax.io.cloud import Cloud
from pcjax.io.shelf import Shelf
from pcjax.tasks.segmentation import tiles
from pcjax.tasks.segmentation.framing import find_frame
from pcjax.tasks.segmentation.options import Options
from pcjax.tasks.segmentation.tiles import Labeller, Labels

ANSWER = np.dtype([("classes", np.int16), ("confidence", np.float32)])
MOST_THREADS = 16
CONNECTING_SECONDS = 10

log = logging.getLogger(__name__)


class SortedScene:
    """A scene's points in buckets, with room for their labels. It takes the scene in parts."""

    def __init__(
        self, labeller: Labeller, parts: Iterable[Cloud], options: Options, name: str = "The cloud"
    ) -> None:
        settings = labeller.settings
        assert settings.blocks is not None
        self.buckets, self.frame, self.name = Buckets(), None, name
        self.neighbors: Sequence[SortedScene] = ()
        self.error: InputError | None = None
        self._answers, self._parts = Shelf(), []  # A part's points, seen points, and their order.
        lacking = set(settings.features) & set(surroundings.MAY_BE_MISSING)
        for cloud in parts:
            seen = frames.measured(cloud, labeller.learnt)
            order = np.zeros(0, np.int32)
            if seen.any():
                self.frame = self.frame or find_frame(labeller, cloud, options, name)
                columns = surroundings.measurements(cloud, settings, self.frame.up)
                axes = self.frame.axes(cloud.points, settings.blocks.spacing)
                order = self.buckets.add(axes, columns, seen).astype(np.int32)
                lacking = {name for name in lacking if not surroundings.has(cloud, name)}
            self._parts.append((len(seen), len(order), self.buckets.shelf.put(order)))
        if not self.buckets.stored:
            raise InputError("it has no finite point.")
        if lacking and options.progress:
            log.info("%s has no %s, and is labelled without", name, " or ".join(sorted(lacking)))

    def keep(self, pieces: np.ndarray, labels: Labels) -> None:
        """Stores the labels of these pieces of the buckets."""
        answers = np.rec.fromarrays(list(labels), ANSWER)
        counts, firsts = self.buckets.pieces[pieces, 2:4].T
        for part, first in zip(np.split(answers, counts.cumsum()[:-1]), firsts, strict=True):
            self._answers.put(part, first * ANSWER.itemsize)

    def labels(self) -> Iterator[Labels]:
        """For each part, in its own order. A point that was not seen has `IGNORED` and 0."""
        first = 0
        for points, seen, at in self._parts:
            order = self.buckets.shelf.fill(np.empty(seen, np.int32), at)
            answers = self._answers.fill(np.empty(seen, ANSWER), first * ANSWER.itemsize)
            labels = Labels(np.full(points, IGNORED, np.int32), np.zeros(points, np.float32))
            for values, name in zip(labels, Labels._fields, strict=True):
                values[order] = answers[name]
            first += seen
            yield labels


@contextlib.contextmanager
def _workers(cluster: str | None) -> Iterator[tuple[Executor, int]]:
    """Threads of this process, or those of a Dask cluster, and how many there are."""
    if not cluster:
        with ThreadPoolExecutor(count := min(runtime.room_for_devices(), MOST_THREADS)) as threads:
            yield threads, count
        return
    try:
        import dask
        import distributed
    except ImportError as error:
        raise InputError('--cluster needs Dask. Install the extra "cluster" of pcjax.') from error
    try:
        client = distributed.Client(cluster, timeout=CONNECTING_SECONDS, set_as_default=False)
        client.wait_for_workers(1, CONNECTING_SECONDS)
    except (OSError, ValueError, distributed.exceptions.WorkerStartTimeoutError) as error:
        raise InputError(f"No Dask cluster with a worker answers at {cluster}: {error}") from error
    # A tile travels within its task, so that the scheduler can give it to another worker.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        yield client.get_executor(pure=False), 2 * sum(client.nthreads().values())


def label_scenes[Other](
    labeller: Labeller, scenes: Iterable[SortedScene | Other], options: Options
) -> Generator[SortedScene | Other, None, None]:
    """Yields each scene once it has its labels or its `error`. Anything else keeps its place.

    The next scenes are read, and the finished ones written, while the workers go on.
    """
    reach, span = (labeller.voxels(x) for x in (labeller.network.reach, labeller.network.span))
    queue: collections.deque[tuple[SortedScene | Other, np.ndarray | None, Future | None]]
    queue = collections.deque()
    hidden = None if options.progress else True
    bar = tqdm.auto.tqdm(
        desc="Labelling", total=0, unit="point", unit_scale=True, leave=False, disable=hidden
    )

    def collect(waiting: int) -> Iterator[SortedScene | Other]:
        while queue and (
            queue[0][2] is None or sum(job is not None for *_, job in queue) > waiting
        ):
            scene, pieces, job = queue.popleft()
            if job is None or pieces is None or not isinstance(scene, SortedScene):
                yield scene
                continue
            try:
                scene.keep(pieces, labels := job.result())
                bar.update(len(labels.classes))
            except InputError as error:
                scene.error = error

    with _workers(options.cluster) as (executor, workers), bar:
        for scene in scenes:
            if isinstance(scene, SortedScene):
                bar.total += scene.buckets.stored
                lent = [other.buckets for other in scene.neighbors if other.frame == scene.frame]
                scene.neighbors = ()  # Their files go once no scene needs them.
                for box in scene.buckets.boxes(tiles.SIZES[-1], span, reach):
                    job = executor.submit(tiles.label_tile, labeller, scene.buckets.tile(box, lent))
                    queue.append((scene, scene.buckets.within(box), job))
                    yield from collect(workers)
            queue.append((scene, None, None))
            yield from collect(workers)
        yield from collect(0)


def label_cloud(labeller: Labeller, cloud: Cloud, options: Options) -> Labels:
    """The labels of a scene that is in memory."""
    [scene] = label_scenes(labeller, [SortedScene(labeller, [cloud], options)], options)
    if scene.error:
        raise scene.error
    return next(scene.labels())

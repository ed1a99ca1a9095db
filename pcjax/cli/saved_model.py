"""What the commands that take `--model` share."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pcjax
from pcjax.cli.flags import Given
from pcjax.errors import InputError

if TYPE_CHECKING:
    from pcjax.io.outputs import Outputs
    from pcjax.tasks.model import Model

OWN_FLAGS = ("model", "trust_code", "overwrite", "json", "data")

log = logging.getLogger(__name__)


def load(given: Given, files: int = 0) -> "Model":
    """The model, with JAX set up for so many input files."""
    from pcjax import runtime
    from pcjax.runtime import parallel

    model = pcjax.load(given["model"], given.get("trust_code", False))
    runtime.configure(model.most_devices(files))
    parallel.warn_of_unused_gpu()
    return model


def outputs(given: Given, inputs: Sequence[Path] = ()) -> "Outputs":
    """The files of the model and of its run are inputs too."""
    from pcjax.io.outputs import Outputs
    from pcjax.tasks.storage import model_folder

    folder = model_folder(given["model"])
    own = [folder / "model.json", folder / "weights.npz"]
    own += [
        folder.resolve().parent / name for name in ("config.json", "results.json", "metrics.jsonl")
    ]
    return Outputs([*inputs, *own], given.get("overwrite", False))


def task_flags(given: Given, model: "Model", method: Callable[..., object]) -> Given:
    """The flags for a method of the model's task. One that it does not take is refused."""
    from pcjax.config.names import takes

    passed = {name: value for name, value in given.items() if name not in OWN_FLAGS}
    if foreign := [name for name in passed if not takes(method, name)]:
        raise InputError(
            f"--{foreign[0]} does not apply to {given['model']}, which is for {model.task}."
        )
    return passed


class Failures:
    """Reports each file that fails, and lets the others go on."""

    def __init__(self) -> None:
        self.failed = self.seen = 0

    def skipped[Answer](self, answers: Iterable[Answer | InputError]) -> Iterator[Answer]:
        """The answers that are no errors."""
        for answer in answers:
            self.seen += 1
            if isinstance(answer, InputError):
                self.failed += 1
                log.error("%s", answer)
            else:
                yield answer

    def status(self) -> int:
        """The command's exit status."""
        if self.failed and self.seen > 1:
            log.error("%d of %d files could not be used.", self.failed, self.seen)
        return 2 if self.failed else 0

"""Writes a vector for each object to a .npz file.

usage: pcjax embed --model=RUN FILE_OR_FOLDER... --output=FILE.npz
"""

from pathlib import Path

from pcjax.cli import flags, saved_model
from pcjax.cli.flags import Flag, Given
from pcjax.errors import InputError

FLAGS = (
    *flags.MODEL,
    Flag("output", Path, "the file to write", True),
    flags.OVERWRITE,
    *flags.FILES,
)


def run(given: Given, words: list[str]) -> int:
    import numpy as np

    from pcjax.io.files import replacing
    from pcjax.io.inputs import find_inputs

    files, output = [file for file, _ in find_inputs(flags.only_paths(words))], given["output"]
    outputs, failures = saved_model.outputs(given, files), saved_model.Failures()
    outputs.check(output, ".npz")
    model = saved_model.load(given, len(files))
    answers = model.predict_each(files, given.get("up"), given.get("columns"))  # type: ignore[attr-defined]
    pairs = (
        answer if isinstance(answer, InputError) else (answer.embedding, str(path))
        for path, answer in zip(files, answers, strict=True)
    )
    if found := list(failures.skipped(pairs)):
        embeddings, paths = map(np.array, zip(*found, strict=True))
        with outputs.writing(output), replacing(output) as scratch, scratch.open("wb") as file:
            np.savez(file, embeddings=embeddings, paths=paths)
        print(f"{output}: {len(embeddings)} embeddings of width {embeddings.shape[1]}")
    return failures.status()

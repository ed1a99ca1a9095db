"""Writes a model that runs without pcjax: ONNX if FILE ends in .onnx, and otherwise StableHLO.

usage: pcjax export --model=RUN --output=FILE [--points=N]
"""

from pathlib import Path

from pcjax.cli import flags, saved_model
from pcjax.errors import InputError

FLAGS = (
    *flags.MODEL,
    flags.Flag("output", Path, "the file to write", True),
    flags.Flag("points", int, "the most points of a tile, for a U-Net in ONNX"),
    flags.OVERWRITE,
)


def run(given: flags.Given, words: list[str]) -> int:
    from pcjax.export import onnx, stablehlo

    flags.only_paths(words, least=0)
    outputs, output = saved_model.outputs(given), given["output"]
    if output.suffix.lower() == ".onnx":
        with outputs.writing(output):
            onnx.export(saved_model.load(given, 1), output, given.get("points"))
        print(f"{output}, with its classes and input layout in its metadata")
        return 0
    if "points" in given:
        raise InputError("--points is for ONNX, so the output must end in .onnx.")
    details = stablehlo.details_path(output)
    for path in (output, details):
        outputs.check(path)
    with outputs.writing(output), outputs.writing(details):
        stablehlo.export(saved_model.load(given, 1), output)
    print(f"{output}, with its classes and input layout in {details}")
    return 0

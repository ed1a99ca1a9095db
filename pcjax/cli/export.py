"""Writes a model that runs without pcjax: ONNX if FILE ends in .onnx, and otherwise StableHLO.

usage: pcjax export --model=RUN --output=FILE
"""

from pathlib import Path

from pcjax.cli import flags, saved_model

FLAGS = (*flags.MODEL, flags.Flag("output", Path, "the file to write", True), flags.OVERWRITE)


def run(given: flags.Given, words: list[str]) -> int:
    from pcjax.export import onnx, stablehlo

    flags.only_paths(words, least=0)
    outputs, output = saved_model.outputs(given), given["output"]
    if output.suffix.lower() == ".onnx":
        with outputs.writing(output):
            onnx.export(saved_model.load(given, 1), output)
        print(f"{output}, with its classes and input layout in its metadata")
        return 0
    details = stablehlo.details_path(output)
    for path in (output, details):
        outputs.check(path)
    with outputs.writing(output), outputs.writing(details):
        stablehlo.export(saved_model.load(given, 1), output)
    print(f"{output}, with its classes and input layout in {details}")
    return 0

"""What each command does with its flags. Results go to stdout, and all else to stderr.

Imports are inside the functions, so that each command loads only what it needs.
"""

import csv
import json
import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pcjax
from pcjax.cli import reports
from pcjax.errors import InputError
from pcjax.io.files import replacing

TOP = 5
USER_ERROR = 2
OBJECT_FLAGS = ("votes", "similar")
SCENE_OPTIONS = ("scale", "overlap", "smoothing")
SCENE_FLAGS = ("blocks", "classification", "picture")

log = logging.getLogger(__name__)


def train(args: Namespace) -> int:
    """Trains or resumes, and prints the test scores."""
    config = pcjax.load_config(args.config, args.overrides)
    from pcjax import runtime
    from pcjax.runtime import cluster

    job = args.coordinator, args.processes, args.process
    if None not in job:
        cluster.join(*job)
    elif job != (None, None, None):
        raise InputError("Give --coordinator, --processes and --process together.")
    runtime.configure(config.train.batch_size // (args.processes or 1))
    if args.process:
        logging.getLogger("pcjax").setLevel(logging.WARNING)
    workdir = args.workdir or Path("runs") / Path(args.config).stem
    results = pcjax.train(config, workdir)
    if cluster.is_leader():
        print(json.dumps(results) if args.json else reports.scores(results))
    if "folds" not in results:
        log.info("Model: %s. Pictures: %s", workdir / "model", workdir / "plots")
    return 0


def _load_model(args: Namespace, clouds: int | None = None) -> Any:
    """The model. Flags that only the other task has are refused."""
    from pcjax import runtime
    from pcjax.runtime import parallel

    model = pcjax.load(args.model)
    runtime.configure(1 if clouds == 1 and not model.codes else None)
    parallel.warn_of_unused_gpu()
    for flag in OBJECT_FLAGS if model.codes else SCENE_OPTIONS + SCENE_FLAGS:
        if getattr(args, flag, None) is not None:
            task = "labels scenes" if model.codes else "classifies objects"
            raise InputError(f"--{flag} does not apply to {args.model}, which {task}.")
    return model


def _scene_options(args: Namespace, model: Any) -> Any:
    from pcjax.tasks.labelling import Options

    given = {name: value for name in SCENE_OPTIONS if (value := getattr(args, name)) is not None}
    return Options(args.up or model.preprocessing.up, progress=True, **given)


def evaluate(args: Namespace) -> int:
    """Prints a saved model's scores."""
    from pcjax.tasks import evaluation, scoring_data, storage

    model, run = _load_model(args), storage.model_folder(args.model).resolve().parent
    votes = 1 if args.votes is None else args.votes
    evaluation.check_votes(votes, model.preprocessing)
    source, description = scoring_data.find_test_data(model, run, args.data, args.up, args.columns)
    options = _scene_options(args, model)
    if args.blocks and options.scale != 1:
        raise InputError("--blocks needs scenes in the unit of training, with no --scale.")
    results = evaluation.evaluate(model, source, description, votes, args.blocks, options)
    print(json.dumps(results) if args.json else reports.scores(results, per_class=True))
    return 0


def _find_under(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each file, with the path that it was found under."""
    from pcjax.io.formats import find_files

    found = [find_files(path) for path in paths]
    if empty := [path for path, files in zip(paths, found, strict=True) if not files]:
        raise InputError(f"{empty[0]} holds no point-cloud files.")
    return [(file, path) for path, files in zip(paths, found, strict=True) for file in files]


def _find(paths: Sequence[Path]) -> list[Path]:
    return [file for file, _ in _find_under(paths)]


def _check_output(output: Path, suffix: str, inputs: Sequence[Path]) -> None:
    if output.suffix.lower() != suffix:
        raise InputError(f"--output must end in {suffix}, but is {output}.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"--output is {output}, which is also an input. Choose another name.")
    output.parent.mkdir(parents=True, exist_ok=True)


def _answers(model: Any, files: list[Path], args: Namespace) -> Iterator[tuple[Path, Any]]:
    """Each file that can be read with its prediction. The others are reported."""
    for path, answer in zip(files, model.predict_each(files, args.up, args.columns), strict=True):
        if isinstance(answer, InputError):
            log.error("%s", answer)
            continue
        if answer.non_finite:
            log.info("%s: left out %d non-finite points", path, answer.non_finite)
        yield path, answer


def _status(done: int, files: int) -> int:
    if done < files and files > 1:
        log.error("%d of %d files could not be used.", files - done, files)
    return USER_ERROR if done < files else 0


def predict(args: Namespace) -> int:
    """Prints each object's class, or writes a labelled copy of each scene."""
    inputs = _find_under(args.paths)
    model = _load_model(args, None if args.similar else len(inputs))
    if model.codes:
        return _label_scenes(args, model, inputs)
    return _classify(args, model, [file for file, _ in inputs])


def _label_scenes(args: Namespace, model: Any, inputs: list[tuple[Path, Path]]) -> int:
    from pcjax.tasks import labelled_copies

    options, done = _scene_options(args, model), 0
    for (path, _), target in zip(inputs, labelled_copies.plan(inputs, args.output), strict=True):
        try:
            row, cloud = labelled_copies.label_file(
                model, path, target, options, args.columns, args.classification
            )
        except InputError as error:
            log.error("%s", error)
            continue
        if args.picture:
            from pcjax.plots.scenes import scene_figure

            figure = scene_figure(model, cloud, cloud.fields["prediction"], path.name, options.up)
            figure.savefig(f"{target}.png", dpi=100)
        print(json.dumps(row) if args.json else reports.labelled_scene(row), flush=True)
        done += 1
        del cloud  # before the next one is read
    return _status(done, len(inputs))


def _classify(args: Namespace, model: Any, files: list[Path]) -> int:
    import numpy as np

    from pcjax.ops import metrics

    gallery_files = _find([args.similar] if args.similar else [])
    if args.output:
        _check_output(args.output, ".csv", files + gallery_files)
    if args.up is None and model.preprocessing.up == "y":
        log.info("This model takes y as up. If your files have z up, pass --up=z.")
    gallery = list(_answers(model, gallery_files, args))
    vectors, rows = np.array([answer.embedding for _, answer in gallery]), []
    for path, answer in _answers(model, files, args):
        row = reports.prediction_row(path, answer, TOP)
        if gallery:
            places, distances = metrics.nearest(answer.embedding[None], vectors, TOP)
            row["similar"] = [
                {"path": str(gallery[place][0]), "distance": round(float(distance), 4)}
                for place, distance in zip(places[0], distances[0], strict=True)
            ]
        print(json.dumps(row) if args.json else reports.prediction(row))
        rows.append(row)
    if args.output and rows:
        with (
            replacing(args.output) as scratch,
            scratch.open("w", -1, "utf-8-sig", newline="") as file,
        ):
            csv.writer(file).writerows(reports.prediction_table(rows))
    return _status(len(rows) + len(gallery), len(files) + len(gallery_files))


def embed(args: Namespace) -> int:
    """Writes a vector per file."""
    import numpy as np

    files = _find(args.paths)
    _check_output(args.output, ".npz", files)
    answers = list(_answers(_load_model(args, len(files)), files, args))
    if answers:
        embeddings = np.stack([answer.embedding for _, answer in answers])
        with replacing(args.output) as scratch, scratch.open("wb") as file:
            np.savez(file, embeddings=embeddings, paths=[str(path) for path, _ in answers])
        print(f"{args.output}: {len(embeddings)} embeddings of width {embeddings.shape[1]}")
    return _status(len(answers), len(files))


def inspect(args: Namespace) -> int:
    """Describes files and data folders."""
    from pcjax.datasets import inspection

    failed = False
    for path in args.paths:
        report = inspection.inspect(path, args.columns)
        print(json.dumps(report) if args.json else reports.inspection(report))
        failed |= bool(report["errors"])
    return USER_ERROR if failed else 0


def export(args: Namespace) -> int:
    """Writes the model as StableHLO."""
    from pcjax.export import stablehlo as exporting
    from pcjax.tasks.storage import model_folder

    folder = model_folder(args.model).resolve()
    targets = args.output.resolve(), Path(f"{args.output}.json").resolve()
    own = {folder / "model.json", folder / "weights.npz"}
    if own.union(folder.parent.glob("*.json*")).intersection(targets):
        raise InputError(f"--output is {args.output}, which would replace a file of the run.")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    exporting.export(_load_model(args, 1), args.output)
    print(f"{args.output}, with its classes and input layout in {args.output}.json")
    return 0

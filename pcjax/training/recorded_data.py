"""Finding again the data that a run was tested on."""

from pathlib import Path

from pcjax.config.names import check_trust
from pcjax.datasets.dataset import Dataset
from pcjax.errors import InputError
from pcjax.tasks.model import Model, load_data
from pcjax.training.run_folder import read_record


def find_test_data(
    model: Model, run: Path, root: Path | None, trust_code: bool
) -> tuple[Dataset | Path, dict[str, object]]:
    """The run's data set, unless `root` is another folder, and the run's `data` settings."""
    record = read_record(run) if (run / "metrics.jsonl").is_file() or not root else None
    data = record.config["data"] if record else {}
    if root and str(root.resolve()) != data.get("dir"):
        if not root.is_dir():
            raise InputError(f"--data is {root}, which is not a folder.")
        return root, data
    if not record:
        raise InputError(f"{run} has no config.json that names its test data. Pass --data=FOLDER.")
    check_trust(run, {"data": data}, trust_code)
    like = model.preprocessing if record.config["train"]["init_from"] else None
    dataset = load_data(data, record.config["seed"], like)
    if dataset.fingerprint() != record.data_fingerprint:
        raise InputError(
            f"{data['dir'] or data['name']} has changed since training, so its test split is no "
            "longer known. Pass --data with another folder, which the model has not seen."
        )
    return dataset, data

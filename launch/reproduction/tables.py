"""Each table and figure of the two papers, as runs of pcjax. Published scores are in percent."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pcjax.datasets.scenes.s3dis import CLASSES as S3DIS_CLASSES

OVERALL, MEAN_CLASS, MEAN_IOU = "overall_accuracy", "mean_class_accuracy", "mean_iou"


class Data(NamedTuple):
    """A data set that tables need."""

    published: str  # matches the description of the data that the papers used, and no other
    how_to_get: str = ""  # empty if pcjax downloads it


class Row(NamedTuple):
    """A config with overrides. Rows that agree in both share their runs, in any table."""

    label: str
    config: str
    overrides: Mapping[str, str] = {}
    paper: Mapping[str, float] = {}  # by score, or by class


class Table(NamedTuple):
    """With `classes`, it shows the accuracy of those in place of the `scores`."""

    title: str
    data: Data
    rows: Sequence[Row]
    scores: Sequence[str] = (OVERALL, MEAN_CLASS)
    classes: Sequence[str] = ()
    blocks: bool = False  # for scenes: the papers' block-level protocol
    curves: bool = False  # The plot is of accuracy over time.
    note: str = ""


MODELNET40 = Data(r"ModelNet40, HDF5 layout, folder [^(]*")
OBJECTNN = Data(
    "ObjectNN, with a test set of 427",
    "Download ObjectNN by the link at https://github.com/hkust-vgd/shrec17, with train.csv, "
    "validation.csv and evaluation/test.csv beside the meshes.",
)
S3DIS = Data(
    "S3DIS(, HDF5 blocks| rooms) of 6 areas, tested on Area 6",
    "Request S3DIS at http://buildingparser.stanford.edu/dataset.html, or get PointNet's "
    "indoor3d_sem_seg_hdf5_data.zip.",
)
SCENENN = Data(
    "SceneNN, HDF5 blocks of 76 of the paper's 76 scenes",
    "Download scenenn_seg_76.zip by the link at https://github.com/hkust-vgd/pointwise.",
)


def _figures(names: Sequence[str], values: str) -> dict[str, float]:
    return dict(zip(names, map(float, values.split()), strict=False))


def _accuracies(values: str) -> dict[str, float]:
    return _figures((OVERALL, MEAN_CLASS), values)


def _pointwise(label: str, paper: str, **model: object) -> Row:
    overrides = {f"model.{key}": str(value).lower() for key, value in model.items()}
    return Row(label, "modelnet_pointwise", overrides, _accuracies(paper))


def _ablation(parts: str, paper: str) -> Row:
    without: dict[str, dict[str, object]] = {
        "concatenation": {"concatenate": False},
        "à-trous": {"dilations": 1},
        "SELU": {"activation": "relu", "activate_logits": False},
        "dropout": {"dropout": 0},
    }
    changes = {k: v for part in without if part not in parts for k, v in without[part].items()}
    return _pointwise(f"base{parts}", paper, **changes)


def _center_sweep(symbol: str, key: str, values: str, chosen: str) -> list[Row]:
    return [
        CENTER._replace(label=f"{symbol} = {value}")
        if value == chosen
        else Row(f"{symbol} = {value}", CENTER.config, {key: value})
        for value in values.split()
    ]


POINTNET = Row("PointNet", "modelnet_pointnet", paper=_accuracies("89.2 86.2"))
DEEP = Row("PointNet with a further layer", "modelnet_deep", paper=_accuracies("89.35 85.7"))
CENTER = Row("PointNet with center loss", "modelnet_center", paper=_accuracies("89.95 86.67"))
POINTWISE = _pointwise("Pointwise CNN", "86.1 81.4")

MODELNET40_CLASSES = (
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano "
    "plant radio range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
).split()
MODELNET40_POINTNET = (
    "100 80 94 75 93 94 100 97.9 96 100 70 90 79 95 65.1 30 94 100 100 90 "
    "100 96 95 82.6 85 88.8 73 70 91 80 96 85 90 88 95 99 87 78.8 60 70"
)
MODELNET40_POINTWISE = (
    "100 82 93 68.4 91.8 93.9 95 95.6 96 80 60 80 76.7 75 67.4 10 80.8 98 100 83.3 "
    "95 93.9 92.9 70.2 89.5 84.5 78.8 65 88.9 65 96 80 83.3 90.9 90 94.9 84.5 81.3 30 75"
)
OBJECTNN_CLASSES = (
    "Chair Display Desk Book Storage Box Table Bin Bag Keyboard "
    "Sofa Bookshelf Pillow Machine PCcase Light Oven Cup Printer Bed"
).split()
OBJECTNN_POINTNET = (
    "84.2 85.4 56.7 30.1 62.5 23.8 80 75 47.4 82.4 76.5 23.1 84.6 18.2 36.4 77.8 60 37.5 50 28.6"
)
OBJECTNN_POINTWISE = "83.1 85.4 70 57.7 45.8 23.8 60 65 36.8 88.2"
S3DIS_SHOWN = [n for n in S3DIS_CLASSES if n not in ("beam", "window", "bookcase", "board")]
SCENENN_SHOWN = "wall floor chair table desk".split()


def _per_class(title: str, data: Data, classes: Sequence[str], **published: str) -> Table:
    labels = {"pointnet": "PointNet", "pointwise": "Pointwise CNN"}
    rows = [
        Row(labels[config.partition("_")[2]], config, paper=_figures(classes, values))
        for config, values in published.items()
    ]
    return Table(title, data, rows, classes=classes, blocks=data in (S3DIS, SCENENN))


TABLES = {
    "modelnet40": Table(
        "ModelNet40 (Li, Table 2; Hua, Table 4)",
        MODELNET40,
        [POINTNET, DEEP, CENTER, POINTWISE],
        note="Li et al. gain 0.15 and 0.75 points, which is 4 and 19 test shapes. One short run "
        "cannot resolve such gains: it takes full-length runs over several seeds.",
    ),
    "convergence": Table(
        "Convergence (Hua, Figure 5)", MODELNET40, [POINTNET, DEEP, CENTER, POINTWISE], curves=True
    ),
    "center_readings": Table(
        "Two readings of λ",
        MODELNET40,
        [
            Row(f"λ = {value}", POINTNET.config, {"model.transforms": "false", **weight})
            for value in ("0", "0.0005", "0.016")
            for weight in [{"loss.center_weight": value} if float(value) else {}]
        ],
        (OVERALL, MEAN_CLASS, "retrieval_map"),
        note="On PointNet without T-Nets. The paper's λ is 0.0005 if both loss terms are reduced "
        "alike, and acts as 0.016 if the center term alone is summed over the batch.",
    ),
    "center_weight": Table(
        "The weight of center loss (Li, Figure 2)",
        MODELNET40,
        [
            POINTNET._replace(label="λ = 0"),
            *_center_sweep(
                "λ", "loss.center_weight", " ".join(f"0.000{n}" for n in range(1, 8)), "0.0005"
            ),
        ],
    ),
    "center_rate": Table(
        "The rate of the centres (Li, Section 4.2)",
        MODELNET40,
        _center_sweep("α", "loss.center_rate", "0.1 0.3 0.5 0.9", "0.3"),
    ),
    "ablation": Table(
        "Ablations (Hua, Table 6)",
        MODELNET40,
        [
            _ablation("", "78.6"),
            _ablation(" + concatenation", "78.0"),
            _ablation(" + à-trous", "75.0"),
            _ablation(" + concatenation + à-trous", "82.5"),
            _ablation(" + SELU", "81.7"),
            _ablation(" + concatenation + SELU", "81.9"),
            _ablation(" + concatenation + SELU + dropout", "85.2"),
            _ablation(" + concatenation + à-trous + SELU + dropout", "86.1"),
        ],
        (OVERALL,),
        note="These variants are unreleased. Without SELU, ours have ReLU and plain logits.",
    ),
    "order": Table(
        "Point order (Hua, Table 7a)",
        MODELNET40,
        [_pointwise("by coordinates", "86.1"), _pointwise("Morton", "86.0", order="morton")],
        (OVERALL,),
    ),
    "neighbors": Table(
        "Neighbour query (Hua, Table 7b)",
        MODELNET40,
        [_pointwise("fixed size", "86.1"), _pointwise("32 nearest", "85.7", k=32)],
        (OVERALL,),
        note="The paper gives no k.",
    ),
    "depth": Table(
        "Depth (Hua, Table 8)",
        MODELNET40,
        [
            _pointwise("4 layers", "86.1"),
            _pointwise("8 layers", "82.1", layers=8),
            _pointwise("16 layers", "82.6", layers=16),
        ],
        (OVERALL,),
    ),
    "modelnet40_classes": _per_class(
        "ModelNet40 by class (Hua, Table 9)",
        MODELNET40,
        MODELNET40_CLASSES,
        modelnet_pointnet=MODELNET40_POINTNET,
        modelnet_pointwise=MODELNET40_POINTWISE,
    ),
    "objectnn": Table(
        "ObjectNN (Hua, Table 5)",
        OBJECTNN,
        [
            Row("PointNet", "objectnn_pointnet", paper=_accuracies("65.6 57.1")),
            Row("Pointwise CNN", "objectnn_pointwise", paper=_accuracies("65.1 57.1")),
        ],
    ),
    "objectnn_classes": _per_class(
        "ObjectNN by class (Hua, Table 10)",
        OBJECTNN,
        OBJECTNN_CLASSES,
        objectnn_pointnet=OBJECTNN_POINTNET,
        objectnn_pointwise=OBJECTNN_POINTWISE,
    )._replace(note="Pointwise CNN's published scores are shown for the first ten classes only."),
    "s3dis": Table(
        "S3DIS (Hua, Table 1)",
        S3DIS,
        [
            Row("PointNet", "s3dis_pointnet", paper=_accuracies("87.0")),
            Row("Pointwise CNN", "s3dis_pointwise", paper=_accuracies("81.5 56.5")),
        ],
        blocks=True,
        note="Scores are on the sampled points of blocks, as in the paper.",
    ),
    "s3dis_classes": _per_class(
        "S3DIS by class (Hua, Table 2)",
        S3DIS,
        S3DIS_SHOWN,
        s3dis_pointnet="98.3 98.8 83.3 63.4 84.6 70.3 66.0 56.7 69.0",
        s3dis_pointwise="97.4 99.1 89.1 56.2 62.9 73.7 68.4 54.6 65.2",
    ),
    "scenenn_classes": _per_class(
        "SceneNN by class (Hua, Table 3)",
        SCENENN,
        SCENENN_SHOWN,
        scenenn_pointwise="93.8 88.6 58.6 23.5 29.5",
    ),
    "hybrid": Table(
        "The hybrid network on objects",
        MODELNET40,
        [Row("hybrid", "modelnet_hybrid")],
        (OVERALL, MEAN_CLASS, "retrieval_map"),
        curves=True,
        note="It is in neither paper. Its training does not turn shapes to any heading, as the "
        "papers' recipes do, so it relies on ModelNet's alignment with the axes.",
    ),
    "rooms": Table(
        "All three networks on whole rooms",
        S3DIS,
        [
            Row("PointNet", "s3dis_pointnet"),
            Row("Pointwise CNN", "s3dis_pointwise"),
            Row("hybrid", "s3dis_hybrid"),
        ],
        (OVERALL, MEAN_CLASS, MEAN_IOU),
        note="Scores are on all points of the test rooms, which neither paper reports.",
    ),
}

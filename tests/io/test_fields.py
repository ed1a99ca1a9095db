"""What stored numbers mean: scales, placeholders, missing values and names."""

import laspy
import numpy as np
import pytest

import pcjax
from pcjax import Cloud, InputError

POINTS = np.random.default_rng(0).random((4, 3))


@pytest.fixture
def stored(tmp_path):
    """Reads a file that holds the given columns, each with its own type."""

    def read(**columns):
        np.savez(tmp_path / "a.npz", points=POINTS, **columns)
        return pcjax.read(tmp_path / "a.npz")

    return read


@pytest.mark.parametrize(
    ("name", "kind", "values", "first", "factors"),
    [
        ("colors", "u1", [1, 0, 1, 1], 1 / 255, ()),
        ("colors", "u2", [200, 3, 4, 5], 200 / 65535, (257,)),
        ("colors", ">u2", [200, 3, 4, 60000], 200 / 65535, ()),
        ("colors", "i8", [200, 3, 4, 300], 200 / 255, (1 / 257,)),
        ("colors", "f8", [200, 3000, 4000, 5000], 200 / 65535, ()),
        ("colors", "f4", [200.5, 3.5, 40, 5], 200.5 / 255, (1 / 257,)),
        ("colors", "f4", [0.5, 0.2, 0.1, 1], 0.5, ()),
        ("colors", "f4", [0.5, 0.2, 0.1, 1.2], 0.5, (1 / 255,)),
        ("colors", "f4", [1, 0, 0, 1], 1, (1 / 255,)),
        ("intensity", "u1", [51, 3, 4, 5], 0.2, (1 / 257,)),
        ("intensity", "u2", [51, 3, 4, 5], 51 / 65535, ()),
        ("intensity", "i2", [-32768, 3, 4, 5], 0, ()),
        ("intensity", "f4", [51, 3, 4, 5], 51 / 65535, (257,)),
        ("intensity", "f4", [51, 3000, 4, 5.5], 51 / 65535, ()),
        ("intensity", "f4", [0.5, 0.2, 0.1, 40], 0.5, (1 / 255, 1 / 65535)),
        ("intensity", "f8", [-1229, -3, 4, 2000], 0.2, ()),
        ("intensity", "f8", [-1229, -3, -4, -5], 0.2, ()),
    ],
)
def test_each_type_has_one_scale(stored, name, kind, values, first, factors):
    column = np.array(values, kind)
    cloud = stored(**{name: np.tile(column[:, None], 3) if name == "colors" else column})
    assert cloud.field(name)[0, 0] == pytest.approx(first)
    assert cloud.select(np.arange(2)).other_scales.get(name, ()) == pytest.approx(factors)


def test_an_intensity_with_no_known_scale_is_refused_only_when_used(stored):
    cloud = stored(intensity=np.array([-9999, 3, 4, 5])).select(np.arange(2))
    assert not cloud.has("intensity") and cloud.fields["extra_intensity"].tolist() == [-9999, 3]
    with pytest.raises(InputError, match=r"from -9999 to 5.*signed_intensity"):
        cloud.field("intensity")
    assert stored(signed_intensity=np.array([2047, 3, 4, 5])).fields["intensity"][0] == 1


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("colors", np.uint8([0, 0, 0]), False),
        ("colors", np.uint8([255, 255, 255]), False),
        ("colors", np.uint16([255, 255, 255]), False),
        ("colors", np.uint16([65280, 65280, 65280]), False),
        ("colors", np.uint8([255, 0, 0]), True),
        ("colors", np.uint8([90, 90, 90]), True),
        ("normals", np.zeros(3), False),
        ("normals", np.array([0, 0, 1]), True),
        ("intensity", np.zeros(1), False),
        ("intensity", np.full(1, np.nan), False),
        ("intensity", np.ones(1), True),
        ("slope", np.zeros(1), True),
    ],
)
def test_fillers_count_as_absent(stored, name, row, expected):
    assert stored(**{name: np.tile(row, (4, 1))}).has(name) == expected


def test_a_large_file_may_have_one_measured_value_or_none(tmp_path):
    for last in (7, np.nan):
        values = np.append(np.full(9999, 0 * last), last)
        np.savez(tmp_path / "a.npz", points=np.zeros((10_000, 3)), intensity=values)
        assert pcjax.read(tmp_path / "a.npz").has("intensity") == (last == 7)


def test_labels_that_are_zero_or_missing(stored):
    assert stored(label=np.zeros(4)).has_labels
    assert not stored(classification=np.zeros(4)).has_labels
    assert not stored(label=np.full(4, np.nan)).has_labels
    assert stored(label=np.array([0, np.nan, 2, 2])).labels.tolist() == [0, -1, 2, 2]
    assert stored(label=np.array([0, np.inf, 2, 2])).labels is None


@pytest.mark.parametrize("point_format", [1, 6])
def test_las_withheld_points_and_no_data(tmp_path, point_format):
    las = laspy.create(point_format=point_format)
    las.add_extra_dim(laspy.ExtraBytesParams("Depth", "i2", "", [1], [0.5], no_data=[-99]))
    las.add_extra_dim(laspy.ExtraBytesParams("label", "u1", no_data=[255]))
    las.add_extra_dim(laspy.ExtraBytesParams("unused", "f4", no_data=[0]))
    las.xyz, las.withheld, las.label = POINTS, [0, 1, 0, 0], [3, 3, 255, 0]
    las.points.array["Depth"] = [2, 4, 6, -99]
    las.write(tmp_path / "a.las")
    cloud = pcjax.read(tmp_path / "a.las")
    pcjax.write(tmp_path / "b.las", cloud.select(np.arange(4)))
    pcjax.write(tmp_path / "b.ply", cloud)
    for back in (cloud, pcjax.read(tmp_path / "b.las"), pcjax.read(tmp_path / "b.ply")):
        assert back.select(np.array([1, 2])).usable().tolist() == [False, True]
        np.testing.assert_array_equal(back.fields["depth"], [2, 3, 4, np.nan])
        assert back.labels.tolist() == [3, 3, -1, 0] and not back.has("unused")


def test_usable_points_are_finite():
    assert Cloud([[0, 0, np.inf], [np.nan, 0, 0], [1, 2, 3]]).usable().tolist() == [0, 0, 1]


def test_brackets_are_kept_where_they_tell_names_apart(stored):
    names = ["Shift", "Shift (X)", "Shift_[Y]", "Depth (m)", "depth", "DEPTH", "Width (m)"]
    cloud = stored(**dict.fromkeys(names, np.ones(4)))
    assert " ".join(cloud.fields) == "shift shift_x shift_y depth_m depth depth_2 width"


def read_pcd(path, fields, body, encoding="ascii"):
    """`fields` has a name, a size, a type and a count for each field after x, y and z."""
    words = zip(
        *(field.split() for field in ["x 4 F 1", "y 4 F 1", "z 4 F 1", *fields]), strict=True
    )
    lines = zip(("FIELDS", "SIZE", "TYPE", "COUNT"), words, strict=True)
    header = "".join(f"{key} {' '.join(values)}\n" for key, values in lines)
    path.write_bytes(f"{header}POINTS 1\nDATA {encoding}\n".encode() + body)
    return pcjax.read(path)


def test_pcd_counts_and_padding(tmp_path):
    body = np.float32([1, 2, 3]).tobytes() + bytes([0, 0, 0, 5, 6])
    cloud = read_pcd(tmp_path / "a.pcd", ["_ 1 U 3", "_ 1 U 0", "pair 1 U 2"], body, "binary")
    assert list(cloud.fields) == ["pair"] and cloud.fields["pair"].tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("cell", "color"),
    [("4.808e+06", [146, 186, 128]), ("66051", [1, 2, 3]), ("4278256131", [1, 2, 3])],
)
def test_packed_colours_in_ascii_pcd(tmp_path, cell, color):
    cloud = read_pcd(tmp_path / "a.pcd", ["rgb 4 F 1"], f"1 2 3 {cell}\n".encode())
    np.testing.assert_allclose(cloud.fields["colors"] * 255, [color], atol=1e-3)


def test_colours_that_are_partly_missing_are_refused_when_used(tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0 51 0 255\nv 1 1 1\n")
    lost = read_pcd(tmp_path / "a.pcd", ["rgb 4 F 1"], b"1 2 3 nan\n")
    for cloud in (lost, pcjax.read(tmp_path / "a.obj")):
        with pytest.raises(InputError, match="colour"):
            cloud.field("colors")


def test_labels_beside_a_text_file(tmp_path):
    np.savetxt(tmp_path / "a.txt", POINTS)
    (tmp_path / "a.labels").write_text("1\n0\n5\n5\n")
    assert pcjax.read(tmp_path / "a.txt").labels.tolist() == [1, 0, 5, 5]
    (tmp_path / "a.labels").write_text("1\n0\n")
    with pytest.raises(InputError, match=r"a\.labels beside it .* 4 lines"):
        pcjax.read(tmp_path / "a.txt")

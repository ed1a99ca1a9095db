"""A labelled copy is the original plus two fields, as a reader other than pcjax sees it."""

import csv
import io
import resource
import struct
import zipfile

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
from laspy.vlrs.vlrlist import VLRList

import pcjax
from pcjax import InputError
from pcjax.io.copies import check_copy, copy_name, write_copy

ROWS = 24
PREDICTION = np.arange(ROWS) % 7 + 1
CONFIDENCE = np.linspace(0.1, 1, ROWS, dtype="f4")
POINTS = np.random.default_rng(0).integers(-999, 999, (ROWS, 3)) / 8
OWN_NAMES = ["label", "Confidence", "prediction", "intensity", "Range_(m)", "t"]
PLY_TYPES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "uint16",
    "u4": "uint",
    "f8": "double",
}
seeds = pytest.mark.parametrize("seed", range(8))


def labelled(source, name=None, columns=None, classification=False):
    """The copy's path, and the names of its two new fields."""
    cloud, target = pcjax.read(source, columns), source.parent / "out" / (name or copy_name(source))
    check_copy(cloud, source, target, PREDICTION.tolist(), classification)
    names = write_copy([(cloud, PREDICTION, CONFIDENCE)], source, target, classification)
    back = pcjax.read(target)
    np.testing.assert_array_equal(back.fields[names["prediction"]], PREDICTION)
    np.testing.assert_array_equal(back.fields[names["confidence"]].astype("f4"), CONFIDENCE)
    np.testing.assert_allclose(back.points, cloud.points, atol=1e-6)
    return target, list(names.values())


def own_columns(rng, kinds):
    """Coordinates, and some columns of any type, which may have the new fields' names."""
    columns = dict(zip("xyz", POINTS.T.astype("f4"), strict=True))
    for name in rng.permutation(OWN_NAMES)[: rng.integers(1, 6)].tolist():
        columns[name] = rng.integers(0, 100, ROWS).astype(rng.choice(list(kinds)))
    return columns


def assert_original_plus_fields(before, after, names):
    assert after.dtype.names == (*before.dtype.names, *names)
    for name in before.dtype.names:
        assert after[name].dtype == before[name].dtype
        assert after[name].tobytes() == before[name].tobytes()
    np.testing.assert_array_equal(after[names[0]], PREDICTION)
    np.testing.assert_array_equal(after[names[1]], CONFIDENCE)


@seeds
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply(tmp_path, encoding, seed):
    rng, order = np.random.default_rng(seed), ">" if "big" in encoding else "<"
    columns, end = own_columns(rng, PLY_TYPES), rng.choice(["\n", "\r\n"])
    kinds = {name: column.dtype.str[1:] for name, column in columns.items()}
    table = np.rec.fromarrays(columns.values(), [(n, order + kind) for n, kind in kinds.items()])
    header = ["ply", f"format {encoding} 1.0", "comment café", "element camera 1"]
    header += ["property uchar lens", f"element vertex {ROWS}"]
    header += [f"property {PLY_TYPES.get(kind, 'float')} {name}" for name, kind in kinds.items()]
    header += ["element face 1", "property list uchar int vertex_indices", "property uchar paint"]
    parts = [b"\x09", table.tobytes(), struct.pack(f"{order}B4iB", 4, 0, 1, 2, 3, 7)]
    if encoding == "ascii":
        vertices = "".join(" ".join(map(str, row)) + end for row in table.tolist())
        parts = [text.encode() for text in (f"9{end}", vertices, f"4 0 1 2 3 7{end}")]
    header = end.join([*header, "end_header", ""]).encode()
    (source := tmp_path / "a.ply").write_bytes(header + b"".join(parts))

    target, names = labelled(source)
    new = f"property int {names[0]}{end}property float {names[1]}{end}element face".encode()
    assert target.read_bytes().startswith(header.replace(b"element face", new) + parts[0])
    assert target.read_bytes().endswith(parts[2])
    before, after = (
        trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]
        for path in (source, target)
    )
    if encoding == "ascii":
        before, after = (
            np.rec.fromarrays([column.ravel() for column in data.values()], names=list(data))
            for data in (before, after)
        )
    assert_original_plus_fields(before, after, names)


def test_ply_vertices_with_lists_of_unequal_length(tmp_path):
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {ROWS}\n"
    header += "".join(f"property double {axis}\n" for axis in "xyz")
    header += "property list uchar uchar views\nend_header\n"
    rows = [p.tobytes() + bytes([n % 3, *range(n % 3)]) for n, p in enumerate(POINTS)]
    (source := tmp_path / "a.ply").write_bytes(header.encode() + b"".join(rows))
    new = map(struct.Struct("<if").pack, PREDICTION, CONFIDENCE)
    assert labelled(source)[0].read_bytes().endswith(b"".join(map(bytes.__add__, rows, new)))
    with pytest.raises(InputError, match="vertex views would be lost"):
        labelled(source, "a.pcd")


@seeds
@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd(tmp_path, encoding, seed):
    rng = np.random.default_rng(seed)
    columns = own_columns(rng, ["u1", "i2", "u4", "i8", "f8"])
    columns = {name.replace("_(m)", ""): column for name, column in columns.items()}
    columns["rgba"] = rng.integers(2**32, size=ROWS, dtype="u4")
    types = [column.dtype for column in columns.values()]
    made = pypcd4.PointCloud.from_points(list(columns.values()), list(columns), types)
    made.metadata = made.metadata.derive(width=6, height=4, viewpoint=(1, 2, 3, 0, 1, 0, 0))
    made.save(source := tmp_path / "a.pcd", pypcd4.Encoding(encoding))

    target, names = labelled(source)
    before, after = map(pypcd4.PointCloud.from_path, (source, target))
    assert_original_plus_fields(before.pc_data, after.pc_data, names)
    for key in ("width", "height", "viewpoint", "data"):
        assert getattr(after.metadata, key) == getattr(before.metadata, key)


def survey(rng, point_format, version="1.4"):
    """A LAS file with random bits in every dimension, and records of its own."""
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.generating_software, header.file_source_id = "Scanner 3", 7
    header.vlrs.append(laspy.VLR("vendor", 1, "calibration", rng.bytes(9)))
    header.add_extra_dim(laspy.ExtraBytesParams("Echo", "u2", "ns", [1], [0.1], no_data=[9]))
    header.add_extra_dim(laspy.ExtraBytesParams(rng.choice(OWN_NAMES[:3]), "u1"))
    header.extra_vlr_bytes = b"\xdd\xcc"
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(ROWS, header=header))
    for name in las.points.array.dtype.names:
        las.points.array[name] = rng.integers(256, size=ROWS)
    if point_format in (9, 10):
        las.scanner_channel[:] = 0
    if version == "1.4":
        las.evlrs = VLRList([laspy.VLR("vendor", 2, "trajectory", rng.bytes(70))])
    return las


@pytest.mark.parametrize("suffixes", ["las las", "laz laz", "las laz", "laz las"])
@pytest.mark.parametrize("point_format", range(11))
def test_las(tmp_path, point_format, suffixes):
    own, wanted = suffixes.split()
    version = "1.2" if point_format < 3 else "1.3" if point_format < 5 else "1.4"
    las = survey(np.random.default_rng(point_format), point_format, version)
    las.write(source := tmp_path / f"a.{own}")

    target, names = labelled(source, f"a.{wanted}")
    before, after = laspy.read(source), laspy.read(target)
    assert_original_plus_fields(before.points.array, after.points.array, names)
    assert after.header.are_points_compressed == (wanted == "laz")
    old, new = source.read_bytes(), target.read_bytes()
    assert new[:96] == old[:96] and new[107:227] == old[107:227]
    assert after.header.extra_vlr_bytes == b"\xdd\xcc"
    records = ([*file.vlrs, *(file.evlrs or ())] for file in (before, after))
    for was, now in zip(*records, strict=True):
        assert now.description == was.description
        assert now.record_data_bytes().startswith(was.record_data_bytes())


def test_waveforms_of_several_channels_are_kept_or_refused(tmp_path):
    las = survey(np.random.default_rng(0), 9)
    las.scanner_channel = np.arange(ROWS) % 4
    las.write(source := tmp_path / "a.las")
    try:
        after = laspy.read(labelled(source, "a.laz")[0])
    except InputError as error:
        assert "Write a .las file" in str(error)
    else:
        np.testing.assert_array_equal(after.wavepacket_offset, las.wavepacket_offset)


@pytest.mark.parametrize("size", [1, 9, 30])
def test_las_bytes_that_no_record_describes(tmp_path, size):
    las = laspy.create(point_format=0)
    las.add_extra_dims([laspy.ExtraBytesParams(f"byte{n}", "u1") for n in range(size)])
    las.xyz, las.byte0 = POINTS, np.arange(ROWS)
    las.write(source := tmp_path / "a.las")
    source.write_bytes(source.read_bytes().replace(b"LASF_Spec", b"forgotten"))
    after = laspy.read(labelled(source)[0]).points.array
    assert after.view("u1").reshape(ROWS, -1)[:, :-8].tobytes() == las.points.array.tobytes()


@pytest.mark.parametrize("point_format", [3, 6])
def test_classification_spares_withheld_points_and_flags(tmp_path, point_format):
    before = survey(np.random.default_rng(0), point_format)
    before.write(source := tmp_path / "a.las")
    after = laspy.read(labelled(source, classification=True)[0])
    withheld = np.asarray(before.withheld, bool)
    assert 0 < withheld.sum() < ROWS
    expected = np.where(withheld, before.classification, PREDICTION)
    np.testing.assert_array_equal(after.classification, expected)
    for name in set(before.point_format.dimension_names) - {"classification"}:
        np.testing.assert_array_equal(after[name], before[name])


def test_a_copy_of_copc_is_plain_laz_in_name_and_records(tmp_path):
    las = survey(np.random.default_rng(0), 6)
    las.vlrs.append(laspy.VLR("cope", 1, "", bytes(160)))
    las.evlrs.insert(0, laspy.VLR("cope", 1000, "", bytes(32)))
    las.write(source := tmp_path / "a.copc.laz")
    source.write_bytes(source.read_bytes().replace(b"cope", b"copc"))
    target, _ = labelled(source)
    assert target.name == "a.laz" and b"copc" not in target.read_bytes()
    assert [record.description for record in laspy.read(target).evlrs] == ["trajectory"]
    with pytest.raises(InputError, match="no COPC index"):
        labelled(source, source.name)
    (tmp_path / "a.laz").touch()
    assert copy_name(source) == "a_copc.laz"


@seeds
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " "])
def test_text(tmp_path, separator, seed):
    rng = np.random.default_rng(seed)
    end, mark = rng.choice(["\n", "\r\n", "\r"]), rng.choice([".", ","])
    notes = ["wall", "=1+1", "pole #3", 'a "b", c;\nd', "Höhe", "12"]
    header = ["ID", "Easting", "Northing", "Elevation", "note", str(rng.choice(OWN_NAMES))]
    rows = [
        [str(2**62 + n), *(f"{v:.4f}".replace(".", mark) for v in point), notes[n % 6], "007"]
        for n, point in enumerate(POINTS)
    ]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
    writer = csv.writer(
        body := io.StringIO(), delimiter=separator, lineterminator=end, quoting=quoting
    )
    writer.writerows([header, *rows])
    start = f"\ufeff# by hand{end}".encode() + f"# café{end}".encode("cp1252")
    (source := tmp_path / "a.csv").write_bytes(start + body.getvalue().encode())

    target, names = labelled(source)
    copy = target.read_bytes()
    assert copy.startswith(start)
    assert copy.count(end.encode()) == source.read_bytes().count(end.encode())
    after = list(csv.reader(io.StringIO(copy[len(start) :].decode(), ""), delimiter=separator))
    assert [row[:-2] for row in after] == [header, *rows] and after[0][-2:] == names


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("1 2 3 # first\n\n", "# x y z prediction confidence\n1 2 3 1 0.1 # first\n\n"),
        ("x,y,z,note\n1,2,3\n", "x,y,z,note,prediction,confidence\n1,2,3,,1,0.1\n"),
        ("x;y;z\n1,5;2;3;\n;;\n", "x;y;z;prediction;confidence\n1,5;2;3;1;0,1;\n;;\n"),
        ("//X Y Z\n1\n1\t2\t3 ", "//X Y Z prediction confidence\n1\n1\t2\t3 \t1\t0.1"),
    ],
)
def test_text_keeps_its_irregular_lines(tmp_path, before, after):
    (source := tmp_path / "a.txt").write_text(before)
    write_copy([(pcjax.read(source), [1], [0.1])], source, tmp_path / "b.txt", False)
    assert (tmp_path / "b.txt").read_text() == after


@seeds
def test_npz(tmp_path, seed):
    rng = np.random.default_rng(seed)
    arrays = own_columns(rng, ["u1", ">i4", "f2"]) | {"Pose": np.eye(4), "site": np.array("A")}
    arrays = {"arr_0": POINTS} if seed == 0 else arrays
    (np.savez, np.savez_compressed)[seed % 2](source := tmp_path / "a.npz", **arrays)
    target, names = labelled(source)
    with np.load(target) as after, zipfile.ZipFile(target) as zipped:
        assert list(after) == [*arrays, *names]
        assert len({member.compress_type for member in zipped.infolist()}) == 1
        for name, array in arrays.items():
            np.testing.assert_array_equal(after[name], array, strict=True)


def write_table(path, **fields):
    columns = dict(zip("xyz", POINTS.T, strict=True)) | fields
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


@pytest.mark.parametrize("suffix", ["ply", "pcd", "las", "laz", "txt", "tsv", "npz"])
def test_another_format_keeps_every_value_and_so_does_a_second_copy(tmp_path, suffix):
    steps = np.arange(ROWS)
    own = {"intensity": steps * 7 - 90, "confidence": steps + 2, "user_data": steps / 3}
    own |= dict.fromkeys(("red", "green", "blue"), steps / 37) | {"label": steps - 1}
    once, names = labelled(write_table(tmp_path / "a.csv", **own), f"a.{suffix}")
    twice, more_names = labelled(once)
    assert names + more_names == ["prediction", "confidence_2", "prediction_2", "confidence_3"]
    back, first = pcjax.read(twice), pcjax.read(tmp_path / "a.csv")
    kept = [back.labels, *back.fields.values()]
    kept += [column for scaled in back.stored.scaled.values() for column in scaled.columns]
    for name, values in own.items():
        assert any(np.array_equal(values, column) for column in kept), name
    for name in ("colors", "intensity"):
        np.testing.assert_allclose(back.fields[name], first.fields[name], atol=1e-5)


def test_new_las_follows_the_specification(tmp_path):
    source = write_table(tmp_path / "a.csv", label=[0] * ROWS, return_number=[0] * ROWS)
    las = laspy.read(labelled(source, "a.las", classification=True)[0])
    assert las.header.global_encoding.wkt and las.header.number_of_points_by_return[0] == ROWS
    assert set(las.return_number) == set(las.number_of_returns) == {1}
    assert set(las.label) == set(las.extra_return_number) == {0}
    np.testing.assert_array_equal(las.classification, PREDICTION)


def test_formats_with_no_room_become_ply_with_their_polygons_and_unnamed_columns(tmp_path):
    vertices = "".join(f"v {x} {y} {z}\n" for x, y, z in POINTS)
    (tmp_path / "a.obj").write_text(vertices + "f 1 2 3 4\nf 1 2 5\n")
    target, _ = labelled(tmp_path / "a.obj")
    assert target.name == "a.obj.ply"
    assert target.read_bytes().endswith(struct.pack("<B4iB3i", 4, 0, 1, 2, 3, 3, 0, 1, 4))
    with pytest.raises(InputError, match="3 faces would be lost"):
        labelled(tmp_path / "a.obj", "a.las")
    np.save(tmp_path / "a.npy", np.c_[POINTS, CONFIDENCE])
    copy = pcjax.read(labelled(tmp_path / "a.npy", columns="x,y,z,_")[0])
    np.testing.assert_array_equal(copy.fields["column_4"], CONFIDENCE)


@pytest.mark.parametrize(
    ("fields", "name", "codes", "message"),
    [
        ({"note": ["wall"] * ROWS}, "b.ply", None, "note holds text"),
        ({"stamp": [2**62 + 1] * ROWS}, "b.ply", None, "64-bit field stamp"),
        ({"x": [np.nan] * ROWS}, "b.laz", None, "NaN"),
        ({"x": np.arange(ROWS) * 1e9 / 7}, "b.las", None, "would round"),
        ({"n" * 33: range(ROWS)}, "b.las", None, "32 bytes"),
        ({}, "b.stl", None, r"not \.stl"),
        ({}, "b.ply", [1], "is for LAS"),
        ({}, "b.las", [256], "not the code 256"),
        ({}, "b.las", [2**31], "32-bit codes"),
    ],
)
def test_what_a_copy_cannot_hold_is_refused_beforehand(tmp_path, fields, name, codes, message):
    source = write_table(tmp_path / "a.csv", **fields)
    with pytest.raises(InputError, match=message):
        check_copy(pcjax.read(source), source, tmp_path / name, codes or [1], bool(codes))


@pytest.mark.parametrize("suffix", ["csv", "ply", "laz", "npz"])
def test_a_full_disk_names_the_copy_and_leaves_nothing(tmp_path, suffix):
    source, limits = write_table(tmp_path / "a.csv"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match=rf"out/b\.{suffix}'$"):
            labelled(source, f"b.{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list((tmp_path / "out").iterdir()) == []


def test_files_from_other_programs(real_data, tmp_path):
    with (real_data / "formats/MANIFEST.tsv").open() as file:
        sources = [
            real_data / "formats" / row["file"] for row in csv.DictReader(file, delimiter="\t")
        ]
    for source in sources:
        cloud, target = pcjax.read(source), tmp_path / copy_name(source)
        order = np.arange(len(cloud.points))
        check_copy(cloud, source, target, [1], False)
        write_copy([(cloud, order, order)], source, target, False)
        back = pcjax.read(target)
        np.testing.assert_array_equal(back.fields["prediction"], order)
        np.testing.assert_equal([back.points, back.faces], [cloud.points, cloud.faces])
        np.testing.assert_equal(
            {name: back.fields[name] for name in cloud.fields}, {**cloud.fields}
        )

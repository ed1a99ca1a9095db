import csv
import io
import struct

import laspy
import numpy as np
import pypcd4
import pytest
from laspy.vlrs.vlrlist import VLRList

import pcjax
from pcjax import Cloud, InputError

WRITABLE = ("ply", "las", "laz", "pcd", "xyz", "txt", "csv", "tsv", "asc", "npz")


def survey(levels=255, count=50):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 500, (count, 3)) + np.array([500_000, 4_841_948, 100])
    fields = {
        "colors": rng.integers(levels + 1, size=(count, 3)) / levels,
        "normals": rng.normal(size=(count, 3)).astype("f4"),
        "intensity": rng.integers(65536, size=count) / 65535,
        "temperature": rng.normal(size=count),
    }
    return Cloud(points, fields, rng.choice([2, 65] if levels == 255 else [-1, 70_000], count))


@pytest.mark.parametrize("levels", [255, 65535])
@pytest.mark.parametrize("suffix", WRITABLE)
def test_round_trip_at_utm_coordinates(tmp_path, suffix, levels):
    cloud = survey(levels)
    pcjax.write(tmp_path / f"a.{suffix}", cloud)
    back = pcjax.read(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(back.points, cloud.points, rtol=0, atol=1e-6 * (suffix[0] == "l"))
    np.testing.assert_array_equal(back.labels, cloud.labels)
    for name, values in cloud.fields.items():
        np.testing.assert_allclose(back.fields[name], values, atol=1e-6)


@pytest.mark.parametrize("suffix", ["ply", "pcd", "csv", "npz"])
def test_nan_rows_are_kept(tmp_path, suffix):
    points = np.array([[np.nan] * 3, [1, 2, 3], [4, np.nan, 6]])
    pcjax.write(tmp_path / f"a.{suffix}", Cloud(points))
    np.testing.assert_array_equal(pcjax.read(tmp_path / f"a.{suffix}").points, points)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.las").write_text("old")
    with pytest.raises(InputError, match=r"a\.las: LAS cannot hold NaN"):
        pcjax.write(tmp_path / "a.las", Cloud([[np.nan, 0, 0]]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_las_keeps_its_records_and_crs(tmp_path):
    las = laspy.create(point_format=3, file_version="1.2")
    las.header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", b"PROJCS[]\0"))
    las.xyz, las.gps_time = np.eye(3) * 1.25, [1.5, 2.5, 3.5]
    las.classification, las.intensity, las.red = [2, 6, 31], [0, 7, 65535], [0, 257, 65535]
    las.write(tmp_path / "a.las")
    pcjax.write(tmp_path / "b.laz", pcjax.read(tmp_path / "a.las"))
    back = laspy.read(tmp_path / "b.laz")
    assert (back.points.array == las.points.array).all()
    assert back.header.vlrs[0].string == "PROJCS[]"


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_encodings_and_packed_colour(tmp_path, encoding):
    columns = [*np.tile(np.eye(3, dtype="f4"), 20), np.tile(np.uint32([0xFF8000]), 60)]
    types = [column.dtype for column in columns]
    made = pypcd4.PointCloud.from_points(columns, ("x", "y", "z", "rgb"), types)
    made.save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    cloud = pcjax.read(tmp_path / "a.pcd")
    np.testing.assert_array_equal(cloud.points[:3], np.eye(3))
    np.testing.assert_allclose(cloud.fields["colors"], [[1, 128 / 255, 0]] * 60)


VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n0 0 1\n"
PLY = (
    "ply\nformat {} 1.0\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\n"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
)
POINTS = np.loadtxt(io.StringIO(VERTICES))
MESHES = {
    "fused.off": f"OFF5 2 0\n{VERTICES}4 0 1 2 3\n3 0 1 4\n".encode(),
    "spaced.OFF": f"# hi\r\nOFF\r\n\r\n5 2 0\r\n{VERTICES}\n4  0 1 2 3 #\n3 0 1 4 9".encode(),
    "text.ply": (PLY.format("ascii") + f"{VERTICES}4 0 1 2 3\n3 0 1 4\n").encode(),
    "big.ply": PLY.format("binary_big_endian").encode()
    + POINTS.astype(">f4").tobytes()
    + struct.pack(">B4iB3i", 4, 0, 1, 2, 3, 3, 0, 1, 4),
    "mixed.obj": b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf -4 -3 -2 -1\nv 0 0 1\nvt 0 0\nusemtl b\n"
    b"f 1/1 2/1 5/1\n",
}


@pytest.mark.parametrize("name", MESHES)
def test_polygons_become_triangles(tmp_path, name):
    (tmp_path / name).write_bytes(MESHES[name])
    cloud = pcjax.read(tmp_path / name)
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert sorted(map(sorted, cloud.faces.tolist())) == [[0, 1, 2], [0, 1, 4], [0, 2, 3]]
    for suffix in ("ply", "npz"):
        pcjax.write(tmp_path / f"copy.{suffix}", cloud)
        np.testing.assert_array_equal(pcjax.read(tmp_path / f"copy.{suffix}").faces, cloud.faces)


def test_stl_obj_points_kitti_and_arrays(tmp_path):
    (tmp_path / "a.stl").write_bytes(struct.pack("<80xI12fH", 1, 0, 0, 1, *POINTS[:3].ravel(), 0))
    (tmp_path / "a.obj").write_text("v 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 1 1 0 1 0 0\n")
    np.column_stack([POINTS[:3], [0, 0.5, 1]]).astype("f4").tofile(tmp_path / "a.bin")
    np.save(tmp_path / "a.npy", np.column_stack([POINTS[:3], [[255, 0, 0]] * 3]))
    np.savez(tmp_path / "a.npz", xyz=POINTS[:3], rgb=np.uint8([[255, 0, 0]] * 3), note="hello")
    for suffix in ("stl", "obj", "bin", "npy", "npz"):
        cloud = pcjax.read(tmp_path / f"a.{suffix}")
        np.testing.assert_array_equal(cloud.points, POINTS[:3])
        assert suffix in ("stl", "bin") or cloud.fields["colors"].tolist() == [[1, 0, 0]] * 3
    assert pcjax.read(tmp_path / "a.bin").fields["intensity"].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("suffix", ["ply", "las", "laz", "pcd", "npz"])
def test_truncated_files(tmp_path, suffix):
    pcjax.write(path := tmp_path / f"cut.{suffix}", survey())
    whole = path.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=rf"cut\.{suffix}: .*(empty|truncated)"):
            pcjax.read(path)


@pytest.mark.parametrize(("suffix", "row_bytes"), [("ply", 24), ("las", 30)])
def test_rows_that_the_header_does_not_count(tmp_path, suffix, row_bytes):
    pcjax.write(path := tmp_path / f"a.{suffix}", Cloud(POINTS))
    path.write_bytes(path.read_bytes() + bytes(2 * row_bytes))
    with pytest.raises(InputError, match="2 more rows than its header"):
        pcjax.read(path)


def test_las_cut_within_its_last_record(tmp_path):
    las = laspy.create(point_format=6)
    las.xyz, las.evlrs = POINTS, VLRList([laspy.VLR("vendor", 1, "", bytes(99))])
    for path in (tmp_path / "a.las", tmp_path / "a.laz"):
        las.write(path)
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(InputError, match="truncated"):
            pcjax.read(path)


@pytest.mark.parametrize(
    ("name", "header", "start"),
    [
        ("a.xyz", "", ""),
        ("a.obj", "", "v "),
        ("a.off", "OFF 9 0 0\n", ""),
        ("a.ply", PLY.format("ascii").replace("x 5", "x 9").replace("e 2", "e 0"), ""),
        ("a.pcd", "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 9\nDATA ascii\n", ""),
    ],
    ids=lambda value: value[:5],
)
def test_text_cut_anywhere_in_its_last_row(tmp_path, name, header, start):
    whole = header + "\n".join(f"{start}{n}.50 1.25 {n}.20" for n in range(9))
    (path := tmp_path / name).write_text(whole)
    assert len(pcjax.read(path).points) == 9
    for lost in range(1, 14):
        path.write_text(whole[:-lost])
        with pytest.raises(InputError, match="truncated"):
            pcjax.read(path)


def test_a_truncated_off_file_names_its_line(tmp_path):
    (tmp_path / "cut.off").write_text("OFF3 1 0\n# note\n0 0 0\n\n1 0 0\n0 1")
    with pytest.raises(InputError, match=r"cut\.off: .*line 6"):
        pcjax.read(tmp_path / "cut.off")


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


PCD = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 4000000000\nDATA binary\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", MESHES["big.ply"].replace(b"x 5", b"x 4000000000"), "claims 4,000,000,000"),
        ("a.ply", MESHES["text.ply"].replace(b"x 5", b"x 4000000000"), "claims 4,000,000,000"),
        ("a.off", b"OFF\n4000000000 1 0\n0 0 0\n", "claims 4,000,000,000"),
        ("a.pcd", PCD.encode(), "claims 4,000,000,000"),
        ("a.stl", struct.pack("<80xI", 4_000_000_000), "claims 4,000,000,000"),
        (
            "a.npy",
            npy_bytes(POINTS).replace(b"(5, 3), }         ", b"(4000000000, 3), }"),
            "claims",
        ),
        ("a.npy", npy_bytes(np.array([{}])), "never loaded"),
        ("a.npy", npy_bytes(np.ones((3, 99))), "Transpose"),
        ("a.off", MESHES["fused.off"][:-3], "line 8 is cut short"),
        ("a.off", MESHES["fused.off"].replace(b"1 4", b"1 5"), "outside 0 to 4"),
        ("a.xyz", MESHES["text.ply"], r"really a \.ply"),
        ("a.obj", b"just words", "no vertices"),
        ("a.bin", bytes(20), "not whole rows"),
        ("a.ply", MESHES["big.ply"].replace(b"x 5", b"x 4000"), "claims 4,000 rows.*truncated"),
        ("a.ply", MESHES["big.ply"].replace(b"e 2", b"e 600000000"), "faces, and the limit"),
        ("a.ply", MESHES["text.ply"] + b"3 0 1 2\n", "more rows than its header"),
        ("a.ply", MESHES["text.ply"].replace(b"x 5", b"x 6"), "truncated"),
        ("a.pcd", PCD.replace("4000000000", "1\nCOUNT 1 1 99999").encode(), "columns, and the"),
        ("a.pts", b"2000000000\n1 2 3\n", "points, and the limit is 1,000,000,000"),
        ("a.xyz", b"1 2 3\nnan 2 3\n4 5 3.4e38\n", "point 3 .*limit of the extent"),
        ("a.obj", b"v 0 0 0\nv 1 1", "line 2 is cut short"),
        ("a.obj", b"v 0 0 0 9 9 9\nv 1 1 1 9", "line 2 is cut short"),
        ("a.obj", MESHES["mixed.obj"][:-3], "line 9 is cut short"),
        ("a.obj", MESHES["mixed.obj"][:-5], "line 9 is cut short"),
        ("a.obj", MESHES["mixed.obj"][:-2], "line 9 is cut short"),
        ("a.obj", b"v 0 0 0\nv 1 1 1\nvn 0 0 1", "line 3 is cut short"),
        ("a.obj", b"v 0 0 0\nv 1 1 1\nvt 0 0.2", "line 3 is cut short"),
        ("a.obj", b"v 0 0 0\nv 1 1 1\nf 0 1 2\n", "outside 0 to 1"),
        ("a.rcp", b"x", r"not \.rcp"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_themselves_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        pcjax.read(tmp_path / name)


def test_files_from_other_programs(real_data):
    with (real_data / "formats/MANIFEST.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        cloud = pcjax.read(real_data / "formats" / row["file"])
        faces = 0 if cloud.faces is None else len(cloud.faces)
        assert (len(cloud.points), faces) == (int(row["points"]), int(row["faces"] or 0)), row
        assert (
            0 <= np.min(cloud.fields.get("colors", 0)) <= np.max(cloud.fields.get("colors", 0)) <= 1
        )
    meshes = [pcjax.read(path) for path in (real_data / "modelnet_off").rglob("*.off")]
    assert len(meshes) == 62 and all(len(mesh.faces) for mesh in meshes)


def test_loose_spaces_in_pcd_rows_and_ply_names(tmp_path):
    (tmp_path / "a.pcd").write_text(
        "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\n"
        "POINTS 2\nDATA ascii\n1  2\t3 \n  \n4 5 6 \n"
    )
    assert pcjax.read(tmp_path / "a.pcd").points.tolist() == [[1, 2, 3], [4, 5, 6]]
    columns = "".join(f"property float {name}\n" for name in ("x", "y", "z", "Echo width"))
    text = f"ply\nformat ascii 1.0\nelement vertex 1\n{columns}end_header\n1 2 3 4\n"
    (tmp_path / "a.ply").write_text(text)
    assert pcjax.read(tmp_path / "a.ply").fields["echo_width"].tolist() == [4]

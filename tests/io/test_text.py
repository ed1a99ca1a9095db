import numpy as np
import pytest

import pcjax

POINTS = [[1.5, -2.25, 3], [400.125, 5, 6.5]]


def read(tmp_path, text, name="a.txt", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return pcjax.read(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2.25 3\n400.125 5 6.5",
        "\ufeffX,Y,Z\r\n1.5,-2.25,3\r\n400.125,5,6.5\r\n,,\r\n",
        "2\n  1.5   -2.25\t3\n\n400.125 5 6.5 \n",
        "Survey of 12 May\n\nx;y;z\n1,5;-2,25;3\n400,125;5;6,5\n",
        "1,5\t-2,25\t3\n400,125\t5\t6,5\n",
        "1,5 -2,25 3\n400,125 5 6,5\n",
        "1.5, -2.25, 3,\n400.125, 5, 6.5,\n",
        '"Z (m)","X (m)","Y (m)"\n"3","1.5","-2.25"\n"6.5","400.125","5"\n',
        "//X Y Z\n2\n1.5 -2.25 3\n// half way\n400.125 5 6.5 # last\n",
        ",x,y,z,note\n0,1.5,-2.25,3,wall\n1,400.125,5,6.5,\n",
        "sep=;\nEasting;Northing;Elevation\r1.5;-2.25;3\r4.00125E+02;5;6.5\r",
        "# Höhe\n1.5 -2.25 3\n400.125 5 6.5\n".encode("cp1252"),
        "x,y,z,450,550,650\n1.5,-2.25,3,1,1,1\nx,y,z,450,550,650\n400.125,5,6.5,1,1,1\n",
        "x,y,z,note\n1.5,-2.25,3,a 1 2 3 4 b\n400.125,5,6.5,12\n",
        "# x y z in metres\n1.5|-2.25|3\n400.125|5|6.5\n",
        "X (m) Y (m) Z (m)\nm m m\n1.5 -2.25 3\n400.125 5 6.5\n",
        "1\n1.5 -2.25 3\n1\n400.125 5 6.5\n",
    ],
)
def test_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n4 5\n", "line 2 has 2 values"),
        ("1 2 3\n4 5 6m\n", "line 2 has '6m'"),
        ("1 2 3m\n4 5 6\n", "line 1 has '3m'"),
        ("5\n1 2 3\n4 5 6\n", "announces 5 points but has 2"),
        ("lat,lon,alt\n1,2,3\n", "has no x, y and z"),
        ("x,y,z,x\n1,2,3,4\n", "one name"),
        ("1,500\t2,250\t3\n", "decimals or thousands"),
        ("1,500;2.5;3\n", "decimals or thousands"),
        ("0 5 5 5\n1 6 7 8\n2 9 9 9\n", "counts the rows"),
        ("1 2 3\n".encode("utf-16"), "Save it as UTF-8"),
        ("x,y,z,label\n1,2,3,7\n4,5,6", "line 3 has 3 values.*truncated"),
        ('x,y,z,note\n1,2,3,"open\n4,5,6,b\n', "line 2 opens a"),
        ("x,y,z,label\n1,2,3,7\n4,5,6,roof\n", "line 3 has 'roof'"),
        ("x y z my field\n1 2 3 4\n", "5 words, but line 2 has 4 values"),
        ("x,y,z\n", "no line with three numbers"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused(tmp_path, text, message):
    with pytest.raises(pcjax.InputError, match=rf"a\.txt: .*{message}"):
        read(tmp_path, text)


def test_unnamed_columns_are_guessed_only_when_unmistakable(tmp_path):
    assert list(read(tmp_path, "5 2 3 0 0.6 0.8 255 0 51\n").fields) == ["colors", "normals"]
    assert list(read(tmp_path, "5 2 3 7 255 0 51\n").fields) == [
        f"column_{n}" for n in (4, 5, 6, 7)
    ]
    named = read(tmp_path, "5 2 3 7 255 0 51\n", columns="x,y,z,Class,r,_,_")
    assert named.labels.tolist() == [7] and list(named.fields) == ["r"]
    leica = read(tmp_path, "1\n5 2 3 2047 255 0 51\n", "a.pts")
    np.testing.assert_allclose(leica.fields["colors"], [[1, 0, 0.2]])
    assert leica.fields["intensity"] == 1


def test_an_empty_cell_is_nan(tmp_path):
    points = read(tmp_path, "x,y,z\n1,,3\n4,5,6\n").points
    np.testing.assert_array_equal(points, [[1, np.nan, 3], [4, 5, 6]])


@pytest.mark.parametrize("place", [0, 1])
def test_a_spreadsheet_error_is_a_missing_value_and_not_a_comment(place, tmp_path):
    rows = ["1,2,3,7", "4,5,6,"]
    rows.insert(place, "#DIV/0!,8,9,2")
    (tmp_path / "a.csv").write_text("\n".join(["x,y,z,label", *rows]))
    cloud = pcjax.read(tmp_path / "a.csv")
    np.testing.assert_array_equal(cloud.points[place], [np.nan, 8, 9])
    assert np.delete(cloud.labels, place).tolist() == [7, -1]

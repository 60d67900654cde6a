"""Tests of the readers on fixture files, on each layout, and on malformed files."""

import gzip
import io
import json
import os
import pickle
import re
import struct
import subprocess
import sys
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from scipy.sparse import csc_array
from scipy.spatial.distance import pdist, squareform

from jofc import read_dissimilarity, read_new_objects

MATRIX_DIRECTORY = Path(__file__).parent / "fixtures" / "matrix-files"
MATRIX_FILENAMES = sorted(path.name for path in MATRIX_DIRECTORY.iterdir() if path.suffix != ".md")
TEXT_FILENAMES = [name for name in MATRIX_FILENAMES if not name.endswith((".npy", ".mat", ".xlsx"))]
FIXTURE_LABELS = ["Zürich", "New York", "007", "NA", "Oslo", "k2"]
FIXTURE_MATRIX = np.loadtxt(
    MATRIX_DIRECTORY / "expected.csv",
    delimiter=",",
    skiprows=1,
    usecols=range(1, 7),
    encoding="utf-8",
)
HARD_INPUT_DIRECTORY = MATRIX_DIRECTORY.with_name("hard-inputs")
HARD_INPUT_CASES = json.loads((HARD_INPUT_DIRECTORY / "expected.json").read_text())
SMALL_MATRIX = np.array([[0, 1.5, 2], [1.5, 0, 3], [2, 3, 0]])
nan = np.nan


def assert_table_equal(frame, values, row_labels, column_labels):
    """Assert that ``frame`` has these float64 values and labels. None expects a RangeIndex."""
    assert_allclose(frame.to_numpy(), values, rtol=1e-12)
    assert frame.shape == np.shape(values)
    assert (frame.dtypes == np.float64).all()
    for axis, expected_labels in ((frame.index, row_labels), (frame.columns, column_labels)):
        if expected_labels is None:
            assert isinstance(axis, pd.RangeIndex)
        else:
            assert list(axis) == list(expected_labels)


def assert_matches_fixture(frame, name):
    """Assert that ``frame`` is FIXTURE_MATRIX, with the labels that the file ``name`` stores."""
    labels = None if name.endswith(".npy") or name == "no_labels.txt" else FIXTURE_LABELS
    if name in ("phylip_square.phy", "phylip_lower.dist"):
        labels = [label.replace(" ", "_") for label in FIXTURE_LABELS]
    assert_table_equal(frame, FIXTURE_MATRIX, labels, labels)


@pytest.mark.parametrize("name", MATRIX_FILENAMES)
def test_read_dissimilarity_reads_every_format(name):
    frame = read_dissimilarity(MATRIX_DIRECTORY / name)
    assert_matches_fixture(frame, name)
    assert frame.attrs["source"] == str(MATRIX_DIRECTORY / name)
    frame.iloc[0, 1] = 1.0  # raises if the result is read-only


@pytest.mark.parametrize("name", HARD_INPUT_CASES)
def test_hard_input_is_parsed_correctly_or_raises_specific_error(name):
    expected = HARD_INPUT_CASES[name]
    read = read_new_objects if expected.get("new") else read_dissimilarity
    try:
        frame = read(HARD_INPUT_DIRECTORY / name)
    except ValueError as error:
        message = str(error).removeprefix(str(HARD_INPUT_DIRECTORY / name))
        assert re.search(expected.get("refuse") or expected["or_refuse"], message)
        return
    assert frame.shape == np.shape(expected["values"])
    frame = frame.rename(index=str, columns=str)
    frame = frame.loc[expected.get("labels", frame.index)]
    assert_allclose(frame[expected.get("columns", frame.index)], expected["values"], rtol=1e-6)


TEXT_TRANSFORMS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "comments": lambda text: "#\n" + text.replace("\n", "\n# checked\n", 3) + "#end\n",
    "no last newline": lambda text: text.rstrip("\n"),
    "padded": lambda text: text.replace("\t", " \t ").replace(";", " ; ").replace("\n", " \n"),
    **{
        title: lambda text, title=title: f"{title}\n{text}"
        for title in [
            "Distances",
            "Table 1",
            "Road distances, km",
            "# made on 2024-01-05 by the survey team from the maps of 1990",
            "Survey of towns\n\nSecond edition",
        ]
    },
}


@pytest.mark.parametrize("name", TEXT_FILENAMES)
def test_read_dissimilarity_ignores_titles_comments_and_whitespace(name, write_file):
    for transform in TEXT_TRANSFORMS.values():
        text = transform((MATRIX_DIRECTORY / name).read_text(encoding="utf-8"))
        assert_matches_fixture(read_dissimilarity(write_file(text, name)), name)
    compressed_path = write_file(gzip.compress(text.encode()), "m.gz")
    assert_matches_fixture(read_dissimilarity(compressed_path), name)


@pytest.mark.parametrize(
    "text, labels",
    [
        (",c,a,b\na,2,0,1.5\nb,3,1.5,0\nc,0,2,3", "abc"),
        (" , a , b , c\n a , 0 , 1.5 , 2\n b , 1.5 , NA , 3\n c , 2 , 3 , 0 ", "abc"),
        ("a,b,c\n0,1.5,2\n1.5,0,3\n2,3,0", "abc"),
        ("# a b c\n0 1.5 2\n1.5 0 3\n2 3 0", "abc"),
        ("a,0,1.5,2\nb,1.5,0,3\nc,2,3,0", "abc"),
        (",a,b,c,\na,0,1.5,2,\nb,1.5,0,3,\nc,2,3,0,\n,,,,", "abc"),
        ("Title,,,,\n,,a,b,c\n,a,0,1.5,2\n,b,1.5,0,3\n,c,2,3,0", "abc"),
        ("\ta\tb\tc\na\t-\t1,5\t2\nb\t1,5\t-\t3\nc\t2\t3\t-", "abc"),
        (",a,b,c\na,,1.5,2\nb,,,3\nc,,,", "abc"),
        (",a,b,c\na\nb,1.5\nc,2,3", "abc"),
        ("  a b c\na 0 1.5 2\nb 0 3\nc 0", "abc"),
        ("    a b\nb 1.5\nc 2 3", "abc"),
        (",b,c\na,1.5,2\nb,,3", "abc"),
        ("a\nb 1.5\nc 2 3", "abc"),
        ("0\n1.5 0\n2 3 0", None),
        ("1.5\n2 3", None),
        ("1.5 2\n3", None),
        (",1.5,2\n,,3\n,,", None),
        ("NA,1.5,2\n1.5,NA,3\n2,3,NA", None),
        ('"1" "2" "3"\n"1" 0 1.5 2\n"2" 1.5 0 3\n"3" 2 3 0', "123"),
        ("1 2 3\n1 0 1.5 2\n2 1.5 0 3\n3 2 3 0", "123"),
        ("nm,4,6,5\n4,0,1.5,2\n6,1.5,0,3\n5,2,3,0", "465"),
        ("0,1,2\n0,1.5,2\n1.5,0,3\n2,3,0", "012"),
        ("4,0,1.5,2\n6,1.5,0,3\n5,2,3,0", "465"),
        ("a b 1.5\na c 2\nb c 3", "abc"),
        ("from;to;km\na;b;1,5\na;c;2,0\nb;c;3,0", "abc"),
        ("ü,b b,1.5\nu\u0308,c,2\nb\xa0b,c,3", ["ü", "b b", "c"]),
        ("from,to,distance\n1,2,1.5\n1,3,2\n2,3,3", "123"),
        ("i,j,d\n1,2,1.5\n1,3,2\n2,3,3", "123"),
        ("1 1 0\n1 2 1.5\n2 1 1.5\n1 3 2\n2 3 3", "123"),
        ("km,one,other\n1.5,a,b\n2,a,c\n3,b,c", "abc"),
        ('"","Var1","Var2","value"\n"1","a","b",1.5\n"2","a","c",2\n"3","b","c",3', "abc"),
        ("3\na 0 1.5\n  2\nb 1.5 0\n3\nc 2 3\n 0", "abc"),
        ("3\n1 0 1.5\n2\n2 1.5 0\n3\n3 2 3\n0", "123"),
        ("3\n1\n2 1.5\n3 2 3", "123"),
        ("3\na 1.5 2\nb 3\nc", "abc"),
        ("3\nSite 1\nSite 2    1.5\nSite 3    2 3", ["Site 1", "Site 2", "Site 3"]),
        ("3\nChimpanzee0 1.5 2\nb         1.5 0 3\nc         2 3 0", ["Chimpanzee", "b", "c"]),
        ("3\n0 1.5 2\n1.5 0 3\n2 3 0", None),
        ("a,b,c\n1.5\n2,3", "abc"),
        ("# a,b,c\n\n0,1.5,2\n1.5,0,3\n2,3,0", "abc"),
        ("# 4 6 5\n0 1.5 2\n1.5 0 3\n2 3 0", "465"),
        ("    1   2\n2 1.5\n3 2.0 3.0", "123"),
        ('"V1" "V2" "V3"\n"a" 0 1.5 2\n"b" 1.5 0 3\n"c" 2 3 0', "abc"),
        (",X7,a.b,NA.\n7,0,1.5,2\na b,1.5,0,3\nNA,2,3,0", ["7", "a b", "NA"]),
        (",a,b,c\n0,0,1.5,2\n1,1.5,0,3\n2,2,3,0", "abc"),
        ("#query\ta\tb\tc\na\t0\t1.5\t2\nb\t1.5\t0\t3\nc\t2\t3\t0", "abc"),
        ("g/a,g/b,g/c\n0,1.5,2\n1.5,0,3\n2,3,0", ["g/a", "g/b", "g/c"]),
        (",Age,Value,Weight\nAge,0,1.5,2\nValue,1.5,0,3\nWeight,2,3,0", ["Age", "Value", "Weight"]),
        (",a,A,Total\na,0,1.5,2\nA,1.5,0,3\nTotal,2,3,0", ["a", "A", "Total"]),
        ("a A 1.5\na b 2\nA b 3", "aAb"),
        ("g|1|x| g|2|x| 1.5\ng|1|x| g|3|x| 2\ng|2|x| g|3|x| 3", ["g|1|x|", "g|2|x|", "g|3|x|"]),
        ('from,to,km\n"a\nx",b,1.5\n"a\nx",c,2\nb,c,3', ["a x", "b", "c"]),
        (';a;"b\n";"c\nx"\na;0;1.5;2\n"b\n";1.5;0;3\n"c\nx";2;3;0', ["a", "b", "c x"]),
        (';a;b;5" c\na;0;1.5;2\nb;1.5;0;3\n5" c;2;3;0', ["a", "b", '5" c']),
        ('"","","a","b","c"\n"","a",0,1.5,2\n"","b",1.5,0,3\n"","c",2,3,0', "abc"),
        (",,0\na,b,1.5\na,c,2\nb,c,3", "abc"),
        ("# distances between towns\n0 1.5 2\n1.5 0 3\n2 3 0", None),
        ("a| b| 1.5\na| c| 2\nb| c| 3", "abc"),
        ("a|b|1,5\na|c|2,0\nb|c|3,0", "abc"),
        ("a b \t 1.5\na c \t 2\nb c \t 3", "abc"),
        ("Species 1,Species 2,Dist,Std. Err\na,b,1.5,.1\na,c,2,.1\nb,c,3,.2", "abc"),
        (",x,y,G1,G2,Distance\n0,a,b,u,u,1.5\n1,a,c,u,v,2\n2,b,c,u,v,3", "abc"),
    ],
)
def test_read_dissimilarity_infers_layout(text, labels, write_file):
    assert_table_equal(read_dissimilarity(write_file(text)), SMALL_MATRIX, labels, labels)


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        (",a,b,c\na,0,1,2\nb,1,0,x\nc,2,3,0", "row 3, column 4: 'x' is not a number"),
        (",a,b,c\na,0,True,2\nb,1,0,3\nc,2,3,0", "row 2, column 3"),
        ("0,1.5,2.5\nx,0,3\n2.5,3,0", "row 2"),
        (",a,b,c\na,0,1,2\nb,1,0,3\nc,2", "row 4: expected 3 values, found 1"),
        (",a,b,c\na,0,1,2\nb,1,0,3", "only the columns have 'c'"),
        (",a,b,c\na,0,1,2\nb,1,0,3\nd,2,3,0", "only the rows have 'd'"),
        (",a,a,c\na,0,1,2\na,1,0,3\nc,2,3,0", "repeats the labels 'a'"),
        ("\ta\tb\na\t0\t1,234\nb\t1,234\t0", "row 2, column 3 may mean thousands"),
        (";a;b;c\na;0;1.234;2,5\nb;1.234;0;3\nc;2,5;3;0", "one decimal mark"),
        (",1,2\n1,,3\n2,3,", "'unlabelled'.*'labelled'.*layout="),
        ("1\n2,0.5\n3,0.6,0.7", "labels or values"),
        ("1\n0.5 1\n0.2 0.3 1", "similarities"),
        ("a,b,1\na,c,2\na,b,3", "the pair 'a', 'b' of row 1"),
        ("a,b,x\na,c,2\nb,c,3", "row 1"),
        ("a,b,1%\na,c,2%\nb,c,3%", "row 1, column 3.*percent"),
        ("a;b;2.460\na;c;995\nb;c;1.200", "thousands"),
        ("n,a,b,distance\n" + "".join(f"{k},10,{20 + k},1\n" for k in range(10)), "share no label"),
        ("a\tb\t97.5\t13\t16\na\tc\t91\t9\t16\nb\tc\t92\t9\t16\nc\ta\t91\t9\t16", "similarities"),
        ("Ref,Query,ANI\na,b,98\na,c,91\nb,c,92", "similarities"),
        (",a,b,Sum\na,0,1,1\nb,1,0,1\nSum,1,1,2", "'Sum' seems to be a total"),
        (",a,b,group\na,0,1,x\nb,1,0,y", "row 2, column 4.*extra columns"),
        ("2.5,0,1,2,2\n2.1,1,0,1,2\n3.1,2,1,0,1\n2.2,2,2,1,0", "labels look like values"),
        ("a,b,1\na,c,2\nb,c", "row 3: expected two labels and a value"),
        ("3\na 0 1 2\nb 1 0 3", "ends before the 3 objects"),
        ("3\na 0 1 2\nb 1 0\nc 2 3 0", "row 3: expected a name and 3 values"),
        ("1.5,2.5\n3.5,4.5\n5.5,6.5", "square"),
        (",é,b\né,0,1\nb,1,0".encode("latin-1"), "not UTF-8"),
        (",a,b\na,0,1\nb,1,0".encode("utf-16-le"), "not UTF-8"),
        (b"MATLAB 7.3 MAT-file", "-v7"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "damaged"),
        (gzip.compress(b"0,1\n1,0\n")[:-9], "damaged"),
        (b"\x89HDF\r\n\x1a\n", "HDF5.*h5py"),
        (b"PAR1\x15\x04", "Parquet.*to_csv"),
        (gzip.compress(b"X\n\0\0\0\3"), r"\.rds.*write.csv"),
        (gzip.compress(b"RDX3\nX\n\0\0\0\3"), "RData.*write.csv"),
        ("NAME: x\nTYPE: TSP\nEDGE_WEIGHT_TYPE: EXPLICIT\n0 1\n1 0", "TSPLIB.*CSV"),
        ("Distance Matrix\n---------------\n\nUncorrected", "EMBOSS.*CSV"),
    ],
)
def test_read_dissimilarity_error_names_file_and_cause(text, message, write_file):
    with pytest.raises(ValueError, match=message) as error:
        read_dissimilarity(write_file(text))
    assert "m.txt" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("text", [",a,b\na,1,2\nb,-3,0", "a,a,1\na,b,2\nb,a,-3"])
def test_check_false_returns_invalid_values_unchanged(text, write_file):
    assert_table_equal(
        read_dissimilarity(write_file(text), check=False), [[1, 2], [-3, 0]], "ab", "ab"
    )
    with pytest.raises(ValueError, match="m.txt"):
        read_dissimilarity(write_file(text))


def test_absent_pairs_are_nan(write_file):
    frame = read_dissimilarity(write_file("a,b,1\nb,c,2"))
    assert_table_equal(frame, [[0, 1, nan], [1, 0, 2], [nan, 2, 0]], "abc", "abc")


@pytest.mark.parametrize(
    "text, row_labels, column_labels",
    [
        (",a,b,c\nx,1.5,2,\ny,4,5.5,6", "xy", "abc"),
        ('"1" "2" "3"\n"4" 1.5 2 NA\n"5" 4 5.5 6', "45", "123"),
        ("id,1,2,3\nx,1.5,2,NA\ny,4,5.5,6", "xy", "123"),
        ("id,a,b,c\n7,1.5,2,NA\n8,4,5.5,6", "78", "abc"),
        ("a,b,c\n1.5,2,NA\n4,5.5,6", None, "abc"),
        ("x,1.5,2,NA\ny,4,5.5,6", "xy", None),
        ("1.5 2 nan\n4 5.5 6", None, None),
        ("p,q,km\nx,a,1.5\nx,b,2\ny,a,4\ny,b,5.5\ny,c,6", "xy", "abc"),
        ("a x 1.5 0 9/10\nb x 2 0 8/10\na y 4 0 3/10\nb y 5.5 0 2/10\nc y 6 0 1/10", "xy", "abc"),
        ("x,s 1,1.5\nx,s 2,2\ny,s 1,4\ny,s 2,5.5\ny,s 3,6", "xy", ["s 1", "s 2", "s 3"]),
        ("x,1,1.5\nx,2,2\ny,1,4\ny,2,5.5\ny,3,6", "xy", "123"),
        ("training,new,distance\n1,8,1.5\n2,8,2\n1,9,4\n2,9,5.5\n3,9,6", "89", "123"),
    ],
)
def test_read_new_objects_infers_layout(text, row_labels, column_labels, write_file):
    frame = read_new_objects(write_file(text))
    assert_table_equal(frame, [[1.5, 2, nan], [4, 5.5, 6]], row_labels, column_labels)
    assert frame.attrs["source"].endswith("m.txt")


@pytest.mark.parametrize(
    "text, message",
    [
        (
            ",a,b,c,d\nw,1,2,3,4\nx,1,1,2,2\ny,5,5,5,5\nSumme,7,8,10,11",
            "'Summe' seems to be a total",
        ),
        (",a,b,Mean\nx,1,3,2\ny,2,4,3", "'Mean' seems to be a total or a mean"),
        ("x,a,1\nx,b,2\ny,a,3\nY,b,4", "'y' and 'Y' look like one label"),
        ("x,a,1\nx,b,2\ny,a,3\ny,b.,4", "'b' and 'b.' look like one label"),
        ("new,training,similarity\nx,a,1\nx,b,2", "similarities"),
        ('"Title\n' + "".join(f"n{k},1.5,2,3\n" for k in range(99)), "row 1: a quotation mark"),
        ("x,1,oops,3\ny,1,2,3", "row 1, column 3"),
        (",a,b,c\nx,1,2,3\ny,1,2", "row 3: expected 3 values"),
        ("id,a,b,c\nx,1,oops,3\ny,1,2,3", "row 2, column 3"),
        (",a,b,c\nx,1,2,3\nx,1,2,4", "repeats"),
    ],
)
def test_read_new_objects_rejects_malformed_table(text, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_new_objects(write_file(text))


@pytest.mark.parametrize(
    "text, shapes_by_layout",
    [
        ("0,1,2\n0.5,0.6,0.7", {"header": (1, 3), "unlabelled": (2, 3)}),
        ("town,434,445,465\nx,0.5,0.6,0.7", {"labelled": (1, 3), "row-labels": (2, 3)}),
        ("town,17,4,9\nn1,5,6,7\nn2,8,9,9", {"labelled": (2, 3), "row-labels": (3, 3)}),
        ("Town,17,4,9\nOslo,5,6,7\nRome,8,9,9", {"labelled": (2, 3), "row-labels": (3, 3)}),
        ("1,0.5,0.6\n2,0.7,0.8\n3,0.2,0.1", {"row-labels": (3, 2), "unlabelled": (3, 3)}),
        ("1,1,0.5\n1,2,0.6\n2,1,0.7\n2,2,0.1", {"pairs": (2, 2), "unlabelled": (4, 3)}),
    ],
)
def test_ambiguous_layout_error_lists_layouts_that_parse(text, shapes_by_layout, write_file):
    with pytest.raises(ValueError, match="layout=") as error:
        read_new_objects(write_file(text))
    for layout, expected_shape in shapes_by_layout.items():
        assert repr(layout) in str(error.value)
        assert read_new_objects(write_file(text), layout=layout).shape == expected_shape


@pytest.mark.parametrize("first_row", [[17, 4, 9], [1347, 1271, 1660, 1258, 1192]])
def test_integers_in_first_labelled_row_are_values(first_row, write_file):
    values = [first_row, [5 + value for value in first_row]]
    text = pd.DataFrame(values, ["Bern", "Oslo"]).to_csv(header=False)
    assert_table_equal(read_new_objects(write_file(text)), values, ["Bern", "Oslo"], None)


IDS_WITH_REPEAT = [1, 2, 3, 4, 5, 5, 7, 8, 9, 10, 11, 12]
DISTANCES = squareform(pdist(np.random.default_rng(0).normal(size=(12, 2)))).round(4)
ROW_INDICES, COLUMN_INDICES = np.indices(DISTANCES.shape)


@pytest.mark.parametrize("corner", ["", "id", "nm"])
@pytest.mark.parametrize("values", [DISTANCES, np.ceil(DISTANCES * 20)], ids=["floats", "integers"])
@pytest.mark.parametrize(
    "compare_indices", [np.maximum, np.not_equal, np.greater_equal, np.greater, np.less]
)
def test_repeated_numeric_label_in_matrix_is_named(corner, values, compare_indices, write_file):
    is_stored = compare_indices(ROW_INDICES + 1, COLUMN_INDICES + 1)  # maximum stores every entry
    frame = pd.DataFrame(np.where(is_stored, values, nan), IDS_WITH_REPEAT, IDS_WITH_REPEAT)
    path = write_file(frame.to_csv(index_label=corner, float_format="%g"))
    for check in (True, False):
        with pytest.raises(ValueError, match="repeats the labels '5'"):
            read_dissimilarity(path, check=check)


@pytest.mark.parametrize(
    "read, text, message",
    [
        (read_dissimilarity, ",.5,.5,2\n.5,0,1,2\n.5,1,0,3\n2,2,3,0", "repeats the labels '.5'"),
        (read_dissimilarity, "1 2 2\n1 0 1 2\n2 1 0 3\n2 2 3 0", "repeats the labels '2'"),
        (read_dissimilarity, ",1,2,2\n1,0,1,2\n2,1,0,3\n3,2,3,0", "the columns repeat '2'"),
        (read_dissimilarity, ",1,2,3\n1,0,1,2\n2,1,0,3\n2,2,3,0", "the rows repeat '2'"),
        (read_new_objects, ",1,2,2,4\n7,.5,.6,.7,.8\n9,.1,.2,.3,.4", "repeats the labels '2'"),
        (read_new_objects, ",1,2,2,4\n7,5,6,7,8\n9,1,2,3,4", "repeats the labels '2'"),
        (read_new_objects, ",1,1,2,2\n7,.5,.6,.7,.8\n9,.1,.2,.3,.4", "the labels '1', '2'"),
        (read_new_objects, ",1,2,2,4\nx,5,6,7,8\ny,1,2,3,4", "repeats the labels '2'"),
        (read_new_objects, "id,1,2,2,4\nx,5,6,7,8\ny,1,2,3,4", "repeats the labels '2'"),
        (read_new_objects, '"1","2","2","4"\n5,6,7,8\n1,2,3,4', "repeats the labels '2'"),
        (read_new_objects, ",1,2,3,4\n7,5,6,7,8\n7,1,2,3,4", "repeats the labels '7'"),
    ],
)
def test_repeated_numeric_label_is_named_on_either_axis(read, text, message, write_file):
    with pytest.raises(ValueError, match=message):
        read(write_file(text))


@pytest.mark.parametrize("n_objects", [3, 4, 12])
@pytest.mark.parametrize("values", [DISTANCES, np.ceil(DISTANCES * 20)], ids=["floats", "integers"])
def test_unlabelled_matrix_with_empty_diagonal_and_ties_is_read(n_objects, values, write_file):
    expected = values[:n_objects, :n_objects].copy()
    expected[0, 2] = expected[2, 0] = expected[0, 1]
    frame = pd.DataFrame(expected).mask(np.eye(n_objects, dtype=bool))
    path = write_file(frame.to_csv(header=False, index=False, float_format="%g"))
    assert_table_equal(read_dissimilarity(path), expected, None, None)


@pytest.mark.parametrize("first_row", [[1.5, 1.5, 2.5, 3.5], [1, 1, 2, 2]])
def test_unlabelled_new_objects_with_missing_first_value_and_ties_are_read(first_row, write_file):
    path = write_file(f",{','.join(map(str, first_row))}\n3,1,2,4,4")
    assert_table_equal(read_new_objects(path), [[nan, *first_row], [3, 1, 2, 4, 4]], None, None)


def test_explicit_layout_reads_repeated_numbers_as_values(write_file):
    path = write_file(",1,2,2,4\n7,5,6,7,8")
    with pytest.raises(ValueError, match="layout="):
        read_new_objects(path)
    assert read_new_objects(path, layout="unlabelled").shape == (2, 5)


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\na,0,95.123,980\nb,95.123,0,1000\nc,980,1000,0",
        "\ta\tb\tc\na\t0\t95,123\t980\nb\t95,123\t0\t1000\nc\t980\t1000\t0",
        "a;b;95.123\na;c;980\nb;c;1000",
        "3\na\nb 95.123\nc 980 1000",
    ],
)
def test_large_integer_in_matrix_proves_decimal_mark(text, write_file):
    expected = squareform([95.123, 980, 1000])
    assert_table_equal(read_dissimilarity(write_file(text)), expected, "abc", "abc")
    for replacement in ("999", "inf"):
        with pytest.raises(ValueError, match="thousands"):
            read_dissimilarity(write_file(text.replace("1000", replacement)))


def test_large_integer_in_last_new_object_proves_decimal_mark(write_file):
    rows = [f"n{index};95.123;980\n" for index in range(300)]
    frame = read_new_objects(write_file("".join([";a;b\n", *rows, "last;7;1000"])))
    assert frame.loc["n0", "a"] == 95.123


@pytest.mark.parametrize(
    "text",
    [
        ";1001;1002\nx;2.460;995\ny;1.200;7",
        "1001;1002;1003\n2.460;995;8\n1.200;7;9",
        "1001;2.460;995\n1002;1.200;7\n1003;5;6",
    ],
)
def test_large_label_does_not_prove_decimal_mark(text, write_file):
    with pytest.raises(ValueError, match="thousands"):
        read_new_objects(write_file(text))


def test_explicit_layout_is_validated_and_skips_label_checks(write_file):
    path = write_file(",a,b,c,d\nx,1,2,3,4\nTotal,4,5,6,7")
    assert list(read_new_objects(path, layout="labelled").index) == ["x", "Total"]
    for layout in ("unlabelled", "pairs", "phylip"):
        with pytest.raises(ValueError, match="row 1"):
            read_dissimilarity(path, layout=layout)
    with pytest.raises(ValueError, match="layout must be one of 'labelled'"):
        read_dissimilarity(path, layout="wide")


def test_check_false_accepts_similarities():
    path = HARD_INPUT_DIRECTORY / "similarities_no_diagonal.matrix"
    assert read_dissimilarity(path, check=False).shape == (6, 6)


def test_small_numbers_keep_full_precision(write_file):
    cells = ["0.000000000000000012345678", "0.00012345678901234567", "1e-300"]
    frame = read_new_objects(write_file(",".join(cells)))
    assert frame.iloc[0].tolist() == [float(cell) for cell in cells]


@pytest.mark.parametrize("name", ["lower.xls", "lower.ods"])
def test_read_dissimilarity_reads_xls_and_ods(name):
    labels = ["434", "b", "1.10"]
    frame = read_dissimilarity(MATRIX_DIRECTORY.with_name("workbooks") / name)
    assert_table_equal(frame, SMALL_MATRIX, labels, labels)


def test_xlsx_sheet_selection_and_cell_errors(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    path = tmp_path / "m.xlsx"
    book.active["A1"] = "Colours"
    rows = [["nm", 434, 445.0, "1.10"], [434, 0], [445, 1.5, 0], ["1.10", 2, 3]]
    for row_number, row in enumerate(rows, start=3):
        for column_number, cell in enumerate(row, start=2):
            book.active.cell(row_number, column_number, cell)
    book.create_sheet("unused")
    book.create_sheet("notes").append(["Measured twice"])
    book.save(path)
    labels = ["434", "445", "1.10"]
    assert_table_equal(read_dissimilarity(path), SMALL_MATRIX, labels, labels)
    other_sheet = book.create_sheet("other")
    other_sheet.append([2.461, 995])  # a numeric cell has no thousands separator
    book.save(path)
    assert_table_equal(read_dissimilarity(path, name="Sheet"), SMALL_MATRIX, labels, labels)
    assert_table_equal(read_new_objects(path, name="other"), [[2.461, 995]], None, None)
    with pytest.raises(ValueError, match="'Sheet', 'other'.*name="):
        read_dissimilarity(path)
    for address, cell, message in [
        ("A1", "2.461", "thousands"),
        ("A1", "#DIV/0!", "row 1, column 1: '#DIV/0!'"),
        ("A1", "=1+1", "formula in A1 of sheet 'other' has no value"),
        ("A1", 1, None),
        ("XFD5000", "note", "used range extends to XFD5000"),
    ]:
        other_sheet[address] = cell
        book.save(path)
        with pytest.raises(ValueError, match=message) if message else nullcontext():
            read_new_objects(path, name="other", layout="unlabelled")


def write_xlsx(path, cells, replacements):
    """Write ``cells``, by address, to a workbook, and apply regex ``replacements`` to its sheet."""
    book = pytest.importorskip("openpyxl").Workbook()
    for address, cell in cells.items():
        book.active[address] = cell
    buffer = io.BytesIO()
    book.save(buffer)
    with zipfile.ZipFile(buffer) as original, zipfile.ZipFile(path, "w") as archive:
        for part_name in original.namelist():
            xml = original.read(part_name).decode()
            if part_name == "xl/worksheets/sheet1.xml":
                for pattern, replacement in replacements.items():
                    xml, n_replaced = re.subn(pattern, replacement, xml)
                    assert n_replaced
            archive.writestr(part_name, xml)
    return path


TABLE_CELLS = {"B1": "a", "C1": "b", "A2": "x", "B2": 1.5, "C2": 2, "A3": "y", "B3": 3, "C3": 4}
CELL_C2_PATTERN = r'<c r="C2".*?</c>'
ADD_NAMESPACE_PREFIX = {r"<(/?)(?=\w)": r"<\1x:", "xmlns=": "xmlns:x="}


@pytest.mark.parametrize("prefix_replacements", [{}, ADD_NAMESPACE_PREFIX])
@pytest.mark.parametrize(
    "cell_xml",
    [
        '<c r="C2" t="str"><f>1+1</f></c>',  # as R's openxlsx writes it
        '<c t="str" s="0" r="C2">\n <f>1+1</f>\n</c>',
        '<c r="C2"><f>1+1</f><v/></c>',
        '<c r="C2"><f t="shared" si="0"/></c><c r="D2"><f t="shared" si="0">2</f><v>2</v></c>',
    ],
)
def test_uncomputed_formula_error_names_cell(cell_xml, prefix_replacements, tmp_path):
    replacements = {CELL_C2_PATTERN: cell_xml, **prefix_replacements}
    path = write_xlsx(tmp_path / "m.xlsx", TABLE_CELLS, replacements)
    with pytest.raises(ValueError, match="formula in C2 of sheet 'Sheet' has no value"):
        read_new_objects(path)


@pytest.mark.parametrize(
    "cell_xml, expected_value",
    [
        ('<c r="C2" t="str"><f>""</f><v></v></c>', nan),
        ('<c r="C2" t="str"><f>""</f><v/></c>', nan),
        ('<c t="str" r="C2"><f>""</f>\n<v xml:space="preserve" /></c>', nan),
        ('<c r="C2"><f>4/2</f><v>2</v></c>', 2),
    ],
)
def test_computed_formula_gives_cached_value(cell_xml, expected_value, tmp_path):
    path = write_xlsx(tmp_path / "m.xlsx", TABLE_CELLS, {CELL_C2_PATTERN: cell_xml})
    assert_table_equal(read_new_objects(path), [[1.5, expected_value], [3, 4]], "xy", "ab")


@pytest.mark.parametrize("dimension", ["", '<dimension ref="A1"/>', r"\g<0>"])
@pytest.mark.parametrize("address", ["XFD2000", "ZZ9000", "E1048576"])
def test_distant_cell_is_rejected_regardless_of_dimension(address, dimension, tmp_path):
    cells = TABLE_CELLS | {address: "note"}
    path = write_xlsx(tmp_path / "m.xlsx", cells, {"<dimension[^>]*>": dimension})
    with pytest.raises(ValueError, match=f"'Sheet', the used range extends to {address}"):
        read_new_objects(path)


def test_large_sparse_xlsx_without_dimension_element_is_read(tmp_path):
    get_column_letter = pytest.importorskip("openpyxl.utils").get_column_letter
    n_objects = 1500
    cells = {}
    for number in range(2, n_objects + 2):
        column = get_column_letter(number)
        cells |= {f"{column}1": f"o{number}", f"A{number}": f"n{number}", f"{column}{number}": 0.5}
    path = write_xlsx(tmp_path / "m.xlsx", cells, {"<dimension[^>]*>": ""})
    assert read_new_objects(path).shape == (n_objects, n_objects)


def test_unsupported_container_error_gives_conversion_advice(tmp_path):
    np.savez(tmp_path / "m.npz", D=SMALL_MATRIX)
    savemat(tmp_path / "sparse.mat", {"D": csc_array(SMALL_MATRIX)})
    savemat(tmp_path / "struct.mat", {"study": {"D": SMALL_MATRIX}})
    for name, message in [
        ("m.npz", "npz.*numpy.save"),
        ("sparse.mat", "sparse, use full"),
        ("struct.mat", "unpack a struct"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_dissimilarity(tmp_path / name)


def test_mat_string_object_and_mask_are_ignored(write_file):
    def pack_element(data_type, content):
        """Return a MAT-file data element: a tag, and then ``content`` padded to 8 bytes."""
        return struct.pack("<II", data_type, len(content)) + content + bytes(-len(content) % 8)

    matrix_file = io.BytesIO()
    savemat(matrix_file, {"D": SMALL_MATRIX, "mask": SMALL_MATRIX > 0})
    # SciPy cannot write a string object, so this builds its opaque element.
    handle_file = io.BytesIO()
    savemat(handle_file, {"x": np.array([[0xDD000000, 2, 1, 1, 1, 1]], np.uint32).T})
    handle = handle_file.getvalue()[128:]  # without the file header
    flags = pack_element(6, struct.pack("<II", 17, 0))
    names = b"".join(pack_element(1, name) for name in (b"title", b"MCOS", b"string"))
    string_object = pack_element(14, flags + names + handle)
    path = write_file(matrix_file.getvalue() + string_object, "m.mat")
    assert_table_equal(read_dissimilarity(path), SMALL_MATRIX, None, None)


def test_mat_variable_and_label_selection(tmp_path):
    path = tmp_path / "m.mat"
    labels = ["a", "long one", "1.0"]
    savemat(path, {"D": SMALL_MATRIX, "names": np.array(labels), "n": 3, "note": "made up"})
    assert_table_equal(read_dissimilarity(path), SMALL_MATRIX, labels, labels)
    savemat(path, {"A": 2 * SMALL_MATRIX, "B": squareform(SMALL_MATRIX), "labels": [4.0, 5.0, 6.0]})
    assert_table_equal(read_dissimilarity(path, name="B"), SMALL_MATRIX, "456", "456")
    for name in (None, "C"):
        with pytest.raises(ValueError, match="'A', 'B'.*name="):
            read_dissimilarity(path, name=name)
    savemat(path, {"R": SMALL_MATRIX, "row_labels": list("xyz"), "column_labels": list("abc")})
    assert_table_equal(read_new_objects(path), SMALL_MATRIX, "xyz", "abc")
    savemat(path, {"R": SMALL_MATRIX, "labels": list("xyz")})
    with pytest.raises(ValueError, match="row_labels"):
        read_new_objects(path)


def test_float32_rounding_is_symmetrized(tmp_path):
    values = SMALL_MATRIX.astype(np.float32)
    values[0, 1] = np.nextafter(values[0, 1], np.float32(2))
    np.save(tmp_path / "m.npy", values)
    frame = read_dissimilarity(tmp_path / "m.npy")
    assert_array_equal(frame, frame.T)


class UnpicklingDetector:
    """An object that creates the file ``path`` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickled_data_is_not_loaded(tmp_path, write_file):
    detector = UnpicklingDetector(tmp_path / "unpickled")
    np.save(tmp_path / "m.npy", np.array([detector]))
    for path in (tmp_path / "m.npy", write_file(pickle.dumps(detector), "p.npy")):
        with pytest.raises(ValueError):
            read_dissimilarity(path)
    assert not detector.path.exists()


def test_missing_path_and_directory_raise(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_dissimilarity(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="not a regular file"):
        read_dissimilarity(tmp_path)


def test_large_npy_of_new_objects_is_memory_mapped(tmp_path):
    memory_map = np.lib.format.open_memmap(tmp_path / "r.npy", "w+", np.float32, (10**6, 50))
    frame = read_new_objects(tmp_path / "r.npy")
    memory_map[-1, -1] = 7
    assert frame.iloc[-1, -1] == 7


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on data memory")
def test_oversized_files_are_rejected_within_memory_limit(tmp_path, write_file):
    n = 30_001
    np.lib.format.open_memmap(tmp_path / "square.npy", "w+", np.float64, (n, n))
    np.lib.format.open_memmap(tmp_path / "condensed.npy", "w+", np.float64, (n * (n - 1) // 2,))
    write_file("".join(f",o{i}" for i in range(n)) + "\no0" + ",0" * n, "wide.csv")
    write_file("".join(f"o{i},o{i + 1},1\n" for i in range(n)), "long.csv")
    write_file(f"{n}\na\nb 1\n", "m.phy")
    write_file("".join(f"a{i},b{i},1\n" for i in range(14_000)), "disjoint.csv")
    write_file(gzip.compress(b"0," * 2**20) * 1000, "highly_compressed.gz")
    write_file((HARD_INPUT_DIRECTORY / "far_empty_cell.xlsx").read_bytes(), "far.xlsx")
    script = """
import pathlib, resource, sys
from jofc import read_dissimilarity
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        print(read_dissimilarity(path).shape)
    except ValueError as error:
        print(error)
"""
    # Every thread counts towards the memory limit.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    command = [sys.executable, "-c", script, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    for path in tmp_path.iterdir():
        path.unlink()
    assert process.stdout.count(f"has {n:,} objects") == 5, process.stdout + process.stderr
    for expected_text in ("too few to link", "decompresses to more than", "(6, 6)"):
        assert expected_text in process.stdout

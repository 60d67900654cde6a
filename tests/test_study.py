"""From a study's own files to the answer."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jofc
from jofc.cli import main

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
TRAINING_FILES = [DATA_DIRECTORY / "example_rna.tsv", DATA_DIRECTORY / "example_protein.csv"]
NEW_FILES = [DATA_DIRECTORY / "example_new_rna.tsv", DATA_DIRECTORY / "example_new_protein.csv"]
READ_OPTIONS = ["--measure", "ranks", "--id-pattern", r"S\d+"]
IDS = [f"S{i:02}" for i in range(1, 61)]
RNA_TABLE = (
    pd.read_csv(TRAINING_FILES[0], sep="\t", index_col=0).T.set_axis(IDS).rename_axis(columns=None)
)
PROTEIN_TABLE = pd.read_csv(TRAINING_FILES[1], index_col=0).set_axis(IDS)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    """Run the command with its results in the directory "out", and return its exit status."""
    return main([str(argument) for argument in (*arguments, "--out", "out")])


def make_study(*labels_by_file):
    """Return a Study of one matrix file for each list of labels."""
    paths = []
    for index, labels in enumerate(labels_by_file):
        path = f"matrix{index}.csv"
        pd.DataFrame(1 - np.eye(len(labels)), labels, labels).to_csv(path, quoting=csv.QUOTE_ALL)
        paths.append(path)
    return jofc.Study(paths, layout="labelled", paired=False)


def assert_rank_distances(D, table):
    """Assert that ``D`` holds the labelled rank distances between the rows of ``table``."""
    assert D.index.tolist() == D.columns.tolist() == table.index.tolist()
    assert_allclose(D, jofc.dissimilarity(table.to_numpy(), "ranks"), atol=1e-6)


WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path),
    "a.tsv.gz": lambda table, path: table.rename_axis("#OTU ID").to_csv(path, sep="\t"),
    "commas.csv": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "r.txt": lambda table, path: table.to_csv(path, sep=" ", index_label=False, quoting=2),
    "a.xlsx": lambda table, path: table.to_excel(path, startrow=2, startcol=1),
    "title.csv": lambda table, path: Path(path).write_text(
        "My assay\n\n" + table.to_csv().replace("\n", "\r\n,,\r\n"), "utf-8-sig"
    ),
}


@pytest.mark.filterwarnings("ignore:Left out of title.csv")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("samples_in_columns", [False, True])
def test_measurements_are_read_in_every_saved_form(name, samples_in_columns):
    WRITERS[name](PROTEIN_TABLE.T if samples_in_columns else PROTEIN_TABLE, name)
    RNA_TABLE.T.to_csv("rna.csv")
    study = jofc.Study([name, "rna.csv"], measure="ranks")
    assert_rank_distances(study.Ds[0], PROTEIN_TABLE)
    assert_rank_distances(study.Ds[1], RNA_TABLE)
    with pytest.raises(ValueError, match="measurements.*read_measurements"):
        jofc.read_dissimilarity(name)


@pytest.mark.parametrize("corner", [None, False])
def test_feature_labels_may_repeat_beside_text_columns(corner):
    table = RNA_TABLE.T.rename(index={"gene2": "gene1"}).assign(taxonomy="k; p, c")
    table.insert(0, "symbol", [f"G{i}" for i in range(40)])
    table.to_csv("rna.tsv", sep="\t", index_label=corner)
    with pytest.warns(UserWarning, match="rna.tsv: the columns 'symbol', 'taxonomy'"):
        assert_rank_distances(
            jofc.dissimilarity(jofc.read_measurements("rna.tsv").T, "ranks"), RNA_TABLE
        )


@pytest.mark.filterwarnings("ignore:Left out of")
def test_row_numbers_and_totals_are_not_samples_and_labels_may_come_last():
    PROTEIN_TABLE.reset_index(names="sample").to_csv("numbered.csv")
    assert jofc.read_measurements("numbered.csv").index.tolist() == IDS
    PROTEIN_TABLE.assign(sample=IDS).to_csv("last.csv", index=False)
    assert jofc.read_measurements("last.csv").equals(PROTEIN_TABLE)
    Path("headings.csv").write_text("sample,gene1,gene2\n")
    with pytest.raises(ValueError, match="holds no numbers"):
        jofc.read_measurements("headings.csv")
    PROTEIN_TABLE.T.assign(Total=PROTEIN_TABLE.sum()).to_csv("total.csv")
    study = jofc.Study(["total.csv", "numbered.csv"], measure="ranks", id_pattern=r"S\d+")
    assert study.left_out["total.csv"]["columns"] == ["Total"]
    assert_rank_distances(study.Ds[0], PROTEIN_TABLE)


def test_ambiguous_sample_axis_is_resolved_by_an_option_or_a_sheet(capsys):
    for name in ("a.csv", "b.csv"):
        RNA_TABLE.T.to_csv(name)
    assert run_command("audit", "a.csv", "b.csv", "--measure", "ranks") == 1
    assert re.search(r"rows \('gene1'.*columns \('S01'.*--samples", capsys.readouterr().err)
    sheet = f"{DATA_DIRECTORY}/example_sheet.tsv::plate"
    for options in ({"samples": "columns"}, {"id_pattern": r"S\d+"}, {"sheets": [sheet]}):
        assert_rank_distances(
            jofc.Study(["a.csv", "b.csv"], measure="ranks", **options).Ds[1], RNA_TABLE
        )
    RNA_TABLE.T.add_prefix("other").to_csv("b.csv")
    with pytest.raises(ValueError, match="Cannot infer whether the samples"):
        jofc.Study(["a.csv", "b.csv"], measure="ranks", paired=False)


@pytest.mark.parametrize("form", ["square", "triangle", "pairs"])
def test_study_combines_matrices_and_measurements(form):
    D = jofc.dissimilarity(PROTEIN_TABLE, "ranks")
    lower = D.where(np.tri(60, dtype=bool))
    {"square": D, "triangle": lower, "pairs": lower.stack().dropna()}[form].to_csv("D.csv")
    RNA_TABLE.T.to_csv("rna.csv")
    for measure in ("ranks", ["rna.csv=ranks"]):
        study = jofc.Study(["rna.csv", "D.csv"], measure=measure)
        assert_rank_distances(study.Ds[0], RNA_TABLE)
        assert_rank_distances(study.Ds[1], PROTEIN_TABLE)


def test_audit_relabels_in_each_files_spelling():
    assert (
        run_command(
            "audit",
            *TRAINING_FILES,
            *READ_OPTIONS,
            "--batch",
            f"{DATA_DIRECTORY}/example_sheet.tsv::plate",
        )
        == 0
    )
    table = pd.read_csv("out/relabel.csv", index_col="present_label")
    assert table.suggested_label.to_dict() == {"MS-S41": "MS-S52", "MS-S52": "MS-S41"}


def test_audit_of_three_tumour_files_finds_the_suspected_swaps(monkeypatch):
    monkeypatch.setenv("JOFC_OFFLINE", "1")
    try:
        mrna, methylation, mirna = jofc.experiments.load_tumours()
    except jofc.experiments.DataUnavailable as error:
        pytest.skip(str(error))
    mrna.T.to_csv("rna.tsv", sep="\t")
    methylation.rename(index=lambda code: code.replace(".", "-")).to_csv("methylation.csv")
    mirna.T.to_excel("mirna.xlsx")
    options = ["--measure", "ranks", "--id-pattern", r"TCGA.(\w+).(\w+).(\w+)"]
    assert run_command("audit", "rna.tsv", "methylation.csv", "mirna.xlsx", *options) == 0
    table = pd.read_csv("out/relabel.csv").query("file == 'rna.tsv'").dropna()
    assert {*table.present_label, *table.suggested_label} <= set(mrna.index)
    relabellings = set(
        zip(table.present_label.str[8:12], table.suggested_label.str[8:12], strict=True)
    )
    assert {("A1AV", "A1AW"), ("A0BA", "A0DS"), ("A0BS", "A0BT")} <= relabellings


def test_new_objects_as_measurements(capsys):
    pd.read_csv(NEW_FILES[1], index_col=0).iloc[::-1, ::-1].T.to_csv("transposed.csv")
    assert (
        run_command(
            "match", *TRAINING_FILES, "--new", NEW_FILES[0], "transposed.csv", *READ_OPTIONS
        )
        == 0
    )
    pairs = pd.read_csv("out/pairs.csv", index_col=0)
    assert pairs.index[0] == "S61"
    assert pairs.pvalue[5:].max() < pairs.pvalue[:5].min()
    assert not capsys.readouterr().err


def test_samples_that_a_file_lacks_are_left_out_by_name(capsys):
    new = [pd.read_csv(NEW_FILES[0], sep="\t", index_col=0), pd.read_csv(NEW_FILES[1], index_col=0)]
    RNA_TABLE[3:].rename(index="{}_rna".format).to_csv("a.csv")
    PROTEIN_TABLE[:-1].rename(index="{}_met".format).to_csv("b.csv")
    new[0].to_csv("new_a.csv")
    new[1].set_axis(list("abcdefgh")).to_csv("new_b.csv")
    assert (
        run_command("match", "a.csv", "b.csv", "--new", "new_a.csv", "new_b.csv", *READ_OPTIONS[:2])
        == 0
    )
    output = capsys.readouterr().err
    assert "Left out 'S60_rna' of a.csv" in output
    assert "'S03_met' of b.csv" in output
    assert "new_a.csv and new_b.csv share no labels, so they are paired by position" in output


def test_embed_reports_positional_alignment_and_missing_pairs(capsys):
    D = jofc.read_dissimilarity(DATA_DIRECTORY / "example_b.csv").to_numpy().copy()
    D[0, 1:19] = D[1:19, 0] = np.nan
    np.save("b.npy", D)
    assert run_command("embed", DATA_DIRECTORY / "example_a.csv", "b.npy") == 0
    output = capsys.readouterr()
    assert "by position" in output.err
    assert "b.npy: 1.02% of the pairs are missing" in output.out


def test_a_sheet_links_unrelated_names_and_gives_the_plates():
    tubes = [f"T{1000 - 7 * i}" for i in range(60)]
    RNA_TABLE.T.to_csv("a.csv")
    PROTEIN_TABLE.set_axis(tubes)[::-1].to_csv("b.csv")
    pd.DataFrame({"plate": list("xyz") * 20, "tube": tubes, "library": IDS}).to_csv("sheet.csv")
    options = ["--measure", "ranks", "--ids", "sheet.csv", "--batch", "sheet.csv::plate"]
    assert run_command("audit", "a.csv", "b.csv", *options) == 0
    table = pd.read_csv("out/relabel.csv", index_col="present_label")
    assert table.suggested_label.to_dict() == {tubes[40]: tubes[51], tubes[51]: tubes[40]}


@pytest.mark.parametrize(
    "options, message",
    [
        ([], "seems to hold measurements.*--measure"),
        (["--measure", "rank"], "--measure must be one of"),
        (["--measure", "x.csv=ranks"], "not among the files"),
        (["--measure", "ranks"], "Cannot infer whether the samples"),
        ([*READ_OPTIONS[:2], "--samples", "rows"], "share no sample.*--id-pattern or --ids"),
        ([*READ_OPTIONS[:3], r"S\d"], "'run1.S01.L1', 'run1.S02.L2'.* have one ID, 'S0'"),
        ([*READ_OPTIONS[:3], "S("], "--id-pattern is no regular expression"),
        (
            [*READ_OPTIONS[:3], r"\.S\d+", "--samples", f"{TRAINING_FILES[1]}=rows"],
            "matches no label of",
        ),
        (
            [*READ_OPTIONS, "--batch", DATA_DIRECTORY / "example_sheet.tsv"],
            "columns 'sample', 'plate', 'site'",
        ),
        (
            [*READ_OPTIONS, "--batch", f"{DATA_DIRECTORY}/example_sheet.tsv::well"],
            "no column 'well', only",
        ),
    ],
)
def test_errors_name_the_option_to_use(capsys, options, message):
    assert run_command("audit", *TRAINING_FILES, *options) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "text",
    [
        "#SampleID\tnote\tsubject\n#q2:types\tcategorical\tcategorical\n1\t\tp\n2\ta,b\tq\n3\t\tp\n",
        '"","subject","id"\n"1","q",2\n"2","p",3\n"3","p",1\n',
        '"subject" "age"\n"1" "p" 4\n"2" "q" 5\n"3" "p" 6\n',
        "Study 7, by site\n\nage;subject;id;note\n1;p;3;\n1;q;2;x\n2;p;1;\n;;;\n",
        "id,subject,note,more\n1,p,one; two,\n2,q\n3,p,three; four,\n",
    ],
)
def test_sheets_of_many_columns(text):
    Path("sheet.txt").write_text(text)
    groups = make_study(["1", "2", "3"]).groups("sheet.txt::subject")
    assert groups.tolist() == ["p", "q", "p"]


def test_sheet_and_column_of_a_workbook_are_selected():
    table, objects = pd.DataFrame({"id": ["a", "b"], "plate": [1, 2], "x": 0}), pd.Index(["b", "a"])
    table.to_excel("one.xlsx", index=False)
    with pd.ExcelWriter("two.xlsx") as workbook:
        table.to_excel(workbook, sheet_name="wide", index=False)
        table[["id", "plate"]].to_excel(workbook, sheet_name="narrow", index=False)
    for file in ("one.xlsx::plate", "two.xlsx::wide::plate", "two.xlsx::narrow"):
        assert make_study(objects).groups(file).tolist() == ["2", "1"]


@pytest.mark.parametrize("group", ["", "n/a", "NA", "#DIV/0!", "#REF!", "NORTH"])
def test_missing_or_misspelt_group_is_named(group):
    Path("sheet.csv").write_text(f"id,site,age\na,north,1\nb,{group},2\nc,north,3\n")
    with pytest.raises(ValueError, match=re.escape(repr(group or "b"))):
        make_study(["a", "b", "c"]).groups("sheet.csv::site")


def test_relatives_of_version_1_are_read_back_whatever_their_labels():
    labels = ["-a", "+b", "=c", "@d", "NA", "x", "X", "-1", "#4", "f, g"]
    rows = ["'-a,'-a", "'+b,'-a", "'=c,'=c", "'@d,'=c", "NA,NA", "x,x", "X,X", "-1,-1", "#4,#4"]
    text = "\r\n".join(["object,found group", *rows, '"f, g",NA', ""])
    Path("relatives.csv").write_bytes(text.encode("utf-8-sig"))
    expected = ["-a", "-a", "=c", "=c", "NA", "x", "X", "-1", "#4", "NA"]
    assert make_study(labels).groups("relatives.csv").tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "sample,mouse\n007,m 1\nb,m2\nc,m 1\n",
        "\ufeffMy mice\r\n\r\nc;m 1\r\n007;m 1\r\nb;m2\r\nunused;m3\r\n",
        "mouse,sample\nm 1,007\nm2,b\nm 1,c\n",
        '"007" "m 1"\n"b" "m2"\n"c" "m 1"\n',
        "id\tmouse\n007\t m 1 \nb\tm2\nc\tm 1\n\n",
    ],
)
def test_groups_reads_two_column_sheet(text, write_file):
    path = write_file(text, "groups.csv")
    study = make_study(["007", "b", "c"])
    assert study.groups(path).tolist() == ["m 1", "m2", "m 1"]
    with pytest.raises(ValueError, match="no group for .*'d'"):
        make_study(["b", "d"]).groups(path)
    for invalid_text, message in [
        ("b,1\nc,2\nb,2\n", "repeats the labels 'b'"),
        ("b,1\nc,2,3\n7,1", "row 2"),
        ("b,x,1\nc,y,2\n007,x,1", "Choose one, as .*::COLUMN"),
    ]:
        path.write_text(invalid_text)
        with pytest.raises(ValueError, match=message):
            study.groups(path)


def test_groups_selects_and_orders_given_ids(write_file):
    path = write_file("sample,mouse\na,m1\nb,m2\nc,m1\n", "groups.csv")
    groups = make_study(["a", "b", "c"]).groups(path, pd.Index(["c", "b"]))
    assert groups.tolist() == ["m1", "m2"]


def test_known_reads_two_column_sheet_and_skips_header(write_file):
    path = write_file("English,French\ncat,chat\n", "known.csv")
    study = make_study(["cat", "dog"], ["chien", "chat"])
    assert study.known(path) == [("cat", "chat")]


def test_known_partners_in_a_column_of_a_sheet():
    tubes = [f"T{i}" for i in range(60)]
    RNA_TABLE.T.to_csv("a.csv")
    PROTEIN_TABLE.set_axis(tubes).to_csv("b.csv")
    pd.DataFrame({"site": "x", "tube": tubes[:30] + [""] * 30, "id": IDS}).to_csv("sheet.csv")
    assert (
        run_command("pair", "a.csv", "b.csv", "--measure", "ranks", "--known", "sheet.csv::tube")
        == 0
    )
    partners = pd.read_csv("out/partners.csv", index_col=0).partner
    assert len(partners) == 30
    assert partners[["S31", "S41"]].tolist() == ["T30", "T51"]

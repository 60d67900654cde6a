"""Tables of measurements are located by their sample IDs, whatever else their files hold."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jofc
from jofc.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Left out of")

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/study-files"
EXPECTED_BY_FILE = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
WIDE_FILES = sorted(EXPECTED_BY_FILE.keys() - {"long_table.csv"})
IDS = [f"S{number:03}" for number in range(1, 25)]
TOWNS = [f"{start}{end}" for start in ("Al", "Bor", "Cam", "New Dun") for end in "aeiouy"]
TISSUES = ["liver", "kidney", "heart", "lung", "brain", "spleen", "muscle", "skin", "colon"]
DESIGN_IDS = [*(f"{group}_{k}" for group in ("WT", "KO", "WT_LPS") for k in (1, 2, 3)), "Input"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_table(samples=IDS, n_features=30, prefix="gene", seed=0):
    """Return random measurements with a row for each sample."""
    values = np.random.default_rng(seed).normal(10, 2, (len(samples), n_features)).round(4)
    return pd.DataFrame(values, list(samples)).add_prefix(prefix)


def make_counts(samples=IDS, n_features=60, seed=0):
    """Return counts with a row for each sample, correlated through the abundance of each gene."""
    rng = np.random.default_rng(seed)
    log_means = rng.normal(4, 2, n_features) + rng.normal(0, 0.6, (len(samples), n_features))
    return pd.DataFrame(rng.poisson(np.exp(log_means)), list(samples)).add_prefix("gene")


def make_companion(samples=IDS):
    """Return a second assay of ``samples``, whose features have other names."""
    return make_table(samples, n_features=12, prefix="marker", seed=1)


def read_first_table(*files, **options):
    """Return the measurements that a Study reads from its first file."""
    return jofc.Study(files, **{"measure": "ranks", **options}).measurements[0]


def assert_same_table(actual, expected):
    """Assert that two tables have the same labels and values."""
    assert actual.index.tolist() == expected.index.tolist()
    assert actual.columns.tolist() == expected.columns.tolist()
    assert_array_equal(actual, expected)


def assert_matches_fixture(table, name):
    """Assert that ``table`` is what expected.json says of the file ``name``."""
    expected = EXPECTED_BY_FILE[name]
    assert table.index.tolist() == expected["samples"]
    assert table.shape[1] == expected["features"]
    assert_allclose(table.iloc[0], expected["first_sample_values"])


@pytest.mark.parametrize("name", WIDE_FILES)
def test_tool_output_is_located_by_shared_labels(name):
    companion = make_companion(EXPECTED_BY_FILE[name]["samples"][2:22])
    assert_matches_fixture(read_first_table(FIXTURE_DIRECTORY / name, companion), name)


@pytest.mark.parametrize("name", sorted(set(WIDE_FILES) - {"several_quantities.tsv"}))
def test_tool_output_is_located_by_the_form_of_its_labels(name):
    axis = "rows" if name == "row_numbers_first.csv" else "columns"
    assert_matches_fixture(read_first_table(FIXTURE_DIRECTORY / name, samples=axis), name)


@pytest.mark.parametrize("name", WIDE_FILES)
def test_read_measurements_takes_ids_and_keeps_the_orientation(name):
    table = jofc.read_measurements(
        FIXTURE_DIRECTORY / name, ids=EXPECTED_BY_FILE[name]["samples"][:9]
    )
    assert_matches_fixture(table if name == "row_numbers_first.csv" else table.T, name)


def test_left_out_lines_are_named_in_a_warning_the_summary_and_an_attribute():
    path = FIXTURE_DIRECTORY / "gene_positions.txt"
    with pytest.warns(UserWarning, match="columns 'Chr', 'Start', 'End', 'Strand', 'Length'"):
        study = jofc.Study([path], measure="ranks", id_pattern=r"lib\d+")
    assert "'Strand', 'Length'." in study.summary[0]
    assert study.left_out[str(path)]["columns"] == ["Chr", "Start", "End", "Strand", "Length"]


def test_several_quantities_are_listed_with_a_pattern_that_selects_one():
    path = FIXTURE_DIRECTORY / "several_quantities.tsv"
    runs = [f"run_{number:02}" for number in range(1, 25)]
    for options in ({}, {"id_pattern": r"run_\d+"}, {"samples": "columns"}):
        with pytest.raises(
            ValueError, match=r"'\* Spectral Count'.*'\* MaxLFQ Intensity'"
        ) as error:
            read_first_table(path, make_companion(runs), **options)
    pattern = re.search(r"such as '(.*)'", str(error.value))[1]
    table = read_first_table(path, make_companion(runs), id_pattern=pattern)
    assert table.index.tolist() == runs
    assert_allclose(table.iloc[0], EXPECTED_BY_FILE[path.name]["first_sample_values"])


def test_long_table_is_refused_with_a_call_that_makes_it_wide():
    path = FIXTURE_DIRECTORY / "long_table.csv"
    companion = make_companion(EXPECTED_BY_FILE[path.name]["samples"])
    for options in ({}, {"samples": "columns"}, {"id_pattern": r"serum\d+"}):
        with pytest.raises(ValueError, match="long table") as error:
            read_first_table(path, companion, **options)
    call = re.search(r"table\.pivot_table\(.*\)", str(error.value))[0]
    wide_table = eval(call, {"table": pd.read_csv(path, sep=";")})
    assert_matches_fixture(read_first_table(wide_table, companion), path.name)


def test_long_table_of_three_columns_is_no_matrix_and_is_read_as_pairs():
    table = make_table()
    table.stack().rename_axis(["sample", "gene"]).rename("value").to_csv("long.csv")
    with pytest.raises(ValueError, match="long table"):
        read_first_table("long.csv", samples="rows")
    assert_same_table(read_first_table("long.csv", samples="rows", layout="pairs"), table)


def decorate_table(table, rng):
    """Return the cells of ``table``, samples in columns, amid random annotation."""
    cells = table.T.astype(object)
    n_features, n_samples = cells.shape
    feature_annotation = {
        "Length": rng.integers(300, 9000, n_features),
        "total": cells.sum(axis=1),
        "description": rng.choice(["kinase, putative", "unknown", ""], n_features),
        "Start": [
            f"{k};{k + 9}" if rng.random() < 0.5 else k for k in range(900, 900 + n_features)
        ],
        "Contaminant": rng.choice(["+", "", "", ""], n_features),
        "log2FC": rng.normal(size=n_features).round(3),
    }
    for name in rng.permutation(list(feature_annotation))[: rng.integers(5)]:
        cells.insert(rng.choice([0, cells.shape[1]]), name, feature_annotation[name])
    sample_annotation = {
        "tissue": rng.choice(["skin", "lung"], n_samples),
        "dose": rng.integers(1, 8, n_samples),
        "barcode": [f"AC{number}GT" for number in rng.permutation(n_samples)],
        "weight": rng.normal(70, 9, n_samples).round(1),
    }
    for name in rng.permutation(list(sample_annotation))[: rng.integers(4)]:
        row = pd.DataFrame([sample_annotation[name]], [name], table.index)
        parts = [row, cells] if rng.random() < 0.7 else [cells, row]
        cells = pd.concat(parts)[cells.columns]
    return cells.rename_axis("id")


@pytest.mark.parametrize("seed", range(60))
def test_annotation_preamble_footer_and_transposing_change_no_sample_or_value(seed):
    rng = np.random.default_rng(seed)
    table = make_table(IDS[: rng.integers(10, 25)], rng.integers(10, 40), seed=seed)
    table = table.mask(rng.random(table.shape) < rng.choice([0, 0.1]))
    cells = decorate_table(table, rng)
    axis = rng.choice(["rows", "columns"])
    separator = rng.choice([",", "\t", ";"])
    preamble = [
        "Study of mice",
        f"version{separator}2",
        "# exported",
        "",
        f"{len(table)}{separator}7",
    ]
    footer = ["", "end of table", f"year{separator}2024", "Values are made up."]
    text = (cells.T if axis == "rows" else cells).to_csv(sep=separator)
    lines = [
        *rng.permutation(preamble)[: rng.integers(6)],
        text + "\n".join(footer[: rng.integers(5)]),
    ]
    Path("table.txt").write_text("\n".join(lines))
    pd.DataFrame({"sample": table.index[3:], "plate": "A"}).to_csv("sheet.csv", index=False)

    assert_same_table(read_first_table("table.txt", id_pattern=r"^S\d+"), table)
    assert_same_table(read_first_table("table.txt", make_companion(table.index[2:])), table)
    assert_same_table(read_first_table("table.txt", sheets=["sheet.csv"]), table)
    assert_same_table(read_first_table("table.txt", samples=str(axis)), table)


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(TOWNS, id="words"),
        pytest.param([f"{kind}_{k}" for kind in ("WT", "KO") for k in range(12)], id="two series"),
        pytest.param([*IDS[:9], "Pool", *IDS[9:]], id="one odd name"),
        pytest.param(
            [f"TCGA-{t[:2].upper()}-A{k}{t[-1].upper()}-01" for k, t in enumerate(TOWNS)],
            id="barcodes",
        ),
        pytest.param(
            [f"{k:03}" for k in np.random.default_rng(0).permutation(24)], id="padded numbers"
        ),
        pytest.param([str(5000 - 37 * k) for k in range(24)], id="numbers"),
    ],
)
@pytest.mark.parametrize("axis", ["rows", "columns"])
def test_samples_of_any_form_are_kept_and_a_gene_length_is_not(samples, axis):
    table = make_table(samples)
    cells = table.T
    cells.insert(0, "Length", np.arange(30) * 7919 % 5000 + 300)
    (cells if axis == "columns" else cells.T).to_csv("table.csv")
    assert_same_table(read_first_table("table.csv", samples=axis), table)
    assert_same_table(read_first_table("table.csv", make_companion(samples[:-2])), table)


def test_annotation_that_two_files_share_is_not_a_sample():
    for name, prefix in (("a.csv", "gene"), ("b.csv", "protein")):
        make_table(prefix=prefix).T.assign(Length=np.arange(30) * 99 + 300).to_csv(name)
    assert read_first_table("a.csv", "b.csv").index.tolist() == IDS


@pytest.mark.parametrize(
    "features, heading, second_samples",
    [
        ([f"gene{k}" for k in range(40)], None, TOWNS),
        ([f"X{k}" for k in range(40)], "Hugo_Symbol", TOWNS),
        ([f"X{k}" for k in range(40)], None, [f"MS_{label}" for label in IDS]),
        (
            [f"{town[:3].upper()}{town[-1].upper()}{k}" for k in range(3) for town in TOWNS],
            None,
            [f"T{k}" for k in range(24)],
        ),
    ],
    ids=["named as features", "heading", "IDs under a prefix", "gene symbols"],
)
def test_shared_features_are_never_taken_for_samples(features, heading, second_samples):
    for name, samples in (("a.csv", IDS), ("b.csv", second_samples)):
        table = make_table(samples, len(features)).set_axis(features, axis=1)
        table.T.to_csv(name, index_label=heading)
    with pytest.raises(ValueError, match="Cannot infer.*samples, id_pattern or ids"):
        read_first_table("a.csv", "b.csv")


def test_row_numbers_that_two_files_share_do_not_link_their_samples():
    for name, samples in (("a.csv", IDS), ("b.csv", IDS[::-1]), ("c.csv", TOWNS)):
        table = make_table(samples, prefix=name[0]).rename_axis("SampleID").reset_index()
        table.to_csv(name, index_label="Index")
    study = jofc.Study(["a.csv", "b.csv"], measure="ranks")
    assert study.Ds[1].index.tolist() == IDS[::-1]
    with pytest.raises(ValueError, match="share no sample"):
        jofc.Study(["a.csv", "c.csv"], measure="ranks", samples="rows")


def test_numeric_ids_under_an_unknown_heading_need_a_layout_or_ids():
    rings = np.random.default_rng(0).permutation(900)[:24] + 1000
    table = make_table(rings.astype(str), 3).set_axis(["mass", "wing", "tarsus"], axis=1)
    table.to_csv("birds.csv", index_label="ring")
    with pytest.raises(ValueError, match="labels or values. Choose with layout="):
        read_first_table("birds.csv", samples="rows")
    assert_same_table(read_first_table("birds.csv", samples="rows", layout="labelled"), table)
    assert_same_table(read_first_table("birds.csv", make_companion(table.index)), table)


def test_small_clinical_table_keeps_every_numeric_column():
    table = make_table(n_features=4).set_axis(["age", "bmi", "ldl", "hdl"], axis=1)
    table["age"] = table.age.round()
    cells = table.copy()
    cells.insert(1, "sex", ["F", "M"] * 12)
    cells.to_csv("clinic.csv")
    assert_same_table(read_first_table("clinic.csv", samples="rows"), table)


def test_second_table_after_the_first_is_left_out():
    table = make_table()
    notes = "END\nname,mass,time\n" + "".join(f"gene{k},{k}.5,1.25\n" for k in range(30))
    Path("table.csv").write_text(table.T.to_csv() + notes)
    assert_same_table(read_first_table("table.csv", samples="columns"), table)


@pytest.mark.parametrize("axis", ["rows", "columns"])
@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda cells: [*cells[:7], "<LOD", *cells[8:]], "row 6, column 8: '<LOD' is not a number"),
        (lambda cells: cells[:-3], r"row 6: expected \d+ cells"),
        (lambda cells: [*cells, "1.5"], r"row 6: expected \d+ cells"),
        (lambda cells: [*cells[:7], '"1,5"', *cells[8:]], "row 6, column 8: '1,5' has a comma"),
    ],
    ids=["text", "short", "long", "comma"],
)
def test_damaged_row_is_refused_with_its_position_in_the_file(axis, damage, message):
    table = make_table() if axis == "rows" else make_table().T
    table.insert(0, "note", "x")
    lines = ["A title", *table.to_csv().splitlines()]
    lines[5] = ",".join(damage(lines[5].split(",")))
    Path("table.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=f"table.csv: {message}"):
        read_first_table("table.csv", samples=axis)


def test_mark_is_a_doubt_only_if_every_number_fits_thousands():
    def read(*cells):
        """Read a tab-separated table whose first feature has these two cells."""
        Path("counts.tsv").write_text("gene\tS1\tS2\ng1\t{}\t{}\ng2\t7\t12\n".format(*cells))
        return jofc.read_measurements("counts.tsv").iloc[0].tolist()

    assert read("95.123", "20345") == [95.123, 20345]
    assert read("95.123", "0.5") == [95.123, 0.5]
    with pytest.raises(ValueError, match="row 2, column 2: '95.123' may mean thousands"):
        read("95.123", "1.500")


def test_cells_are_converted_as_python_converts_them():
    cells = ["1e-300", "-.5", "+7.", " 3 ", "1.5E+3", "0.1234567890123456789", "9" * 25, "NA", "-"]
    Path("table.csv").write_text("gene,a,b\n" + "".join(f"x,{cell},0\n" for cell in cells))
    expected = [*map(float, cells[:-2]), np.nan, np.nan]
    assert_array_equal(jofc.read_measurements("table.csv").a, expected)


def test_samples_that_a_sheet_lacks_are_left_out_if_they_have_another_form():
    table = make_table([*IDS[:12], "QC1", "QC2", *IDS[12:], "QC3"])
    table.to_csv("table.csv")
    pd.DataFrame({"sample": IDS, "plate": ["A", "B"] * 12}).to_csv("sheet.csv", index=False)
    study = jofc.Study(["table.csv"], measure="ranks", sheets=["sheet.csv"])
    assert study.groups("sheet.csv").index.tolist() == IDS
    assert study.left_out["table.csv"]["rows"] == ["QC1", "QC2", "QC3"]


def test_sheet_in_sections_gives_the_section_with_the_column():
    lines = ["[Header]", "RunName,test", "", "[Reads]", "151", "", "[Data]", "Lane,Sample_ID,Index"]
    lines += [f"{1 + number // 12},{label},ACGT" for number, label in enumerate(IDS)]
    lines += ["[Cloud_Data]", "Sample_ID,Project,Library,Kit", *(f"{label},p,l,k" for label in IDS)]
    Path("sheet.csv").write_text("\n".join(lines))
    study = jofc.Study([make_table()], measure="ranks", sheets=["sheet.csv::Lane"])
    assert study.groups("sheet.csv::Lane").tolist() == ["1"] * 12 + ["2"] * 12
    assert set(study.groups("sheet.csv::Project")) == {"p"}


@pytest.mark.parametrize("column", ["PATIENT_ID", "Patient Identifier"])
def test_sheet_under_comment_rows_has_the_names_of_both_headers(column):
    patients = [f"P{number // 2}" for number in range(24)]
    lines = [
        "#Patient Identifier\tSample\tSite",
        "#STRING\tSTRING\tSTRING",
        "PATIENT_ID\tSAMPLE_ID\tSITE",
    ]
    lines += [f"{patient}\t{label}\tskin" for patient, label in zip(patients, IDS, strict=True)]
    Path("sheet.txt").write_text("\n".join(lines))
    study = jofc.Study([make_table()], measure="ranks", samples="rows")
    assert study.groups(f"sheet.txt::{column}").tolist() == patients


@pytest.mark.parametrize("form", ["rows", "columns", "numbered", "frame"])
@pytest.mark.parametrize("numeric_columns", [["depth"], []])
def test_gower_uses_categories_as_in_python(form, numeric_columns):
    rng = np.random.default_rng(0)
    sites = make_table(n_features=len(numeric_columns)).set_axis(numeric_columns, axis=1)
    sites["soil"] = rng.choice(["clay", "sandy loam", "peat"], 24)
    sites["shaded"] = rng.random(24) < 0.5
    sites["cover"] = rng.choice(["few", "many", None], 24)
    tables = {"rows": sites, "columns": sites.T, "numbered": sites.reset_index(names="site")}
    tables.get(form, sites).to_csv("sites.csv")
    source = sites if form == "frame" else "sites.csv"
    study = jofc.Study([source, make_companion()], measure="gower")
    assert_allclose(study.Ds[0], jofc.dissimilarity(sites, "gower"))


def test_frames_may_have_their_ids_anywhere_and_are_not_changed():
    table = make_table()
    with_column = table.reset_index(names="sample").assign(site="north")
    original = with_column.copy()
    for frame in (table, table.T, with_column, with_column.set_axis(np.arange(24) * 2)):
        assert_same_table(read_first_table(frame, make_companion()), table)
    pd.testing.assert_frame_equal(with_column, original)
    assert not with_column.attrs


def test_frames_may_be_matrices_or_unlabelled():
    table = make_table()
    D = jofc.dissimilarity(table)
    study = jofc.Study([D, table], new=[D[:2] + 1, table[:2]], measure="euclidean")
    assert study.files == ["table1", "table2"]
    assert study.measurements[0] is None
    assert_allclose(study.Ds[0], study.Ds[1])
    counts = pd.DataFrame(np.random.default_rng(0).poisson(500, (24, 9)))
    assert_array_equal(read_first_table(counts, samples="rows"), counts)
    with pytest.raises(ValueError, match="table1 has shape.*measure='ranks'"):
        jofc.Study([table])


@pytest.mark.parametrize("signature", [b"PAR1\x15", b"\x89HDF\r\n"])
def test_parquet_and_h5ad_are_refused_with_the_advice_to_pass_a_frame(signature):
    Path("table.bin").write_bytes(signature + bytes(50))
    with pytest.raises(ValueError, match="DataFrame to jofc.Study"):
        read_first_table("table.bin")


def test_new_tables_are_compared_on_the_features_in_common():
    training = make_table()
    new = make_table(["N1", "N2", "N3"], seed=2)
    cells = new.drop(columns="gene4").assign(gene9=np.nan, gene99=1.5).iloc[:, ::-1]
    cells.T.assign(symbol="ABC").to_csv("new.csv")
    study = jofc.Study([training], new=["new.csv"], measure="ranks", samples="rows")
    common = training.columns.drop(["gene4", "gene9"])
    assert_allclose(study.Ds[0], jofc.dissimilarity(training[common], "ranks"))
    assert_allclose(study.Rs[0], jofc.dissimilarity(new[common], "ranks", to=training[common]))
    assert study.left_out["table1"]["columns"] == ["gene4", "gene9"]
    assert study.left_out["new.csv"] == {"rows": ["gene99", "gene9"], "columns": ["symbol"]}


def test_single_new_sample_is_told_from_the_annotation_of_its_training_table():
    for name, samples in (("old.csv", IDS), ("new.csv", ["N1"])):
        make_table(samples).T.assign(Length=np.arange(30) + 300).to_csv(name)
    study = jofc.Study(["old.csv"], new=["new.csv"], measure="ranks", samples="columns")
    assert study.Rs[0].index.tolist() == ["N1"]


@pytest.mark.parametrize(("command", "limit"), [("audit", 10_000), ("pair", 20_000)])
def test_size_limit_is_checked_before_any_distance(command, limit, monkeypatch, capsys):
    monkeypatch.setattr("jofc.io.study.dissimilarity", pytest.fail)
    make_table([f"S{number}" for number in range(limit + 1)], 2).to_csv("large.csv")
    options = ["--measure", "ranks", "--samples", "rows", "--out", "out"]
    assert main([command, "large.csv", "large.csv", *options]) == 1
    assert f"{limit + 1:,} samples; the limit is {limit:,}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "features",
    [
        "IFNg IL-2 IL-4 IL-5 IL-6 IL-7 IL-8 IL-10 IL-13 IL-17 TNFa VEGF",
        "CD3 CD4 CD8 CD14 CD16 CD19 CD25 CD38 CD56 HLA-DR",
        "C14:0 C16:0 C16:1 C18:0 C18:1 C18:2 C18:3 C20:0 C20:4 EPA DHA",
    ],
    ids=["cytokines", "surface markers", "fatty acids"],
)
def test_feature_names_with_and_without_digits_are_all_kept(features):
    names = features.split()
    table = make_table(n_features=len(names)).set_axis(names, axis=1)
    table.to_csv("panel.csv", index_label="Sample")
    assert_same_table(read_first_table("panel.csv", samples="rows"), table)


def test_sample_with_atypical_name_is_kept_if_its_values_correlate():
    table = make_counts(DESIGN_IDS)
    table.T.to_csv("counts.csv", index_label="gene")
    assert_same_table(read_first_table("counts.csv", samples="columns"), table)
    assert_same_table(read_first_table("counts.csv", make_companion(DESIGN_IDS[:-1])), table)


@pytest.mark.parametrize("index", [0, 2, -1])
def test_one_large_sample_among_word_names_is_kept(index):
    table = make_counts(TISSUES)
    table.iloc[index] *= 12
    table.T.to_csv("counts.csv", index_label="gene")
    assert_same_table(read_first_table("counts.csv", samples="columns"), table)


@pytest.mark.parametrize("options", [{"samples": "columns"}, {"id_pattern": r"GSM\d+"}])
def test_geo_matrix_has_numeric_probes_below_numeric_preamble_rows(options):
    accessions = [f"GSM{10230 + k}" for k in range(12)]
    table = make_table(accessions).set_axis([str(7892501 + k) for k in range(30)], axis=1)
    preamble = {
        "title": [f"tumor {label}" for label in IDS[:12]],
        "geo_accession": accessions,
        "status": ["Public on Jan 01 2010"] * 12,
        "channel_count": [1] * 12,
        "taxid_ch1": [9606] * 12,
        "data_row_count": [30] * 12,
    }
    lines = ['!Series_title\t"A study, of things"', '!Series_platform_taxid\t"9606"', ""]
    for name, cells in preamble.items():
        lines.append("\t".join([f"!Sample_{name}", *(f'"{cell}"' for cell in cells)]))
    matrix = table.T.to_csv(sep="\t", index_label="ID_REF")
    lines += ["!series_matrix_table_begin", *matrix.splitlines(), "!series_matrix_table_end"]
    Path("series.txt").write_text("\n".join(lines))
    assert_same_table(read_first_table("series.txt", **options), table)


def test_mwtab_metabolite_table_under_its_own_header_is_left_out():
    table = make_table(IDS[:12], n_features=10).set_axis(TOWNS[:10], axis=1)
    header, *rows = table.T.to_csv(sep="\t", index_label="Samples").splitlines()
    lines = ["VERSION\t1", *(f"SUBJECT_SAMPLE_FACTORS\t-\t{label}\tWT" for label in table.index)]
    lines += ["MS_METABOLITE_DATA_START", header, "Factors" + "\tGenotype:WT" * 12, *rows]
    lines += ["MS_METABOLITE_DATA_END", "METABOLITES_START", "name\tmoverz\tri\tri_type\tpubchem"]
    lines += [f"{name}\t{70 + k}\t{2000 + k}\tFiehn\t{k}" for k, name in enumerate(table)]
    Path("mwtab.txt").write_text("\n".join([*lines, "METABOLITES_END"]))
    assert_same_table(read_first_table("mwtab.txt", samples="columns"), table)
    assert_same_table(jofc.read_measurements("mwtab.txt").T, table)


@pytest.mark.parametrize("prefix", ["__", ""])
def test_htseq_counters_are_not_features(prefix):
    table = make_counts(n_features=24).set_axis(TOWNS, axis=1)
    names = ["no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"]
    counters = [prefix + name for name in names]
    table.assign(**dict.fromkeys(counters, 123456)).T.to_csv("counts.tsv", sep="\t")
    study = jofc.Study(["counts.tsv"], measure="ranks", samples="columns")
    assert_same_table(study.measurements[0], table)
    assert study.left_out["counts.tsv"]["rows"] == counters


@pytest.mark.parametrize("axis", ["rows", "columns"])
def test_numeric_class_label_is_not_a_feature(axis):
    table = make_counts(n_features=24).set_axis(TOWNS, axis=1)
    cells = table.copy()
    cells.insert(0, "Label", [0] * 12 + [1] * 12)
    (cells if axis == "rows" else cells.T).to_csv("table.csv", index_label="Sample")
    assert_same_table(read_first_table("table.csv", samples=axis), table)


def test_feature_that_is_half_below_the_detection_limit_is_an_error():
    cells = make_table().T.astype(object)
    cells.iloc[10, :12] = "<LOD"
    cells.to_csv("table.csv")
    with pytest.raises(ValueError, match="row 12, column 2: '<LOD' is not a number"):
        read_first_table("table.csv", samples="columns")


def test_groups_with_one_quantity_word_are_not_quantities():
    samples = [f"{region}_{k}" for region in ("Bay_area", "Marin_county") for k in range(1, 5)]
    table = make_counts(samples)
    table.T.to_csv("table.csv")
    assert_same_table(read_first_table("table.csv", samples="columns"), table)


def test_maxquant_quantity_is_selected_among_design_names():
    quantities = ["Peptides", "Unique peptides", "Intensity", "iBAQ", "LFQ intensity"]
    tables = {
        quantity: make_counts([f"{quantity} {label}" for label in DESIGN_IDS], seed=seed)
        for seed, quantity in enumerate(quantities)
    }
    pd.concat(tables.values()).T.assign(id=range(60)).to_csv("groups.tsv", sep="\t")
    expected = tables["LFQ intensity"]
    assert_same_table(read_first_table("groups.tsv", make_companion(expected.index)), expected)
    table = read_first_table("groups.tsv", id_pattern="^LFQ intensity (.+)$")
    assert_same_table(table, expected.set_axis(DESIGN_IDS))


def test_bracken_counts_are_separated_from_their_fractions():
    counts = make_counts([f"{label}.bracken_num" for label in IDS])
    fractions = (counts / 1e5).set_axis([f"{label}.bracken_frac" for label in IDS])
    cells = pd.concat([counts.astype(object), fractions]).sort_index().T
    cells.insert(0, "taxonomy_id", np.arange(60) * 7 + 500)
    cells.insert(1, "taxonomy_lvl", "S")
    cells.to_csv("bracken.tsv", sep="\t", index_label="name")
    assert_same_table(read_first_table("bracken.tsv", make_companion(counts.index)), counts)
    with pytest.raises(ValueError, match="several quantities"):
        read_first_table("bracken.tsv", samples="columns")


def test_shared_uniprot_accessions_do_not_determine_the_sample_axis():
    accessions = [f"{'PQO'[k % 3]}{10000 + 311 * k}" for k in range(30)]
    for name, prefix in (("a.csv", "T"), ("b.csv", "Tumor_")):
        table = make_table([f"{prefix}{k}" for k in range(12)]).set_axis(accessions, axis=1)
        table.T.to_csv(name, index_label="Accession")
    with pytest.raises(ValueError, match="Cannot infer.*samples, id_pattern or ids"):
        read_first_table("a.csv", "b.csv")


@pytest.mark.parametrize("measure", ["ranks", "gower"])
def test_repeated_sample_labels_are_not_replaced_by_the_first_feature(measure):
    table = make_table(["case", "control"] * 12)
    table.to_csv("table.csv")
    for source, layout in ((table, None), ("table.csv", "labelled")):
        with pytest.raises(ValueError, match="repeats the labels 'case', 'control'"):
            read_first_table(source, measure=measure, samples="rows", layout=layout)


def test_repeated_feature_labels_are_not_replaced_by_the_first_sample():
    table = make_table().set_axis(["left", "right"] * 15, axis=1)
    assert_same_table(read_first_table(table, samples="rows"), table)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"files": Path("a.csv")}, "files must be a list"),
        ({"files": [np.ones((50, 9))]}, "table1 must be a path or a DataFrame; got ndarray"),
        ({"files": [pd.DataFrame()]}, "table1: it holds no numbers"),
        ({"files": [pd.DataFrame()], "measure": None}, "table1 is empty"),
        ({"new": make_table()}, "new must be a list; got DataFrame"),
        ({"new": None}, "new must be a list; got NoneType"),
        ({"sheets": "sheet.csv"}, "sheets must be a list; got str"),
        ({"ids": IDS}, "sheet must be a path; got list"),
    ],
)
def test_study_refuses_invalid_file_arguments(arguments, message):
    defaults = {"files": [make_table()], "measure": "ranks", "samples": "rows"}
    with pytest.raises(ValueError, match=message):
        jofc.Study(**defaults | arguments)


def test_study_methods_refuse_unusable_sheets():
    study = jofc.Study([make_table()], measure="ranks", samples="rows")
    Path("sheet.csv").write_text("run,1\ndate,today\ngroup\nS001\n")
    with pytest.raises(ValueError, match="sheet must be a path; got DataFrame"):
        study.groups(make_table())
    with pytest.raises(ValueError, match="sheet.csv needs two columns"):
        study.groups("sheet.csv::group")
    with pytest.raises(ValueError, match="two files; got 1"):
        study.known("sheet.csv")

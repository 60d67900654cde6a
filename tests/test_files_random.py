"""Seeded property tests of the readers: round trips, and files with random corruption."""

import csv
import io
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from jofc import read_dissimilarity, read_new_objects
from tests.test_files import (
    FIXTURE_LABELS,
    MATRIX_DIRECTORY,
    MATRIX_FILENAMES,
    TEXT_FILENAMES,
    assert_table_equal,
)

TABLE_LAYOUTS = ["labelled", "header", "row-labels", "unlabelled"]
# For each shape of a square matrix: whether a file holds the entry in row i and column j.
MASK_FUNCTIONS = {
    "full": lambda i, j: i >= 0,
    "lower": np.greater_equal,
    "lower, no diagonal": np.greater,
    "upper": np.less_equal,
    "upper, no diagonal": np.less,
}
# The shape "new" is a rectangular table of new objects.
LAYOUTS_AND_SHAPES = [
    *product([*TABLE_LAYOUTS, "pairs", "phylip"], MASK_FUNCTIONS),
    *product([*TABLE_LAYOUTS, "pairs"], ["new"]),
]


class GeneratedTable(NamedTuple):
    """A random table, and the rows of cells that represent it in a file."""

    values: np.ndarray
    row_labels: list[str]
    column_labels: list[str]
    rows: list[list[str]]
    n_header_rows: int


def generate_table(rng, layout, shape, use_integers):
    """Return a random table of distances, formatted in ``layout`` and ``shape``."""
    n_objects = rng.integers(5, 9)
    distances = squareform(pdist(rng.normal(size=(2 * n_objects, 2))) + 0.1)
    distances = np.ceil(distances * 20) if use_integers else distances.round(4)
    column_labels = [f"o{index}" for index in rng.permutation(n_objects)]
    if shape == "new":
        values = distances[n_objects + 1 :, :n_objects]
        row_labels = [f"new{index}" for index in range(n_objects - 1)]
        mask = np.ones(values.shape, dtype=bool)
    else:
        values = distances[:n_objects, :n_objects]
        row_labels = column_labels
        mask = MASK_FUNCTIONS[shape](*np.indices(values.shape))

    if layout == "pairs":
        body = [
            [row_labels[i], column_labels[j], f"{values[i, j]:g}"] for i, j in np.argwhere(mask)
        ]
        header_rows = [["from", "to", "distance"]] if rng.integers(2) else []
    else:
        body = [
            [f"{value:g}" for value in row[row_mask]]
            for row, row_mask in zip(values, mask, strict=True)
        ]
        if layout in ("labelled", "row-labels", "phylip"):
            body = [[label, *row] for label, row in zip(row_labels, body, strict=True)]
        header_rows_by_layout = {
            "labelled": [["id", *column_labels]],
            "header": [column_labels],
            "phylip": [[str(n_objects)]],
        }
        header_rows = header_rows_by_layout.get(layout, [])
    rows = header_rows + [row for row in body if row]
    return GeneratedTable(values, row_labels, column_labels, rows, len(header_rows))


def write_and_read(rng, path, rows, shape, **options):
    """Write ``rows`` with a random separator, and return the result of the reader for ``shape``."""
    separator = rng.choice(list(",;\t "))
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    read = read_new_objects if shape == "new" else read_dissimilarity
    return read(path, **options)


@pytest.mark.parametrize("layout, shape", LAYOUTS_AND_SHAPES)
def test_round_trip_of_every_layout_and_shape(layout, shape, tmp_path, seeds=range(4)):
    lacks_row_labels = layout == "unlabelled" or (shape == "new" and layout == "header")
    lacks_column_labels = layout == "unlabelled" or (shape == "new" and layout == "row-labels")
    for seed in seeds:
        rng = np.random.default_rng(seed)
        table = generate_table(rng, layout, shape, use_integers=seed % 2)
        row_labels = None if lacks_row_labels else table.row_labels
        column_labels = None if lacks_column_labels else table.column_labels
        for given_layout in (None, layout):
            frame = write_and_read(rng, tmp_path / "m", table.rows, shape, layout=given_layout)
            if layout == "pairs":
                frame = frame.loc[row_labels, column_labels]
            assert_table_equal(frame, table.values, row_labels, column_labels)


def corrupt_rows(rng, rows):
    """Return ``rows`` with one random cell or row corrupted, and the index of that row."""
    row_index = rng.choice([0, 1, len(rows) - 1, rng.integers(len(rows))])
    row = rows[row_index]
    cell_index = rng.choice([0, rng.integers(len(row))])
    replacements = [
        [row[:cell_index] + ["oops"] + row[cell_index + 1 :]],  # text in a cell
        [row[:cell_index] + row[cell_index + 1 :]],  # deleted cell
        [row[: cell_index + 1] + row[cell_index:]],  # duplicated cell
        [row[: max(cell_index, 1)]],  # truncated row
        [row, row],  # duplicated row
        [],  # deleted row
    ]
    replacement = replacements[rng.integers(len(replacements))]
    return rows[:row_index] + replacement + rows[row_index + 1 :], row_index


def assert_matches_listed_pairs(frame, table, corrupted_rows, seed):
    """Assert that ``frame`` has exactly the valid pairs, and that no malformed pair became NaN."""
    context = (seed, corrupted_rows)
    values = frame.to_numpy()
    valid_rows = [row for row in corrupted_rows if len(row) == 3 and row[2][0].isdigit()]
    for row_label, column_label, cell in valid_rows:
        assert frame.loc[row_label, column_label] == float(cell), context
    assert set(values[values > 0]) <= {float(cell) for _, _, cell in valid_rows}, context
    n_pairs = len(table.rows) - table.n_header_rows
    has_malformed_pair = len(valid_rows) < n_pairs and len(corrupted_rows) == len(table.rows)
    if has_malformed_pair:
        assert not np.isnan(values).any(), context


def assert_one_object_removed_or_repeated(frame, table, corrupted_rows, shape, seed):
    """Assert that ``frame`` differs from ``table`` only by a deleted or duplicated row's object."""
    context = (seed, corrupted_rows)
    assert len(corrupted_rows) != len(table.rows), context
    if shape == "new":
        n_columns = table.values.shape[1]
        body = corrupted_rows[table.n_header_rows :]
        expected = np.array([row[-n_columns:] for row in body], float)
    elif shape.startswith("upper"):
        expected = table.values[1:, 1:]
    else:
        expected = table.values[:-1, :-1]
    assert np.array_equal(frame.to_numpy(), expected), context


@pytest.mark.parametrize("layout, shape", LAYOUTS_AND_SHAPES)
def test_corrupted_table_is_parsed_as_written_or_rejected(layout, shape, tmp_path, seeds=range(30)):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        # In an unlabelled table of integers, the first row and column could be labels.
        use_integers = seed % 2 and layout != "unlabelled"
        table = generate_table(rng, layout, shape, use_integers)
        corrupted_rows, row_index = corrupt_rows(rng, table.rows)
        if shape == "new" and layout in ("header", "row-labels") and row_index == 0:
            first_row = corrupted_rows[0]
            is_one_cell_short = len(first_row) == len(table.rows[0]) - 1
            if is_one_cell_short and (table.n_header_rows or first_row == table.rows[0][1:]):
                continue  # R writes a header in this way
        try:
            frame = write_and_read(rng, tmp_path / "m", corrupted_rows, shape)
        except ValueError as error:
            assert error.__cause__ is None  # a cause would be an unexpected exception in a parser
            continue
        if layout == "pairs":
            assert_matches_listed_pairs(frame, table, corrupted_rows, seed)
        elif not np.array_equal(frame.to_numpy(), table.values):
            assert_one_object_removed_or_repeated(frame, table, corrupted_rows, shape, seed)


def generate_labels(rng, n_labels):
    """Return distinct labels in random order: either special strings or integers."""
    special_labels = [*FIXTURE_LABELS, "1.10", "1e3", "a,b", 'say "x"', "=A1", "x;y", "Site 1"]
    special_labels += ["nan", "-", "#4"]
    plain_labels = [f"o{index}" for index in range(n_labels - 10)]
    pools = [special_labels + plain_labels, range(1, n_labels + 1), range(400, 700)]
    pool = pools[rng.integers(len(pools))]
    return [str(label) for label in rng.permutation(pool)[:n_labels]]


def format_csv(rng, rows):
    """Return ``rows`` as text with random quoting, separator, and byte-order mark or title."""
    buffer = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    separator = rng.choice(list(",;\t"))
    csv.writer(buffer, delimiter=separator, quoting=int(quoting)).writerows(rows)
    return rng.choice(["", "\ufeff", "A title\n\n"]) + buffer.getvalue()


def test_matrix_round_trip_with_special_labels_and_missing_values(write_file, seeds=range(150)):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        n_objects = rng.choice([3, 4, 5, 9, 45])
        labels = generate_labels(rng, n_objects)
        condensed = pdist(rng.normal(size=(n_objects, 2))) * 10.0 ** rng.integers(-20, 20)
        if seed % 2:
            condensed = rng.integers(0, 5, len(condensed)).astype(float)
        condensed[1:][rng.random(len(condensed) - 1) < 0.1] = np.nan
        D = squareform(condensed)
        cells = np.where(np.isnan(D), rng.choice(["", "NA"]), D.astype(object))
        mask_function = list(MASK_FUNCTIONS.values())[rng.integers(len(MASK_FUNCTIONS))]
        mask = mask_function(*np.indices(D.shape))

        is_pair_list = seed % 3 == 0
        if is_pair_list:
            rows = [["from", "to", "distance"]]
            rows += [[labels[i], labels[j], cells[i, j]] for i, j in np.argwhere(mask)]
        else:
            column_order = rng.permutation(n_objects)
            cells = np.where(mask, cells, "")
            rows = [[rng.choice(["", "id"]), *(labels[index] for index in column_order)]]
            rows += [[label, *row[column_order]] for label, row in zip(labels, cells, strict=True)]
        frame = read_dissimilarity(write_file(format_csv(rng, rows)))
        if is_pair_list:
            frame = frame.loc[labels, labels]
        assert_table_equal(frame, D, labels, labels)


def test_new_objects_round_trip_with_special_labels(write_file, seeds=range(100)):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        n_training = rng.choice([2, 3, 4, 9])
        n_new = rng.choice([1, 2, n_training, 45])
        new_labels = generate_labels(rng, n_new)
        training_labels = generate_labels(rng, n_training)
        shape = (n_new, n_training)
        R = rng.random(shape) if seed % 2 else rng.integers(0, 5, shape)
        corner = rng.choice(["", "id"]) if max(shape) > 2 else "id"
        if seed % 3 == 0:
            rows = [["new", "training", "distance"]]
            rows += [
                [new_labels[i], training_labels[j], R[i, j].item()] for i, j in np.ndindex(shape)
            ]
        else:
            rows = [[corner, *training_labels]]
            rows += [[label, *row] for label, row in zip(new_labels, R.tolist(), strict=True)]
        frame = read_new_objects(write_file(format_csv(rng, rows)))
        assert_table_equal(frame, R, new_labels, training_labels)


@pytest.mark.parametrize("name", MATRIX_FILENAMES)
def test_corrupted_file_gives_float_table_or_value_error(name, write_file, n_trials=12):
    rng = np.random.default_rng(0)
    content = (MATRIX_DIRECTORY / name).read_bytes()
    for _ in range(n_trials):
        offset = rng.integers(len(content))
        noise = bytes(rng.choice(list(b'0123456789,;."\t\n x-'), 2).tolist())
        n_deleted = rng.integers(9)
        corrupted_content = content[:offset]  # a binary file is only truncated
        if name in TEXT_FILENAMES:
            corrupted_content += noise + content[offset + n_deleted :]
        for read in (read_dissimilarity, read_new_objects):
            try:
                frame = read(write_file(corrupted_content, name))
            except ValueError as error:
                assert name in str(error)
                assert "\n" not in str(error)
            else:
                assert (frame.dtypes == np.float64).all()


def iter_irregular_dissimilarities(rng, n_objects):
    """Yield condensed dissimilarities that are noisy, tied, sparse, tiny or far from metric."""
    distances = pdist(rng.normal(size=(n_objects, 3)))
    radii = rng.random(n_objects) ** 0.2
    noise = rng.normal(size=distances.shape)
    yield distances**2
    yield distances * 1e-200
    yield distances * np.exp(noise)
    yield 100 - 30 / (1 + distances)  # in the range of percent identities
    yield rng.random(distances.shape)
    yield np.clip(np.round(distances + noise), 1, 5)  # ratings
    yield np.ones_like(distances)
    for is_observed in (noise > 0.5, distances < 1.5, distances > 2):
        yield np.where(is_observed, distances, np.nan)
    yield squareform(radii[:, None] + radii, checks=False) + 0.01 * noise  # a star graph


def is_rejected_as_similarities(values, directory):
    """Return whether the matrix, saved without its diagonal, is rejected as similarities."""
    path = directory / "m.npy"
    np.save(path, np.where(np.eye(len(values)), np.nan, values))
    try:
        read_dissimilarity(path)
    except ValueError as error:
        return "seems to hold similarities" in str(error)
    return False


@pytest.mark.parametrize("n_objects", [3, 4, 6, 10, 30, 250])
def test_dissimilarities_are_not_rejected_as_similarities(n_objects, tmp_path):
    for seed in range(3 if n_objects > 30 else 20):
        for condensed in iter_irregular_dissimilarities(np.random.default_rng(seed), n_objects):
            assert not is_rejected_as_similarities(squareform(condensed), tmp_path)


@pytest.mark.parametrize("n_objects", [20, 250])
def test_similarities_without_diagonal_are_rejected(n_objects, tmp_path):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        D = squareform(pdist(rng.normal(size=(n_objects, 3))))
        identities = 100 - 3 * D
        sparse_identities = np.where(D < 3, identities, np.nan)
        for similarities in (identities, np.exp(-D), 1e-200 / (1 + D), sparse_identities):
            assert is_rejected_as_similarities(similarities, tmp_path)

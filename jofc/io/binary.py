"""Readers for NumPy, MATLAB and spreadsheet files. They unpickle nothing and run no code."""

import io
import re
import threading
import warnings
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineWorkbook
from scipy.io import loadmat
from scipy.spatial.distance import squareform

from jofc.inputs.arrays import format_items
from jofc.inputs.matrix import check_size
from jofc.inputs.options import OptionError
from jofc.io.tables import align_columns
from jofc.io.text import DelimitedSource, ParseError, Table

_MAX_LOADED_BYTES = 2**26  # a larger .npy table of new objects stays memory-mapped
_MAX_LISTED_NAMES = 20  # variables or sheets in an error message
# catch_warnings is not thread-safe: two threads in it at once would leave warnings ignored.
_WARNING_FILTER_LOCK = threading.Lock()

# Names of MATLAB variables that hold labels.
_LABELS_NAME_PATTERN = re.compile(r"label|name|(^|_)ids?$", re.I)
_ROW_LABELS_NAME_PATTERN = re.compile(r"row|new", re.I)
_COLUMN_LABELS_NAME_PATTERN = re.compile(r"col|train", re.I)
_SQUARE_LABELS_NAME_PATTERN = re.compile(r"labels$", re.I)

# Patterns for the XML of an .xlsx sheet. A cell's attributes may be in any order, and elements may
# have a namespace prefix.
# A formula's cell. The group "value" is None if there is no <v> element, and "" if that is empty.
_FORMULA_CELL_PATTERN = re.compile(
    r"<(?:\w+:)?c(?P<attributes> [^>]*+)>\s*<(?:\w+:)?f\b[^>]*+(?:(?<=/)>|>[^<]*+<[^>]*+>)\s*"
    r"(?:<(?:\w+:)?v\b[^>]*+>\s*(?P<value>[^<]*))?"
)
_ADDRESS_PATTERN = re.compile(r' r="(\w+)"')
# The column letters of a cell that has content, and the row number of the last such cell.
_FILLED_COLUMN_PATTERN = re.compile(r' r="([A-Z]++)\d++"[^>/]*+>\s*+<[^/]')
_LAST_FILLED_ROW_PATTERN = re.compile(r'.* r="[A-Z]++(\d++)"[^>/]*+>\s*+<[^/]', re.S)

# A used range may have this many cells, however few are filled.
_MAX_SMALL_RANGE_CELLS = 2**21
# A larger one may be this many times as large as it is without its empty rows and columns...
_MAX_RANGE_TO_TABLE_RATIO = 10
# ...and may have this many cells for each that is filled.
_MAX_RANGE_CELLS_PER_FILLED_CELL = 2000


def read_npy(path: Path, square: bool) -> Table:
    """Read an .npy file as an unlabelled table, memory-mapped if it is large and not ``square``."""
    values = _to_matrix(np.load(path, mmap_mode="r", allow_pickle=False), square)
    if square or values.nbytes <= _MAX_LOADED_BYTES:
        values = np.array(values, dtype=np.float64)  # converting the type loads the file
    return Table(values, [], [])


def read_mat(path: Path, name: str | None, square: bool) -> Table:
    """Read the variable ``name`` of a .mat file, or its only matrix, and any labels beside it."""
    variables = _load_variables(path)
    labels_by_name = {}
    matrices = {}
    for key, variable in variables.items():
        labels = [] if key == name else _extract_labels(key, variable)
        if labels:
            labels_by_name[key] = labels
        elif variable.dtype.kind in "fiu" and variable.size > 1:
            matrices[key] = variable
    if not matrices:
        raise ParseError(
            "it has no real matrix. In MATLAB, unpack a struct; if sparse, use full()."
        )

    candidates = _list_candidate_matrices(matrices, square) if name is None else list(matrices)
    selected_name = _select_name("numeric matrices", candidates, name)
    values = _to_matrix(matrices[selected_name], square).astype(np.float64)
    row_labels = _select_labels(labels_by_name, values.shape, 0, square)
    column_labels = _select_labels(labels_by_name, values.shape, 1, square)
    if "labels" in labels_by_name and len(candidates) == 1 and not (row_labels or column_labels):
        n_labels = len(labels_by_name["labels"])
        n_rows, n_columns = values.shape
        raise ParseError(f"it has {n_labels} labels for a {n_rows} by {n_columns} matrix.")
    if square:
        return align_columns(values, row_labels, column_labels)
    return Table(values, row_labels, column_labels)


def read_workbook(path: Path, name: str | None) -> DelimitedSource:
    """Return the sheet ``name``, or the only table, as tab-separated lines for the text parsers."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
    sheets = {}
    uncomputed_addresses = {}
    for title in [name] if name in workbook.sheet_names else workbook.sheet_names:
        sheet_xml = _read_sheet_xml(path, title)
        _check_used_range(sheet_xml, title)
        uncomputed_addresses[title] = _find_uncomputed_formula(sheet_xml, path)
        del sheet_xml  # which is as large as the cells that are loaded next
        sheets[title] = workbook.get_sheet_by_name(title, load_merged_cells=False)
    # A sheet of one column holds notes.
    table_titles = [title for title, sheet in sheets.items() if sheet.width > 1]
    title = _select_name("sheets", table_titles or list(sheets), name)
    if uncomputed_addresses[title]:
        raise ParseError(
            f"the formula in {uncomputed_addresses[title]} of sheet {title!r} has no value. "
            "Open the workbook and save it."
        )
    rows = sheets[title].to_python(skip_empty_area=False, preserve_errors=True)
    lines = ["\t".join(map(_format_cell, row)) for row in rows]
    has_fractions = any(type(cell) is float and cell % 1 for row in rows for cell in row)
    return DelimitedSource(lambda: lines, "\t", is_decimal_mark_known=has_fractions)


def _load_variables(path: Path) -> dict[str, np.ndarray]:
    """Return the dense arrays of a .mat file by name."""
    # SciPy warns about the strings, tables and dates that it cannot load.
    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore"):
        content = loadmat(path, appendmat=False, spmatrix=False)
    return {
        name: variable
        for name, variable in content.items()
        if type(variable) is np.ndarray and name[0] != "_"
    }


def _extract_labels(name: str, variable: np.ndarray) -> list[str]:
    """Return the labels in a cell array, a char matrix or a vector named as labels, if any."""
    is_label_vector = _LABELS_NAME_PATTERN.search(name) and 1 in variable.shape
    if not (variable.dtype.kind in "OU" or is_label_vector):
        return []
    items = [np.ravel(item) for item in variable.ravel()]
    if any(item.size != 1 or item.dtype.kind not in "Ufiu" for item in items):
        return []
    return [item[0].strip() if item.dtype.kind == "U" else _format_cell(item[0]) for item in items]


def _list_candidate_matrices(matrices: dict[str, np.ndarray], square: bool) -> list[str]:
    """Return the matrices' names, without logical masks and wrong shapes unless none is left."""
    non_mask_names = [
        name for name, matrix in matrices.items() if matrix.dtype != np.uint8 or matrix.max() > 1
    ]
    names = non_mask_names or list(matrices)
    if square:
        return [name for name in names if _count_objects(matrices[name])] or names
    return names


def _select_labels(
    labels_by_name: dict[str, list[str]], shape: tuple[int, ...], axis: int, square: bool
) -> list[str]:
    """Return the labels for ``axis`` of a matrix, if any; raise ParseError if that is ambiguous."""
    patterns = (_ROW_LABELS_NAME_PATTERN, _COLUMN_LABELS_NAME_PATTERN)
    names = [
        name
        for name, labels in labels_by_name.items()
        if len(labels) == shape[axis] and not patterns[1 - axis].match(name)
    ]
    explicit_names = [
        name
        for name in names
        if patterns[axis].match(name) or (square and _SQUARE_LABELS_NAME_PATTERN.match(name))
    ]
    if explicit_names:
        names = explicit_names
    elif shape[axis] == 1:  # a single string is a note, unless it is named as labels
        names = [name for name in names if _LABELS_NAME_PATTERN.search(name)]
    if not names:
        return []

    labels = labels_by_name[names[0]]
    fits_either_axis = not square and not explicit_names and shape[0] == shape[1]
    if fits_either_axis or any(labels_by_name[name] != labels for name in names):
        expected_names = "'labels'" if square else "'row_labels' and 'column_labels'"
        raise ParseError(
            f"cannot infer what the variables {format_items(names)} label. "
            f"Save the labels as {expected_names}."
        )
    return labels


def _count_objects(values: np.ndarray) -> int:
    """Return the number of objects of a square or condensed matrix, or 0 for any other shape."""
    if values.shape == (len(values), len(values)):
        return len(values)
    n_objects = int((1 + (1 + 8 * values.size) ** 0.5) / 2)  # solves n (n - 1) / 2 = size
    is_condensed = values.size == max(values.shape) == n_objects * (n_objects - 1) // 2
    return n_objects if is_condensed else 0


def _to_matrix(values: np.ndarray, square: bool) -> np.ndarray:
    """Return ``values`` as a 2-D array, expanded if condensed; raise ParseError if impossible."""
    if values.dtype.kind not in "fiu":
        raise ParseError(f"it must hold real numbers; its type is {values.dtype}.")
    n_objects = _count_objects(np.atleast_1d(values)) if square else np.atleast_2d(values).shape[1]
    if not n_objects or not values.size or values.ndim not in (1, 2):
        expected_shape = "a square matrix or a condensed vector" if square else "an m by n table"
        raise ParseError(f"it must hold {expected_shape}; its shape is {values.shape}.")
    check_size(n_objects, "it")
    is_condensed = square and values.shape != (n_objects, n_objects)
    return squareform(values.ravel()) if is_condensed else np.atleast_2d(values)


def _select_name(kind: str, candidates: list[str], name: str | None) -> str:
    """Return ``name`` if it is a candidate, or if it is None the only candidate; else raise."""
    if name is None and len(candidates) == 1:
        return candidates[0]
    if name is not None and name in candidates:
        return name
    listing = format_items(candidates, _MAX_LISTED_NAMES)
    absent_name = "" if name is None else f", but not {name!r}"
    raise OptionError(f"it has the {kind} {listing}{absent_name}. Choose with ", "name=", ".")


def _format_cell(cell: object) -> str:
    """Return a cell as CSV text: a string quoted on one line, and an integer without ``.0``."""
    if not isinstance(cell, str):
        return str(cell).removesuffix(".0")
    if not cell:
        return ""
    escaped_text = re.sub(r"[\t\r\n]+", " ", cell).replace('"', '""')
    return f'"{escaped_text}"'


def _read_xlsx_part(path: Path, part_name: str) -> str:
    """Return the text of a part of an .xlsx archive, or "" if the workbook has no such part."""
    if not zipfile.is_zipfile(path):
        return ""
    part = zipfile.Path(path, f"xl/{part_name}")
    return part.read_text("utf-8") if part.exists() else ""


def _read_xml_attributes(path: Path, part_name: str) -> list[dict[str, str]]:
    """Return the attributes of every element in a part of an .xlsx archive."""
    xml = _read_xlsx_part(path, part_name)
    return [element.attrib for element in ElementTree.fromstring(xml).iter()] if xml else []


def _read_sheet_xml(path: Path, title: str) -> str:
    """Return the XML of the sheet ``title``, or "" if the workbook is not an .xlsx file."""
    # A sheet's part is named by a relationship ID, and not by the index of the sheet.
    elements = _read_xml_attributes(path, "workbook.xml")
    relationships = _read_xml_attributes(path, "_rels/workbook.xml.rels")
    sheet_attributes = [
        value for element in elements if element.get("name") == title for value in element.values()
    ]
    return "".join(
        _read_xlsx_part(path, relationship["Target"].removeprefix("/xl/"))
        for relationship in relationships
        if relationship.get("Id") in sheet_attributes
    )


def _find_uncomputed_formula(sheet_xml: str, path: Path) -> str:
    """Return the address of the sheet's first formula that was never computed, or else "".

    Such a formula has no cached value, or has 0 in a workbook that is marked for recalculation.
    An empty cached value counts as a result only in a cell of type "str".
    """
    if "f>" not in sheet_xml:  # the end of a formula's closing tag
        return ""
    needs_recalculation = 'fullCalcOnLoad="1"' in _read_xlsx_part(path, "workbook.xml")
    for match in _FORMULA_CELL_PATTERN.finditer(sheet_xml):
        attributes, value = match.groups()
        if 't="str"' in attributes:
            is_uncomputed = value is None
        else:
            is_uncomputed = not value or (needs_recalculation and value == "0")
        if is_uncomputed:
            address = _ADDRESS_PATTERN.search(attributes)
            return address[1] if address else "a cell"
    return ""


def _check_used_range(sheet_xml: str, title: str) -> None:
    """Raise ParseError if the used range, which calamine allocates in full, is huge but sparse.

    The range is computed from the cells, because <dimension> is optional and may be wrong.
    """
    last_row_match = _LAST_FILLED_ROW_PATTERN.match(sheet_xml)
    if not last_row_match:
        return
    last_row = int(last_row_match[1])
    cell_columns = _FILLED_COLUMN_PATTERN.findall(sheet_xml)
    filled_columns = set(cell_columns)
    last_column = max(filled_columns, key=_parse_column_number)
    n_range_cells = last_row * _parse_column_number(last_column)
    if n_range_cells <= _MAX_SMALL_RANGE_CELLS:
        return
    n_stored_rows = sheet_xml.count("row>")  # closing tags
    max_cells = min(
        _MAX_RANGE_TO_TABLE_RATIO * n_stored_rows * len(filled_columns),
        _MAX_RANGE_CELLS_PER_FILLED_CELL * len(cell_columns),
    )
    if n_range_cells > max_cells:
        raise ParseError(
            f"in sheet {title!r}, the used range extends to {last_column}{last_row}, but is "
            "nearly empty. Clear the cells outside the table."
        )


def _parse_column_number(letters: str) -> int:
    """Return the number of the column named ``letters``: 1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number

"""Opening of an input file: format detection, and errors that name the file."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jofc.inputs.options import OptionError
from jofc.io.binary import read_mat, read_npy, read_workbook
from jofc.io.text import DelimitedSource, ParseError, Table

_N_SIGNATURE_BYTES = 1000  # the start of a file, from which its format is detected
_GZIP_SIGNATURE = b"\x1f\x8b"
_MAT_SIGNATURE = b"MATLAB 5.0 MAT"
_NPY_SIGNATURE = b"\x93NUMPY"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP (.xlsx, .ods) and OLE (.xls)

# A gzip file is refused if it exceeds both limits. Real tables compress far less.
_MAX_DECOMPRESSED_BYTES = 2**27
_MAX_COMPRESSION_RATIO = 100

# By a pattern for the start of the file: what the format is, and how to convert it.
_UNSUPPORTED_FORMATS = {
    rb"MATLAB 7\.3": "a version 7.3 MATLAB file. In MATLAB, use save(..., '-v7')",
    rb"\x89HDF": (
        "an HDF5 file. Load it with h5py, or an .h5ad file with anndata.read_h5ad(...).to_df(), "
        "and pass a DataFrame to jofc.Study"
    ),
    rb"PK\x03\x04.{26}[ -~]*\.npy": "an .npz archive. Save its matrix alone, with numpy.save",
    rb"PK\x03\x04.{26}[-0-9a-f]{36}/": "a QIIME 2 artifact. Unpack it with qiime tools export",
    rb"[#\s]*Percent Identity|\s*1: .* 100\.00": "Clustal's similarities. Save 100 - s as CSV",
    rb"PAR1[\0-\x1f]|ARROW1": (
        "a Parquet or Arrow file. Load it with pandas, and pass the DataFrame to jofc.Study or "
        "save it with to_csv"
    ),
    rb"(RD[XA]\d\n)?X\n\0": "R data (.rds, .RData). In R, use write.csv(as.matrix(d), ...)",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, but not by gzip. Decompress it",
    rb"\W*#(?i:mega)\s": "a MEGA file. In MEGA, export the distances as CSV",
    rb"\W*#(?i:nexus)\s": "a Nexus file. Export its distances as PHYLIP or CSV",
    rb".*EDGE_WEIGHT_TYPE *:": "a TSPLIB file. Save the full matrix alone, as CSV",
    rb"\s*Distance Matrix\s+-{15}\s": "output of EMBOSS. Save its names and numbers as CSV",
}


@contextmanager
def open_table(path: Path, name: str | None, square: bool) -> Iterator[Table | DelimitedSource]:
    """Yield a file's content, and turn any error in the block into a ValueError naming the file.

    Parameters
    ----------
    path : Path
        A NumPy or MATLAB file, which gives a Table; or text or a workbook, which give a
        DelimitedSource.
    name : str or None
        The variable of a .mat file or the sheet of a workbook.
    square : bool
        Whether a binary file must hold a square or condensed matrix.
    """
    path.stat()  # outside the try block, so that a FileNotFoundError keeps its type
    with prefix_errors(path):
        try:
            yield _load_content(path, name, square)
        except ValueError:
            raise
        except Exception as error:  # third-party parsers raise almost any type on a damaged file
            raise ParseError(f"it is damaged, locked or too large for memory. {error}") from error


@contextmanager
def prefix_errors(name: object) -> Iterator[None]:
    """Prefix the message of any ValueError in the block with the ``name`` of a file."""
    try:
        yield
    except UnicodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OptionError as error:
        raise type(error)(f"{name}: {error.args[0]}", *error.args[1:]) from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _load_content(path: Path, name: str | None, square: bool) -> Table | DelimitedSource:
    """Detect the format of the file, and return the result of that format's reader."""
    if not path.is_file():  # a pipe cannot be read twice
        raise ParseError("it is not a regular file.")
    with path.open("rb") as file:
        is_compressed = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
    open_file: Any = gzip.open if is_compressed else open
    with open_file(path, "rb") as file:
        signature = file.read(_N_SIGNATURE_BYTES)
        _check_supported_format(signature)
        if is_compressed:
            _check_decompressed_size(file, path.stat().st_size)

    def iter_lines() -> Iterator[str]:
        """Yield the lines of the file, decoded as UTF-8."""
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            yield from file

    is_mat_version_4 = path.suffix.lower() == ".mat" and b"\0" in signature  # has no signature
    if signature.startswith(_MAT_SIGNATURE) or is_mat_version_4:
        return read_mat(path, name, square)
    if signature.startswith(_WORKBOOK_SIGNATURES):
        return read_workbook(path, name)
    if name is not None:
        raise OptionError("it has no variables or sheets to choose with ", "name=", ".")
    if signature.startswith(_NPY_SIGNATURE):
        return read_npy(path, square)
    return DelimitedSource(iter_lines)


def _check_supported_format(signature: bytes) -> None:
    """Raise ParseError with conversion advice if the file starts like an unsupported format."""
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, signature, re.S):
            raise ParseError(f"it is {description}.")


def _check_decompressed_size(file: Any, compressed_size: int) -> None:
    """Raise ParseError if the open gzip ``file`` decompresses to more than the limit."""
    max_bytes = max(_MAX_DECOMPRESSED_BYTES, _MAX_COMPRESSION_RATIO * compressed_size)
    if file.seek(max_bytes) == max_bytes:
        raise ParseError(
            f"it decompresses to more than the limit of {max_bytes:,} bytes. Decompress it first."
        )

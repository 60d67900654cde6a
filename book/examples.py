"""A Sphinx extension that adds imports to each docstring example, so that it runs when copied."""

import re
from typing import Any

IMPORT_STATEMENTS = {"np": "import numpy as np", "pd": "import pandas as pd", "jofc": "import jofc"}
DOCTEST_PROMPTS = (">>>", "... ")


def add_imports(
    app: Any, object_type: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Insert into the docstring ``lines`` the imports that its examples need.

    The signature is that of a handler of Sphinx's ``autodoc-process-docstring`` event.
    """
    code_indices = [index for index, line in enumerate(lines) if line.startswith(DOCTEST_PROMPTS)]
    if not code_indices:
        return
    code = " ".join(lines[index] for index in code_indices)
    used_names = set(re.findall(r"\b(\w+)\.", code))
    import_lines = [
        f">>> {statement}" for alias, statement in IMPORT_STATEMENTS.items() if alias in used_names
    ]
    first_index = code_indices[0]
    lines[first_index:first_index] = import_lines


def setup(app: Any) -> dict[str, bool]:
    """Register the extension with the Sphinx application ``app``."""
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-process-docstring", add_imports)
    return {"parallel_read_safe": True}

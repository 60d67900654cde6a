"""The README on the newest Python and packages. Slow, so it runs through `make test-newest`."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from book.pages import PROJECT_ROOT
from tests.test_install import run_command

TARGET_MINOR_VERSION = 15
DEPRECATIONS_AS_ERRORS = (
    "error::DeprecationWarning,error::FutureWarning,error::PendingDeprecationWarning"
)


def find_newest_python():
    """Return the path of the newest interpreter among this one, those on PATH and pyenv's."""
    pyenv_root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    directories = [*pyenv_root.glob("versions/*/bin"), *map(Path, os.get_exec_path())]
    candidates = [(sys.version_info.minor, sys.executable)]
    for directory in directories:
        if directory.name == "shims":
            continue
        for path in directory.glob("python3.*"):
            version_match = re.fullmatch(r"python3\.(\d+)", path.name)
            if version_match:
                candidates.append((int(version_match[1]), str(path)))
    _, executable = max(candidates)
    return executable


def test_readme_runs_without_deprecation_warnings(tmp_path):
    source_directory = tmp_path / "source"
    ignored_files = shutil.ignore_patterns(".*", "_build", "__pycache__")
    shutil.copytree(PROJECT_ROOT, source_directory, ignore=ignored_files)
    venv = tmp_path / "venv"
    python = os.environ.get("JOFC_NEWEST") or find_newest_python()
    if os.environ.get("CI"):
        minor_version = int(run_command(python, "-c", "import sys; print(sys.version_info.minor)"))
        assert minor_version >= TARGET_MINOR_VERSION, f"CI needs Python 3.{TARGET_MINOR_VERSION}"
    run_command(python, "-m", "venv", venv)
    run_command(venv / "bin/pip", "install", source_directory)

    readme = (PROJECT_ROOT / "README.md").read_text("utf-8").replace("\\\n", "")
    commands = [shlex.split(line) for line in re.findall(r"^jofc .*", readme, re.MULTILINE)]
    assert {command[1] for command in commands} == {"embed", "tradeoff", "match", "pair", "audit"}
    python_examples = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    commands += [["python", "-c", example] for example in python_examples]

    working_directory = tmp_path / "work"
    shutil.copytree(PROJECT_ROOT / "data", working_directory / "data")
    environment = os.environ | {"PYTHONWARNINGS": DEPRECATIONS_AS_ERRORS}
    for program, *arguments in commands:
        run_command(venv / "bin" / program, *arguments, cwd=working_directory, env=environment)

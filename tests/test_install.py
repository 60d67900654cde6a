"""The package as a user installs it. Slow, so it runs only through `make test-install`."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from book.pages import PROJECT_ROOT

TRAINING_FILES = ["data/example_a.csv", "data/example_b.csv"]
NEW_OBJECT_FILES = ["data/example_new_a.csv", "data/example_new_b.csv"]
KNOWN_PAIRS_FILE = "data/example_known.csv"
COMMAND_TIMEOUT = 900  # seconds

# Root ignores file permissions unless the command drops its capabilities.
UNPRIVILEGED_PREFIX = (
    ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
)


def run_command(*command, **options):
    """Run ``command``, assert that it succeeds, and return its standard output."""
    process = subprocess.run(
        command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT, **options
    )
    assert process.returncode == 0, f"{command}\n{process.stdout}\n{process.stderr}"
    return process.stdout


def create_source_repository(directory):
    """Create a new git repository in ``directory`` with the files of HEAD, and return its path.

    Never give pip this checkout: if it is a shallow clone, git spawns itself recursively.
    """
    directory.mkdir()
    archive_path = directory.parent / "source.tar"
    run_command("git", "archive", "--output", archive_path, "HEAD", cwd=PROJECT_ROOT)
    run_command("tar", "-xf", archive_path, cwd=directory)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "-m", "Source"]):
        run_command(*git, *arguments, cwd=directory)
    is_shallow = run_command("git", "rev-parse", "--is-shallow-repository", cwd=directory)
    assert is_shallow.strip() == "false"
    return directory


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, tmp_path_factory):
    """A virtual environment with jofc installed from a wheel or from a git URL."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run_command(
            sys.executable, "-m", "build", "--outdir", directory, PROJECT_ROOT, cwd=directory
        )
        (requirement,) = directory.glob("*.whl")
    else:
        repository = create_source_repository(directory / "source")
        requirement = f"git+{repository.as_uri()}"
    venv = directory / "venv"
    run_command(sys.executable, "-m", "venv", venv)
    constraints_path = PROJECT_ROOT / "requirements.txt"
    run_command(
        venv / "bin/pip", "install", "--constraint", constraints_path, requirement, cwd=directory
    )
    yield venv
    run_command("chmod", "-R", "u+w", venv)
    shutil.rmtree(venv)


def test_install_excludes_optional_dependencies(venv):
    freeze_output = run_command(venv / "bin/pip", "freeze").lower()
    installed = set(re.findall(r"^[\w-]+", freeze_output, re.MULTILINE))
    assert "jofc" in installed
    assert not installed & {"jupyter-book", "papermill", "ipykernel", "distributed", "pytest"}


@pytest.mark.parametrize(
    "read_only",
    [(), ("install",), ("install", "home")],
    ids=lambda names: "-".join(names) or "writable",
)
def test_commands_and_readme_example_run(venv, tmp_path, read_only):
    (package_directory,) = venv.glob("lib/*/site-packages/jofc")
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    working_directory = tmp_path / "work"
    shutil.copytree(PROJECT_ROOT / "data", working_directory / "data")
    environment = {"PATH": f"{venv / 'bin'}:{os.environ['PATH']}", "HOME": str(home_directory)}
    environment |= {
        name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS", "LD_"))
    }

    def run_as_user(*command):
        """Run ``command`` unprivileged in the virtual environment, and return its output."""
        return run_command(*UNPRIVILEGED_PREFIX, *command, cwd=working_directory, env=environment)

    # Kernels compiled by an earlier case would hide a failure to cache them.
    run_command("chmod", "-R", "u+w", venv)
    for cache_file in package_directory.rglob("*.nb[ic]"):
        cache_file.unlink()
    if "install" in read_only:
        run_command("chmod", "-R", "a-w", venv)
    if "home" in read_only:
        home_directory.chmod(0o555)
    for name, directory in {"install": package_directory, "home": home_directory}.items():
        write_attempt = subprocess.run(
            [*UNPRIVILEGED_PREFIX, "mktemp", "-p", directory], capture_output=True
        )
        is_read_only = write_attempt.returncode != 0
        assert is_read_only == (name in read_only)

    imported_path = run_as_user("python", "-c", "import jofc; print(jofc.__file__)")
    assert imported_path.startswith(str(package_directory))
    assert "embed" in run_as_user("jofc", "--help")
    run_as_user("jofc", "embed", *TRAINING_FILES, "--out", "embedded")
    run_as_user("jofc", "match", *TRAINING_FILES, "--new", *NEW_OBJECT_FILES, "--out", "matched")
    run_as_user("jofc", "pair", *TRAINING_FILES, "--known", KNOWN_PAIRS_FILE, "--out", "paired")
    run_as_user("jofc", "audit", *TRAINING_FILES, "--out", "audited")
    for output_name in ("embedded", "matched", "paired", "audited"):
        table_paths = (working_directory / output_name).glob("*.csv")
        assert any(path.stat().st_size for path in table_paths)
        assert "<h1>" in (working_directory / output_name / "report.html").read_text("utf-8")

    readme = (PROJECT_ROOT / "README.md").read_text("utf-8")
    example_match = re.search(r"```python\n(.*?)```", readme, re.DOTALL)
    assert example_match, "README.md has no Python example"
    (working_directory / "example.py").write_text(example_match[1], "utf-8")
    run_as_user("python", "example.py")

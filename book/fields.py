"""Fill the fields of the prose pages: `{{chapter.name:.2f}}`, `{{clone}}` and `{{bibtex}}`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from book.chapters import ChapterReport
from book.execute import BookError

# Groups: a chapter (or "clone" or "bibtex"), the name of its number, and the format spec.
FIELD_PATTERN = re.compile(r"\{\{(\w+)(?:\.(\w+):([^}]*))?\}\}")
CITATION_PATH = Path(__file__).parents[1] / "CITATION.cff"


class Revision(NamedTuple):
    """The commit that the site is built from."""

    repository_url: str
    commit: str

    @property
    def short_commit(self) -> str:
        """The abbreviated commit hash."""
        return self.commit[:7]


def fill_fields(text: str, reports: Mapping[str, ChapterReport], is_preview: bool = False) -> str:
    """Return ``text`` with each field replaced by its value.

    ``reports`` is keyed by chapter name. A number that no chapter reports raises ``BookError``,
    except in a preview, where its chapter may not have run.
    """

    def render_field(match: re.Match[str]) -> str:
        """Return the replacement for one match of ``FIELD_PATTERN``."""
        source, number_name, format_spec = match.groups()
        if not number_name:
            renderers = {"clone": render_clone_instructions, "bibtex": render_bibtex_entry}
            return renderers[source]()
        report = reports.get(source)
        if report is None or number_name not in report.numbers:
            if is_preview:
                return "…"
            raise BookError(f"{match[0]} is quoted, but the chapter does not report it")
        suffix = " (recorded)" if number_name in report.recorded_names else ""
        return format(report.numbers[number_name], format_spec) + suffix

    return FIELD_PATTERN.sub(render_field, text)


def get_revision() -> Revision | None:
    """Return the repository URL and commit that GitHub Actions sets, or None outside it."""
    server_url = os.getenv("GITHUB_SERVER_URL")
    repository = os.getenv("GITHUB_REPOSITORY")
    commit = os.getenv("GITHUB_SHA")
    if not (server_url and repository and commit):
        return None
    return Revision(f"{server_url}/{repository}", commit)


def get_binder_options() -> dict[str, Any]:
    """Return the theme options for a Binder button on each chapter, if the revision is known."""
    revision = get_revision()
    if revision is None:
        return {}
    return {
        "repository_url": revision.repository_url,
        "repository_branch": revision.commit,
        "repository_provider": "github",
        "launch_buttons": {
            "binderhub_url": "https://mybinder.org",
            "notebook_interface": "jupyterlab",
        },
    }


def render_code_block(language: str, code: str) -> str:
    """Return a MyST code block that wraps long lines."""
    return f"```{{code-block}} {language}\n:class: jofc-wrap\n{code}\n```"


def render_clone_instructions() -> str:
    """Return the Markdown for `{{clone}}`: a Binder hint, a commit link and the clone command.

    The result is empty if the revision is unknown.
    """
    revision = get_revision()
    if revision is None:
        return ""
    commit_url = f"{revision.repository_url}/tree/{revision.commit}"
    clone_command = render_code_block("bash", f"git clone {revision.repository_url}")
    return (
        "To rerun a chapter in your browser, choose Binder under the rocket at its top. "
        f"This site was built from commit [{revision.short_commit}]({commit_url}).\n\n"
        f"{clone_command}"
    )


def render_bibtex_entry() -> str:
    """Return the Markdown for `{{bibtex}}`: a code block with the entry from CITATION.cff."""
    citation = yaml.safe_load(CITATION_PATH.read_text("utf-8"))
    fields = {
        "author": f"{{{citation['authors'][0]['name']}}}",
        "title": citation["title"],
        "year": citation["date-released"].year,
        "note": f"Version {citation['version']}",
    }
    revision = get_revision()
    if revision is not None:
        fields["note"] += f", commit {revision.short_commit}"
        fields["url"] = revision.repository_url
    field_lines = "".join(f"  {key} = {{{value}}},\n" for key, value in fields.items())
    return render_code_block("bibtex", f"@misc{{jofc,\n{field_lines}}}")

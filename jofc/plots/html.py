"""Tables, sliders and images, for the HTML of a notebook or a report."""

import base64
import html
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

MATHJAX_IGNORE_CLASSES = ["tex2jax_ignore", "mathjax_ignore"]
SLIDER_DPI = 200
# The slider's `oninput` handler, which shows the selected image and its name.
SLIDER_SCRIPT = (
    "const box = this.closest('.jofc-slider'), frames = box.querySelectorAll('img');"
    "frames.forEach((frame, i) => frame.style.display = i == this.value ? 'block' : 'none');"
    "this.ariaValueText = box.querySelector('output').value = frames[this.value].dataset.name"
)


@dataclass
class _Html:
    """HTML that Jupyter can display, without a dependency on IPython."""

    data: str = field(repr=False)

    def _repr_html_(self) -> str:
        """Return the HTML source."""
        return self.data


def table(frame: pd.DataFrame) -> _Html:
    """Return ``frame`` as an HTML table in which labels such as ``<b>`` or ``$x$`` are plain text.

    Examples
    --------
    >>> "&lt;b&gt;" in jofc.plots.table(pd.DataFrame({"p": [0.5]}, ["<b>"])).data
    True
    """
    cells = frame.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell)
    markup = cells.to_html(classes=MATHJAX_IGNORE_CLASSES, border=0)
    # JupyterLab parses formulas regardless of the class, but never across an element boundary.
    return _Html(markup.replace("$", "<span>$</span>"))


def slider(figures: Mapping[str, Figure], description: str) -> str:
    """Return self-contained HTML with a slider that shows one of the named ``figures`` at a time.

    Examples
    --------
    >>> "<input" in jofc.plots.slider({"w = 0.5": jofc.plots.panels()[0]}, "An empty frame")
    True
    """
    first_name = html.escape(next(iter(figures)))
    image_tags = []
    for index, (name, figure) in enumerate(figures.items()):
        encoded_png = base64.b64encode(render_png(figure, dpi=SLIDER_DPI)).decode()
        alt_text = html.escape(f"{description}, {name}")
        display = "block" if index == 0 else "none"
        image_tags.append(
            f'<img src="data:image/png;base64,{encoded_png}" alt="{alt_text}" '
            f'data-name="{html.escape(name)}" style="width:100%;display:{display}">'
        )
    return (
        '<div class="jofc-slider" style="max-width:47rem">'
        f'<label style="display:block"><output>{first_name}</output>'
        f'<input type="range" min="0" max="{len(figures) - 1}" value="0" autocomplete="off" '
        f'aria-label="{html.escape(description)}" aria-valuetext="{first_name}" '
        f'style="width:100%" oninput="{SLIDER_SCRIPT}"></label>{"".join(image_tags)}</div>'
    )


def render_png(figure: Any, **options: Any) -> bytes:
    """Return ``figure`` as a PNG image, and close it. ``options`` are passed to ``savefig``."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", **options)
    plt.close(figure)
    return buffer.getvalue()

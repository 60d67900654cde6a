"""The start-up script of every kernel that the build runs.

It runs in the notebook's global namespace, so imports and constants are local to the functions.
"""


def _record_min_text_size() -> None:
    """Patch Matplotlib to store a figure's smallest text size in its PNG, for the browser test."""
    import functools
    from typing import Any

    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.text import Text

    points_per_inch = 72
    size_without_text = 99  # points: large, so that a figure without text passes the test
    original_print_png = FigureCanvasAgg.print_png

    @functools.wraps(original_print_png)
    def print_png(canvas: Any, *args: Any, **options: Any) -> None:
        """Write the PNG, adding to its metadata the figure's smallest text size in pixels."""
        texts = [text for text in canvas.figure.findobj(Text) if text.get_text().strip()]
        min_points = min((text.get_size() for text in texts), default=size_without_text)
        min_pixels = min_points * canvas.figure.dpi / points_per_inch
        options["metadata"] = {"Smallest text": f"{min_pixels:.2f}"}
        original_print_png(canvas, *args, **options)

    FigureCanvasAgg.print_png = print_png  # type: ignore[method-assign, assignment]


def _disable_child_process_cleanup() -> None:
    """Stop the kernel from terminating its child processes; joblib terminates them at exit.

    The kernel would first wait for joblib's resource tracker, which outlives it by design, and be
    killed at the shutdown timeout. That leaks semaphores, with a warning for each chapter.
    """
    from ipykernel.ipkernel import IPythonKernel

    IPythonKernel._process_children = lambda kernel: []  # type: ignore[method-assign, assignment]


_record_min_text_size()
_disable_child_process_cleanup()

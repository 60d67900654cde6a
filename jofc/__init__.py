"""Joint embedding of disparate dissimilarities, and a test of whether two observations match."""

import lazy_loader

__version__ = "0.4.0"

# The public names stand in __init__.pyi, where editors see them. Each loads on first use, so that
# `jofc --help` does not wait for NumPy and numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

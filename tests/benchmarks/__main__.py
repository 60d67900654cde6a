"""Entry point of `python -m tests.benchmarks`."""

from tests.benchmarks.runner import main

main()

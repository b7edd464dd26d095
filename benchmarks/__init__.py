"""Benchmarks, one module for each question. Run one with `python -m benchmarks.NAME --help`."""

import os

from surtitle.cli.environment import LIBRARY_ENVIRONMENT

# Libraries read these on import, so they are set before any benchmark module loads.
os.environ.update(LIBRARY_ENVIRONMENT)

"""Checks for the external programs that some tests depend on."""

import os
import shutil

import pytest


def require_dependency(is_available, description):
    """Skip the current test unless `is_available` is true. Under CI, fail it instead."""
    if is_available:
        return
    message = f"requires {description}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def require_program(name):
    """Skip the current test, or fail it under CI, unless the executable `name` is on PATH."""
    require_dependency(shutil.which(name), name)

"""The entry points import only the dependencies that they need."""

import subprocess
import sys

import pytest


def list_imported_modules(*module_names):
    """Return the modules that a new interpreter has loaded after importing `module_names`."""
    code = f"import sys, {', '.join(module_names)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize(
    ("module_name", "forbidden_modules"),
    [
        ("surtitle.cli.main", {"numpy", "pydantic", "aiohttp", "msgspec"}),
        (
            "surtitle.client.gateway",
            {"torch", "onnxruntime", "faust", "surtitle.models", "surtitle.gateway"},
        ),
        ("surtitle.client.kafka", {"torch", "onnxruntime", "surtitle.models", "surtitle.gateway"}),
    ],
)
def test_entry_point_does_not_import_heavy_modules(module_name, forbidden_modules):
    assert not list_imported_modules(module_name) & forbidden_modules


def test_server_and_its_stages_do_not_import_torch():
    # The stage registry imports the stages lazily, so importing the server does not cover them.
    stage_packages = ("asr", "translation", "alignment", "subtitles", "fillers", "feedback")
    module_names = ["surtitle.app.server", "surtitle.flywheel.sink"]
    module_names += [f"surtitle.agents.{package}.stage" for package in stage_packages]
    assert "torch" not in list_imported_modules(*module_names)

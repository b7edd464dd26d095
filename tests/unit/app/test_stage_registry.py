"""The table of stages."""

import pytest

from surtitle.agents.topology import STAGE_SPECS
from surtitle.app.stage_registry import PIPELINE_STAGE_NAMES, load_stage
from surtitle.errors import SurtitleError


def test_registry_has_loader_for_each_stage_of_topology():
    assert sorted(PIPELINE_STAGE_NAMES) == sorted(spec.name for spec in STAGE_SPECS)


@pytest.mark.parametrize("name", ["subtitle", "gateway", ""])
def test_load_stage_rejects_unknown_name(name):
    with pytest.raises(SurtitleError, match=f"unknown stage '{name}': expected one of asr, "):
        load_stage(name, model_provider=None, views=None, is_live=True)

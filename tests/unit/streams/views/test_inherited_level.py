"""The load level that a stage inherits from the reports of other stages."""

import pytest

from surtitle.schemas.events import LoadReport
from surtitle.streams.views.cluster_load import REPORT_TTL_MS
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS


@pytest.fixture
def cluster_load():
    """A view that received an ASR report with level 3 at `EPOCH_MS`."""
    views = Views()
    report = LoadReport(stage="asr", worker="other", at_ms=0, level=3, lag_messages=0, lag_ms=0)
    views.apply(report, EPOCH_MS)
    return views.cluster_load


def test_inherited_level_is_capped_at_two(cluster_load):
    assert cluster_load.get_inherited_level(["asr"], EPOCH_MS) == 2


def test_inherited_level_ignores_expired_report(cluster_load):
    assert cluster_load.get_inherited_level(["asr"], EPOCH_MS + REPORT_TTL_MS) == 0

"""The ranking of bundled and tenant tips."""

import pytest

from surtitle.agents.feedback.templates import MESSAGE_TEMPLATES
from surtitle.agents.feedback.tips import TipLibrary
from surtitle.errors import InvalidFileError

TENANT_TIP = "Slow down before each slide."


@pytest.fixture(scope="module")
def bundled_library():
    return TipLibrary()


@pytest.fixture
def tenant_library(tmp_path):
    tips_path = tmp_path / "tips.toml"
    tips_path.write_text(f'[[tip]]\ncause = "fast"\nen = "{TENANT_TIP}"')
    return TipLibrary(tips_path)


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("cause", MESSAGE_TEMPLATES)
def test_bundled_library_has_three_tips_for_each_cause(bundled_library, cause, language):
    assert len(bundled_library.find_best_tips(cause, language, query="")) == 3


def test_tip_with_matching_keywords_ranks_first(bundled_library):
    tips = bundled_library.find_best_tips("fast", "en", query="the budget numbers")

    assert "figures" in tips[0]


def test_tenant_tip_outranks_bundled_tips(tenant_library):
    assert tenant_library.find_best_tips("fast", "en", query="")[0] == TENANT_TIP


def test_previous_tip_does_not_rank_first(tenant_library):
    tips = tenant_library.find_best_tips("fast", "en", query="", previous_tips=[TENANT_TIP])

    assert tips[0] != TENANT_TIP


def test_unknown_cause_raises_error_that_names_it(tmp_path):
    tips_path = tmp_path / "tips.toml"
    tips_path.write_text('[[tip]]\ncause = "loud"\nen = "Speak softly."')

    with pytest.raises(InvalidFileError, match="cause is 'loud'"):
        TipLibrary(tips_path)

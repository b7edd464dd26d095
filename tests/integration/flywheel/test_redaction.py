"""Tests of the redaction of training examples, with the real name recognizer."""

import pytest

from surtitle.flywheel.curation import redact_examples
from surtitle.flywheel.examples import Example
from surtitle.models.pii.redaction import Redactor

SECRET_TERMS = ["Project Falcon", "猎鹰计划"]


@pytest.fixture(scope="module")
def redactor(model_provider):
    name_recognizer = model_provider.loader.load_name_recognizer(model_provider.settings.name_model)
    return Redactor(name_recognizer, SECRET_TERMS)


@pytest.mark.parametrize(
    ("target_language", "example", "expected_example"),
    [
        (
            "de",
            Example("Marie Curie paid $1,200.", "Marie Curie zahlte 1.200 $ Miete."),
            Example("[NAME1] paid [AMOUNT1].", "[NAME1] zahlte [AMOUNT1] Miete."),
        ),
        (
            "zh",
            Example("Ask Lu Xun at a@example.com.", "请发邮件到a@example.com问鲁迅。"),
            Example("Ask [NAME1] at [EMAIL1].", "请发邮件到[EMAIL1]问[NAME1]。"),
        ),
        (
            "en",
            Example(
                "猎鹰计划要三千万元，请打13800138000。",
                "project falcon needs thirty million yuan, call 138 0013 8000.",
            ),
            Example(
                "[SECRET1]要[AMOUNT1]，请打[PHONE1]。", "[SECRET1] needs [AMOUNT1], call [PHONE1]."
            ),
        ),
        (
            "en",
            Example("证件号是11010519491231002X。", "The ID is 11010519491231002X."),
            Example("证件号是[ID1]。", "The ID is [ID1]."),
        ),
    ],
)
def test_redact_examples_uses_same_placeholders_in_both_texts(
    redactor, target_language, example, expected_example
):
    assert redact_examples([example], redactor, [], target_language) == [expected_example]


def test_redact_examples_keeps_dates_and_times(redactor):
    example = Example("We meet on 2030-01-02 at 10:30.", "Wir sehen uns am 2.1.2030 um 10:30.")

    assert redact_examples([example], redactor, [], "de") == [example]


def test_redact_examples_drops_example_with_pii_in_one_text_only(redactor):
    example = Example("Call me.", "Ruf 0171 2345678 an.")

    assert redact_examples([example], redactor, [], "de") == []

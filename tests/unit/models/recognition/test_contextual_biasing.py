"""The text that replaces a recognized phrase."""

import pytest

from surtitle.models.recognition.contextual_biasing import PhraseMatch
from surtitle.models.recognition.lexicon import TermCandidate


@pytest.mark.parametrize(
    ("phrase", "term", "expected_replacement"),
    [
        (" Graphana's,", "Grafana", " Grafana's,"),
        (" Reddi's", "Redis", " Redis"),
        (" Jumodock's", "Jumodox", " Jumodox"),
        (" Joomadox's", "Jumodox", " Jumodox's"),
    ],
)
def test_replacement_keeps_possessive_unless_it_is_part_of_term(phrase, term, expected_replacement):
    match = PhraseMatch(0, 1, phrase, TermCandidate(similarity=1, term=term))

    assert match.replacement == expected_replacement

"""Matching of glossary terms in source text."""

from surtitle.models.translation.terminology import TermIndex


def test_find_matches_returns_longest_whole_word_terms():
    term_index = TermIndex(
        [("cloud", "a"), ("cloud platform", "b"), ("IT", "c"), ("预算", "d"), ("C++", "e")]
    )
    text = "Clouded, it is the Cloud platforms of IT in C++ 的预算案"

    matches = term_index.find_matches(text)

    matched_pairs = [(text[match.start : match.stop], match.target) for match in matches]
    assert matched_pairs == [("Cloud platforms", "b"), ("IT", "c"), ("C++", "e"), ("预算", "d")]


def test_find_matches_is_case_sensitive_for_names_and_acronyms():
    term_index = TermIndex([("Will", "Will"), ("IT", "EDV"), ("Budget", "Haushalt")])

    matches = term_index.find_matches("it will be the budget of Will and IT")

    assert [match.target for match in matches] == ["Haushalt", "Will", "EDV"]

"""Phonetic lookup of glossary terms."""

from surtitle.models.recognition.lexicon import Lexicon


def test_find_candidates_returns_chinese_homophone():
    candidates = Lexicon(["迪卡侬", "预算"]).find_candidates("迪卡农")

    assert [candidate.term for candidate in candidates] == ["迪卡侬"]

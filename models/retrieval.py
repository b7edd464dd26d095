"""BM25 retrieval over English and Chinese texts."""

import re
from collections.abc import Sequence

import bm25s
import rjieba
from bm25s.stopwords import STOPWORDS_CHINESE, STOPWORDS_EN_PLUS

from surtitle.text.words import UNSPACED_SCRIPT_PATTERN

CONVERSATIONAL_STOP_WORDS = """
yeah yes okay ok right well like really actually maybe think know mean just going gonna
wanna get got go thing things something kind sort lot bit one would could also want need see say
make good let us uh um mm hmm oh mm-hmm thank thanks please way much even still sure guess stuff
我们 你们 他们 大家 觉得 一下 就是 这个 那个 然后 可以 没有 什么 一个 现在 今天 需要 好的 谢谢
"""
STOP_WORDS = frozenset({*STOPWORDS_EN_PLUS, *STOPWORDS_CHINESE, *CONVERSATIONAL_STOP_WORDS.split()})
CONTRACTION_PATTERN = re.compile(r"['’]\w*")
INFLECTION_SUFFIX_PATTERN = re.compile(r"(?<=\w{3})(ing|ed|es|s|e)$")
# Added to each document so that none is empty. No query term can equal it.
PADDING_TERM = "-"


def extract_terms(text: str) -> list[str]:
    """Return the lowercase content words of `text`."""
    text = CONTRACTION_PATTERN.sub("", text.lower())
    needs_segmentation = UNSPACED_SCRIPT_PATTERN.search(text) is not None
    words = rjieba.cut(text) if needs_segmentation else re.findall(r"\w+", text)
    return [word for word in words if _is_content_word(word)]


def extract_stems(text: str) -> list[str]:
    """Return the content words of `text` without their English inflection suffixes."""
    return [INFLECTION_SUFFIX_PATTERN.sub("", term) for term in extract_terms(text)]


def _is_content_word(word: str) -> bool:
    if not word.isalnum() or word in STOP_WORDS:
        return False
    return len(word) > 1 or word.isdigit()


class Bm25Index:
    """A BM25 index over the stems of a fixed list of documents."""

    def __init__(self, documents: Sequence[str]) -> None:
        self._document_count = len(documents)
        self._bm25 = bm25s.BM25()
        corpus = [[*extract_stems(document), PADDING_TERM] for document in documents]
        self._bm25.index(corpus, show_progress=False)

    def get_scores(self, query: str) -> list[float]:
        """Return the score of each document for `query`, in document order."""
        stems = extract_stems(query)
        if not stems:
            return [0.0] * self._document_count
        scores: list[float] = self._bm25.get_scores(stems).tolist()
        return scores

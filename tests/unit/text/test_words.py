"""Word and sentence segmentation."""

from itertools import chain, pairwise

from hypothesis import given
from hypothesis import strategies as st

from surtitle.text.words import group_tokens_into_words, split_into_sentences, split_into_words


@given(st.text("ab 今天𠮷é，."), st.randoms())
def test_group_tokens_preserves_characters_that_span_tokens(text, rng):
    data = text.encode()
    random_offsets = [rng.randint(0, len(data)) for _ in data]
    boundaries = sorted({0, len(data), *random_offsets})
    pieces = [data[start:end] for start, end in pairwise(boundaries)]

    words = group_tokens_into_words(pieces)

    assert "".join(word.text for word in words).rstrip() == text.rstrip()


@given(st.text())
def test_split_into_sentences_preserves_all_words(text):
    sentences = split_into_sentences(split_into_words(text))

    assert "".join(chain.from_iterable(sentences)).split() == text.split()


def test_split_into_sentences_does_not_split_after_title():
    sentences = split_into_sentences(split_into_words("Ask Dr. Lee. Then leave."))

    assert sentences == [[" Ask", " Dr.", " Lee."], [" Then", " leave."]]

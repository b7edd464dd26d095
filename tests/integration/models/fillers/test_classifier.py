"""The bundled filler classifier."""

import pytest

from surtitle.flywheel.disfluency_markup import parse_markup
from surtitle.models.fillers.features import SpokenWord


@pytest.fixture
def classifier(model_provider):
    return model_provider.load_filler_classifier()


@pytest.mark.parametrize(
    "line",
    [
        "I like it, and they seem to like it too.",
        "Do you know the way to the office?",
        "{Um}, [we] we sold {uh} most of them.",
        "那个项目已经结束了。",
        "{嗯}，[我]我明天{呃}有时间。",
    ],
)
def test_classify_distinguishes_disfluencies_from_content_words(classifier, line):
    words, expected_labels = parse_markup(line)

    assert classifier.classify(words) == expected_labels


def test_classify_never_labels_symbols(classifier):
    texts = ["um", "it", "is", "20", "℃", "🙂", "now"]
    words = [SpokenWord(f" {text}", start_ms=0, end_ms=0) for text in texts]

    assert classifier.classify(words) == ["filler"] + [None] * (len(texts) - 1)


def test_classify_labels_custom_filler_in_input_beyond_model_length(classifier):
    long_word = "x" * 900
    long_sentence = " 长" * 700
    words, _ = parse_markup(f"To be honest it works. {long_word}{long_sentence}")

    labels = classifier.classify(words, custom_fillers=["to be honest"])

    assert labels[:5] == ["filler", "filler", "filler", None, None]

"""Conversion between Simplified and Traditional Chinese across word boundaries."""

import pytest

from surtitle.text.scripts import convert_script_by_phrase, split_at_word_offsets


@pytest.mark.parametrize(
    ("text", "language", "expected_text"),
    [
        ("我们干杯吧。", "zh-TW", "我們乾杯吧。"),
        ("她发现头发很长。", "zh-TW", "她發現頭髮很長。"),
        ("后面的人吃面条。", "zh-TW", "後面的人吃麵條。"),
        ("电\0话", "zh-TW", "電\0話"),
        ("隨著電話普及", "zh", "随着电话普及"),
        ("随著时间过去", "zh", "随着时间过去"),
        ("乾隆皇帝很著名。我看著你。", "zh", "乾隆皇帝很著名。我看着你。"),
        ("这部原著影响显著，什么都有。", "zh", "这部原著影响显著，什么都有。"),
    ],
)
def test_convert_script_by_phrase_converts_phrases_of_single_characters(
    text, language, expected_text
):
    assert convert_script_by_phrase(list(text), language) == list(expected_text)


def test_convert_script_by_phrase_uses_preceding_words_as_context():
    assert convert_script_by_phrase(["发", " OK"], "zh-TW", ["她的", "头"]) == ["髮", " OK"]


def test_split_at_word_offsets_rejects_text_of_different_length():
    with pytest.raises(ValueError, match="text has 3 characters, but words has 2"):
        split_at_word_offsets("abc", ["a", "b"])

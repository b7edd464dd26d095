"""The labeled transcripts that the bundled filler classifier is trained and tested on.

A text directory holds JSON Lines files of three public data sets, which docs/coach.md credits:

- `disfluency_ami.jsonl` (doc, speaker, text, tokens, times, spans)
- `disfluency_zh.jsonl` (text, labels)
- `ntrex.jsonl` (en, zh), written text that represents fluent speech
"""

import re
from collections import defaultdict
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from benchmarks.common.json_lines import read_json_lines
from surtitle.flywheel.disfluency_markup import LabeledUtterance, parse_markup
from surtitle.models.fillers.features import SpokenWord

AMI_TEST_MEETINGS = ("ES2005b", "IS1003a")
# AMI's span types: those that contain a reparandum, and hesitations and discourse markers.
AMI_REPARANDUM_PARENT_TYPES = ("restart", "replace", "insert", "delete", "repeat")
AMI_FILLER_TYPES = ("hesit", "dm")
BACKCHANNEL = "mm-hmm"

# Every nth Chinese sentence is in the test set.
CHINESE_TEST_ROW_STEP = 5
# The character labels of `disfluency_zh`. The remaining one marks repeats and repairs alike.
CHINESE_FLUENT_LABEL = "0"
CHINESE_FILLER_LABEL = "1"
CHINESE_HESITATION_OR_PUNCTUATION_PATTERN = re.compile(r"[\W呃嗯]")
# Its group is the shortest string whose repetition gives the whole text.
REPEATED_UNIT_PATTERN = re.compile(r"(.*?)\1*")

# Every nth row of NTREX is used.
FLUENT_ROW_STEP = 3
MARKUP_BRACKET_PATTERN = re.compile(r"[][{}<>]")


class Split(Enum):
    """A partition of a data set."""

    TRAIN = auto()
    TEST = auto()


class AmiSpan(NamedTuple):
    """An AMI disfluency annotation over the tokens from `start` to `end`, which is exclusive."""

    type: str
    start: int
    end: int

    @property
    def token_indices(self):
        return range(self.start, self.end)

    def contains_span(self, other_span):
        return self.start <= other_span.start and other_span.end <= self.end


def read_english_utterances(text_directory, split):
    """Return one utterance for each speaker of each AMI meeting in `split`: all of their words."""
    utterances_by_speaker = defaultdict(lambda: LabeledUtterance(words=[], labels=[]))
    for row in read_json_lines(text_directory / "disfluency_ami.jsonl"):
        row_split = Split.TEST if row["doc"] in AMI_TEST_MEETINGS else Split.TRAIN
        if row_split is not split:
            continue
        words = _parse_ami_words(row)
        spans = [AmiSpan(span["type"], span["start"], span["end"]) for span in row["spans"]]
        utterance = utterances_by_speaker[row["doc"], row["speaker"]]
        utterance.words.extend(words)
        utterance.labels.extend(_label_ami_words(words, spans, split))
    return list(utterances_by_speaker.values())


def read_chinese_utterances(text_directory, split):
    """Return one utterance, without timestamps, for each Chinese sentence in `split`."""
    utterances = []
    for index, row in enumerate(read_json_lines(text_directory / "disfluency_zh.jsonl")):
        row_split = Split.TEST if index % CHINESE_TEST_ROW_STEP == 0 else Split.TRAIN
        if row_split is split:
            markup = _convert_to_markup(row["text"], row["labels"])
            utterances.append(parse_markup(markup))
    return utterances


def read_fluent_utterances(text_directory):
    """Return English and Chinese sentences without any disfluency."""
    utterances = []
    for row in read_json_lines(text_directory / "ntrex.jsonl")[::FLUENT_ROW_STEP]:
        for language in ("en", "zh"):
            plain_text = MARKUP_BRACKET_PATTERN.sub("", row[language])
            utterances.append(parse_markup(plain_text))
    return utterances


def _parse_ami_words(row):
    """Return the timed words, in their punctuated form if it has one word for each token."""
    texts = row["text"].split()
    if len(texts) != len(row["tokens"]):
        texts = row["tokens"]
    return [
        SpokenWord(f" {text}", round(1000 * start_s), round(1000 * end_s))
        for text, (start_s, end_s) in zip(texts, row["times"], strict=True)
    ]


def _label_ami_words(words, spans, split):
    """Return the disfluency label of each of `words`, or None for a fluent word."""
    labels = _label_reparanda(len(words), spans)
    for span in spans:
        for index in span.token_indices:
            if span.type in AMI_FILLER_TYPES:
                # One meeting annotates the listener's backchannel as a hesitation. The test
                # set keeps that label, but the classifier must not learn it.
                is_backchannel = BACKCHANNEL in words[index].text.lower()
                labels[index] = None if is_backchannel and split is Split.TRAIN else "filler"
            elif span.type == "stutter" and labels[index] is None:
                labels[index] = "repair"
    return labels


def _label_reparanda(word_count, spans):
    """Label each reparandum by its innermost enclosing span. "repeat" has priority on overlap."""
    labels = [None] * word_count
    for span in spans:
        if span.type != "reparandum":
            continue
        parents = [
            parent
            for parent in spans
            if parent.type in AMI_REPARANDUM_PARENT_TYPES and parent.contains_span(span)
        ]
        if not parents:
            continue
        innermost_parent = min(parents, key=lambda parent: len(parent.token_indices))
        for index in span.token_indices:
            if innermost_parent.type == "repeat":
                labels[index] = "repeat"
            elif labels[index] is None:
                labels[index] = "repair"
    return labels


def _convert_to_markup(text, character_labels):
    """Convert a sentence with one label for each character to disfluency markup."""
    markup = ""
    start_index = 0
    for label, label_run in groupby(character_labels):
        end_index = start_index + len(list(label_run))
        segment = text[start_index:end_index]
        if label == CHINESE_FLUENT_LABEL:
            markup += segment
        elif label == CHINESE_FILLER_LABEL:
            markup += "{" + segment + "}"
        elif _is_repeated(segment, following_text=text[end_index:]):
            markup += f"[{segment}]"
        else:
            markup += f"<{segment}>"
        start_index = end_index
    return markup


def _is_repeated(segment, following_text):
    """Return whether `following_text` starts with the unit that `segment` consists of."""
    unpunctuated_segment = re.sub(r"\W", "", segment)
    repeated_unit = REPEATED_UNIT_PATTERN.fullmatch(unpunctuated_segment)[1]
    following_words = CHINESE_HESITATION_OR_PUNCTUATION_PATTERN.sub("", following_text)
    return following_words.startswith(repeated_unit)

"""Builds the updates of an original line, and reads final lines from updates."""

from surtitle.schemas.events import Update, Word
from surtitle.schemas.transcript import text_of
from surtitle.text.words import split_into_words
from tests.support.events import EPOCH_MS, merge_transcript

WORD_INTERVAL_MS = 300
WORD_DURATION_MS = 250
TENTATIVE_WORD_COUNT = 2


def make_updates(text, utterance=EPOCH_MS, track="t"):
    """Return one English update for each word of `text`, followed by the final update."""
    words = []
    for index, word_text in enumerate(split_into_words(text)):
        start_ms = utterance + WORD_INTERVAL_MS * index
        words.append(Word(word_text, start_ms, start_ms + WORD_DURATION_MS, confidence=1))

    updates = []
    previous_commit_count = 0
    update_count = len(words) + 1
    for word_count in range(1, update_count + 1):
        is_final = word_count > len(words)
        commit_count = len(words) if is_final else max(0, word_count - TENTATIVE_WORD_COUNT)
        update = Update(
            meeting="m",
            track=track,
            utterance=utterance,
            end_ms=utterance + WORD_INTERVAL_MS * word_count,
            language="en",
            index=previous_commit_count,
            committed=words[previous_commit_count:commit_count],
            tentative=words[commit_count:word_count],
            final=is_final,
            model="asr",
        )
        updates.append(update)
        previous_commit_count = commit_count
    return updates


def get_final_texts(events):
    """Return the text of each final line that the updates among `events` produce."""
    lines = merge_transcript(events).get_lines()
    return [text_of(line.committed) for line in lines if line.final]

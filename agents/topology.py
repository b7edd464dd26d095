"""The topics that each stage reads and writes. Each may also write status and dead letters."""

from surtitle.schemas.topics import (
    AUDIO,
    CORRECTIONS,
    FEEDBACK,
    FILLERS,
    MINUTE_MS,
    PROFILES,
    RATINGS,
    STATUS,
    SUBTITLES,
    TOKENS,
    TRANSLATIONS,
    TRIALS,
    UTTERANCES,
    WORDS,
)
from surtitle.streams.stage import StageSpec

# In topological order, which is the order in which the stages are drained.
STAGE_SPECS = (
    StageSpec(
        "asr",
        input_topics=[AUDIO],
        output_topics=[TOKENS, UTTERANCES],
        restore_lookback_ms={TOKENS: 0},
        inherits_level_from=["translation", "subtitles"],
    ),
    StageSpec(
        "translation",
        input_topics=[TOKENS, UTTERANCES, CORRECTIONS],
        output_topics=[TRANSLATIONS, TRIALS],
        restore_lookback_ms={TRANSLATIONS: 0, STATUS: 60 * MINUTE_MS},
        inherits_level_from=["subtitles"],
    ),
    StageSpec(
        "alignment",
        input_topics=[UTTERANCES],
        output_topics=[WORDS],
        restore_lookback_ms={WORDS: 10 * MINUTE_MS},
        inherits_level_from=["asr"],
    ),
    StageSpec(
        "subtitles",
        input_topics=[TOKENS, TRANSLATIONS, WORDS, CORRECTIONS],
        output_topics=[SUBTITLES],
        restore_lookback_ms={SUBTITLES: 0},
    ),
    StageSpec(
        "fillers",
        input_topics=[WORDS],
        output_topics=[FILLERS, TRIALS],
    ),
    StageSpec(
        "feedback",
        input_topics=[FILLERS],
        output_topics=[FEEDBACK, PROFILES],
        restore_lookback_ms={FEEDBACK: 3 * MINUTE_MS},
    ),
    StageSpec(
        "sink",
        input_topics=[SUBTITLES, FILLERS, FEEDBACK, RATINGS, TRIALS],
        output_topics=[],
        may_lag=True,
    ),
)

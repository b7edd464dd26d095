"""The sentences that tests synthesize, and an assertion on their transcripts."""

from tests.support.error_rate import count_word_errors

GREETING = "Good morning, and welcome to the meeting."
BUDGET = "The budget for next year is ready, and we can talk about it today."
WEATHER = "It will rain tomorrow, so please bring a coat."
PLAN = "Please send the plan to the whole team today."
# A long sentence without punctuation, so its synthesized speech has no pauses.
STORY = (
    "Our team moved into the new office last spring and we soon found that the small rooms were "
    "always full while the large hall on the second floor stood empty for most of the week so we "
    "asked the owner to divide it into three parts and now everybody can find a quiet place to "
    "work or to call a customer without waiting in the corridor for half an hour"
)


def assert_transcript_matches(text, expected, max_errors=1):
    """Assert that `text` differs from `expected` by at most `max_errors` word edits."""
    error_count = count_word_errors(text, expected)
    assert error_count <= max_errors, f"{error_count} word errors in {text!r}"

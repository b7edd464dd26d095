"""The PII redactor's recall on synthetic sentences, by language and entity type."""

import random
from itertools import product
from typing import NamedTuple

import click

from benchmarks.common.captioning import create_model_provider
from benchmarks.common.results import record_result

SENTENCE_TEMPLATES_BY_LANGUAGE = {
    "en": (
        "Please note {} for the file.",
        "I heard that {} is what they have.",
        "{} came up again.",
    ),
    "zh": (
        "请记一下{}然后告诉我。",
        "我听说{}已经确认了。",
        "{}又被提到了。",
    ),
}
DIGIT_PLACEHOLDER = "#"
VALUE_PATTERNS_BY_LANGUAGE_AND_TYPE = {
    ("en", "names"): (
        "Ada Lovelace",
        "Alan Turing",
        "Marie Curie",
        "Darwin",
        "Newton",
        "Jane Austen",
        "Gandhi",
        "Lu Xun",
        "Tolstoy",
        "Florence",
    ),
    ("zh", "names"): (
        "鲁迅",
        "李白",
        "杜甫",
        "张衡",
        "诸葛亮",
        "王安石",
        "苏东坡",
        "徐霞客",
        "李清照",
        "郑和",
    ),
    ("en", "phones"): (
        "(###) ###-####",
        "+44 ## #### ####",
        "###.###.####",
        "five five five oh one two three",
    ),
    ("zh", "phones"): (
        "13#########",
        "010-########",
        "+86 13# #### ####",
        "幺三八零零幺三八零零零",
    ),
    ("en", "e-mail"): ("first.last@example.com", "info at example dot com", "a+b@mail.example.org"),
    ("zh", "e-mail"): ("a_1@example.cn", "12345@example.com"),
    ("en", "ids"): (
        "###-##-####",
        "#### #### #### ####",
        "X#######",
        "DE## #### #### #### #### ##",
    ),
    ("zh", "ids"): ("#################X", "E########", "###################"),
    ("en", "amounts"): (
        "$#,###.##",
        "## million euros",
        "USD ###",
        "£#k",
        "two hundred dollars",
        "forty grand",
    ),
    ("zh", "amounts"): ("###万元", "¥####", "##美元", "三千五百块", "两百多万元", "五百万"),
}
# A value counts as redacted even if this many leading characters, such as a bracket, remain.
MAX_UNREDACTED_PREFIX_LENGTH = 1


class RedactionCase(NamedTuple):
    """A sentence, and the character range of its sensitive value."""

    text: str
    value_start: int
    value_stop: int


def fill_digits(pattern, random_generator):
    """Replace each `DIGIT_PLACEHOLDER` in `pattern` with a random non-zero digit."""
    value = pattern
    while DIGIT_PLACEHOLDER in value:
        digit = random_generator.randrange(1, 10)
        value = value.replace(DIGIT_PLACEHOLDER, str(digit), count=1)
    return value


def build_cases(values, sentence_templates):
    cases = []
    for value, template in product(values, sentence_templates):
        value_start = template.index("{")
        value_stop = value_start + len(value)
        cases.append(RedactionCase(template.format(value), value_start, value_stop))
    return cases


def is_redacted(case, spans):
    """Return whether a single one of `spans` covers the value of `case`."""
    max_start = case.value_start + MAX_UNREDACTED_PREFIX_LENGTH
    return any(span.start <= max_start and span.stop >= case.value_stop for span in spans)


def count_redacted_cases(redactor, cases):
    spans_by_case = redactor.find_spans([case.text for case in cases])
    redacted_count = 0
    for case, spans in zip(cases, spans_by_case, strict=True):
        if is_redacted(case, spans):
            redacted_count += 1
    return redacted_count


@click.command(help=__doc__)
def main():
    redactor = create_model_provider().load_redactor("default")
    random_generator = random.Random(0)
    metrics = {}
    for (language, entity_type), patterns in VALUE_PATTERNS_BY_LANGUAGE_AND_TYPE.items():
        values = [fill_digits(pattern, random_generator) for pattern in patterns]
        cases = build_cases(values, SENTENCE_TEMPLATES_BY_LANGUAGE[language])
        redacted_count = count_redacted_cases(redactor, cases)
        metrics[f"{language} {entity_type}"] = f"{redacted_count}/{len(cases)}"
    record_result("redaction_recall", metrics)


if __name__ == "__main__":
    main()

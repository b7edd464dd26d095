"""Translates a complete line of text outside the pipeline, for commands and for evaluation."""

from surtitle.agents.translation.inference import TranslationRequest, translate_batch
from surtitle.errors import SurtitleError
from surtitle.models.translation.base import TranslationInput
from surtitle.models.translation.router import TranslationModel
from surtitle.schemas.glossary import Glossary
from surtitle.text.words import split_into_sentences, split_into_words

MAX_LINE_LENGTH = 100_000


def translate_line(
    model: TranslationModel,
    source_language: str,
    target_language: str,
    glossaries: tuple[Glossary, ...],
    line: str,
) -> str:
    """Translate the sentences of `line` as one batch, and join the results."""
    if len(line) > MAX_LINE_LENGTH:
        raise SurtitleError(
            f"a line has {len(line)} characters, but the maximum is {MAX_LINE_LENGTH}: "
            "split the line"
        )
    requests = []
    for words in split_into_sentences(split_into_words(line)):
        sentence = TranslationInput(
            words=words, source_language=source_language, target_language=target_language
        )
        requests.append(TranslationRequest(sentence, glossaries))
    word_texts: list[str] = []
    for result in translate_batch(model, requests):
        word_texts.extend(word.text for word in result.words)
    return "".join(word_texts).strip()

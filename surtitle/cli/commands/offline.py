"""Commands that process files without a running service."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from surtitle.cli.execution import initialize_command, run_coroutine
from surtitle.cli.options import (
    PATH_TYPE,
    audio_argument,
    diarize_option,
    export_options,
    language_pair_options,
    output_format_option,
    spoken_languages_option,
    storage_options,
    tenant_option,
)
from surtitle.errors import SurtitleError

if TYPE_CHECKING:
    from surtitle.schemas.glossary import Glossary
    from surtitle.text.languages import LanguagePair

glossary_option = click.option(
    "--glossary", "glossary_path", type=PATH_TYPE, help="A CSV or XLSX file of terms."
)


@click.command("caption")
@audio_argument
@spoken_languages_option
@click.option("--to", "target_language", metavar="LANG", help="Translate into this.")
@glossary_option
@diarize_option
@export_options
@tenant_option
@storage_options
def caption_file(
    audio_path: Path,
    languages: tuple[str, ...],
    target_language: str | None,
    glossary_path: Path | None,
    diarize: bool,
    export_format: str,
    bilingual: bool,
    **overrides: Any,
) -> None:
    """Caption an audio or video file, to standard output."""
    from surtitle.app.model_provider import ModelProvider
    from surtitle.cli.rendering.output import print_utf8
    from surtitle.formats.subtitles import ExportOptions, render_transcript
    from surtitle.offline.caption import CaptionOptions, assemble_lines, caption_recording
    from surtitle.offline.views import load_tenant_views
    from surtitle.schemas.validation import validate_fields
    from surtitle.streams.views.registry import Views

    output_options = validate_fields(
        ExportOptions, format=export_format, language=target_language, bilingual=bilingual
    )
    settings = initialize_command(**overrides)
    # Plain text has no timestamps, so it needs the alignment stage only for diarization.
    needs_alignment = diarize or export_format != "txt"
    caption_options = CaptionOptions(
        languages=languages,
        target_language=output_options.language,
        glossary=_read_glossary(glossary_path) if glossary_path else None,
        diarize=diarize,
        extra_stages=["alignment"] if needs_alignment else [],
    )
    # Only translation can use a fine-tuned model, so the topics are otherwise not opened.
    views = load_tenant_views(settings) if output_options.language else Views()
    events = run_coroutine(
        caption_recording(ModelProvider(settings), views, audio_path, caption_options)
    )
    lines = assemble_lines(events)
    print_utf8(render_transcript(lines, origin_ms=0, options=output_options, rules=settings.cues))


@click.command("translate")
@language_pair_options
@glossary_option
@tenant_option
@storage_options
def translate_lines(
    source_language: str, target_language: str, glossary_path: Path | None, **overrides: Any
) -> None:
    """Translate each line of standard input."""
    from surtitle.agents.translation.routing import RouteKey
    from surtitle.app.line_translation import translate_line
    from surtitle.app.model_provider import ModelProvider
    from surtitle.cli.rendering.output import print_utf8
    from surtitle.offline.translate import map_lines_in_order
    from surtitle.offline.views import get_champion, load_tenant_views
    from surtitle.text.languages import LanguagePair, normalize_language_code

    pair = LanguagePair(
        normalize_language_code(source_language), normalize_language_code(target_language)
    )
    settings = initialize_command(**overrides)
    glossaries: tuple[Glossary, ...] = ()
    if glossary_path:
        glossary = _read_glossary(glossary_path)
        _require_terms_for_pair(glossary, pair)
        glossaries = (glossary,)

    model_provider = ModelProvider(settings)
    champion = get_champion(load_tenant_views(settings), pair.task)
    route_key = RouteKey(pair.source, pair.target, champion)
    model = model_provider.load_route(route_key, from_speech=False)
    transform = partial(translate_line, model, pair.source, pair.target, glossaries)
    lines = click.get_text_stream("stdin", encoding="utf-8-sig", errors="strict")
    try:
        for translation in map_lines_in_order(transform, lines, model_provider.thread_count):
            print_utf8(f"{translation}\n")
    except UnicodeDecodeError:
        raise SurtitleError("the input is not UTF-8: save it as UTF-8 and try again") from None


@click.command("coach")
@click.argument("input_path", type=PATH_TYPE, metavar="AUDIO|TRANSCRIPT.json")
@spoken_languages_option
@diarize_option
@output_format_option
@tenant_option
@storage_options
def coach_speakers(
    input_path: Path,
    languages: tuple[str, ...],
    diarize: bool,
    output_format: str,
    **overrides: Any,
) -> None:
    """Report on pace, pauses and fillers."""
    from surtitle.app.model_provider import ModelProvider
    from surtitle.cli.rendering.coaching import format_report
    from surtitle.cli.rendering.output import print_json
    from surtitle.offline.coach import coach_file
    from surtitle.offline.views import load_tenant_views

    settings = initialize_command(**overrides)
    views = load_tenant_views(settings)
    model_provider = ModelProvider(settings)
    coaching_result = coach_file(model_provider, views, input_path, languages, diarize=diarize)
    if output_format == "json":
        print_json(coaching_result)
    elif coaching_result.speakers:
        click.echo("\n\n".join(map(format_report, coaching_result.speakers)))
    else:
        click.echo("Nothing was said.")


def _read_glossary(path: Path) -> Glossary:
    from surtitle.formats.files import read_file_bytes
    from surtitle.formats.glossary import parse_glossary

    return parse_glossary(read_file_bytes(path))


def _require_terms_for_pair(glossary: Glossary, pair: LanguagePair) -> None:
    term_pairs = zip(glossary.get_terms(pair.source), glossary.get_terms(pair.target), strict=True)
    if not any(source_term and target_term for source_term, target_term in term_pairs):
        raise SurtitleError(
            f"the glossary has no term in both {pair.source} and {pair.target}: "
            "add a column for each language"
        )


COMMANDS = (caption_file, translate_lines, coach_speakers)

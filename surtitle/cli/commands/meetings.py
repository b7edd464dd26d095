"""Commands for a meeting on a running service."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from surtitle.cli.execution import initialize_command, run_with_client
from surtitle.cli.options import (
    audio_argument,
    connection_options,
    diarize_option,
    export_options,
    file_argument,
    spoken_languages_option,
    tenant_option,
)
from surtitle.errors import SurtitleError

if TYPE_CHECKING:
    from surtitle.client import Client

SECONDS_PER_HOUR = 3600
DEFAULT_INVITATION_HOURS = 7 * 24
MAX_INVITATION_HOURS = 366 * 24


@click.command("send")
@audio_argument
@click.option("--meeting", required=True)
@click.option("--track", required=True)
@click.option("--speaker", help="The name shown with the words.")
@click.option("--person", help="Whose hints and consent apply.")
@diarize_option
@spoken_languages_option
@click.option(
    "--to", "target_languages", multiple=True, metavar="LANG", help="Translate into this."
)
@connection_options
def send_recording(
    audio_path: Path,
    meeting: str,
    track: str,
    speaker: str | None,
    person: str | None,
    diarize: bool,
    languages: tuple[str, ...],
    target_languages: tuple[str, ...],
    **overrides: Any,
) -> None:
    """Play a file into a meeting, at real-time pace."""
    from surtitle.audio.decoding import open_recording
    from surtitle.client import in_real_time

    with open_recording(audio_path) as decoder:

        async def stream_audio(client: Client) -> None:
            await client.speak(
                in_real_time(decoder),
                meeting=meeting,
                track=track,
                speaker=speaker,
                person=person,
                shared=diarize,
                languages=languages,
                translate_to=target_languages,
            )

        run_with_client(stream_audio, **overrides)


@click.command("watch")
@click.argument("meeting")
@click.option(
    "--lang", "language", metavar="LANG", help="The language to read.  [default: the originals]"
)
@click.option("--format", "output_format", type=click.Choice(["txt", "jsonl"]), default="txt")
@connection_options
def watch_meeting(meeting: str, language: str | None, output_format: str, **overrides: Any) -> None:
    """Follow a meeting's subtitles from its start."""
    from surtitle.cli.rendering.subtitles import print_subtitles
    from surtitle.text.languages import normalize_language_code

    language_code = normalize_language_code(language) if language else None

    async def follow_subtitles(client: Client) -> None:
        events = client.follow(meeting, language_code)
        await print_subtitles(events, language_code, as_json_lines=output_format == "jsonl")

    run_with_client(follow_subtitles, **overrides)


@click.command("export")
@click.argument("meeting")
@click.option("--lang", "language", metavar="LANG", help="[default: the originals]")
@export_options
@connection_options
def export_subtitles(
    meeting: str, language: str | None, export_format: str, bilingual: bool, **overrides: Any
) -> None:
    """Write a meeting's subtitles so far, to standard output."""
    from surtitle.cli.rendering.output import print_utf8

    async def fetch_transcript(client: Client) -> str:
        return await client.export(
            meeting, language=language, format=export_format, bilingual=bilingual
        )

    print_utf8(run_with_client(fetch_transcript, **overrides))


@click.command("glossary")
@file_argument
@click.option("--meeting", help="[default: all of the tenant's]")
@connection_options
def upload_glossary(path: Path, meeting: str | None, **overrides: Any) -> None:
    """Replace a glossary with a CSV or XLSX file."""
    from surtitle.formats.files import read_file_bytes

    data = read_file_bytes(path)
    term_count = run_with_client(lambda client: client.set_glossary(data, meeting), **overrides)
    click.echo(f"{term_count} terms")


@click.command("invite")
@click.argument("meeting")
@click.option(
    "--role", type=click.Choice(["host", "speaker", "viewer"]), default="host", show_default=True
)
@click.option("--person", help="Whose hints the link shows.  [default: whoever opens it]")
@click.option(
    "--hours",
    "lifetime_hours",
    type=click.FloatRange(0, MAX_INVITATION_HOURS, min_open=True),
    default=DEFAULT_INVITATION_HOURS,
    show_default=True,
)
@tenant_option
def create_invitation(
    meeting: str, role: str, person: str | None, lifetime_hours: float, tenant: str | None
) -> None:
    """Print a link into a meeting, signed with the secret."""
    from surtitle.app.authentication import create_authenticator
    from surtitle.client.urls import get_gateway_url
    from surtitle.gateway.auth import Principal, build_invitation_url, compute_expiry_s
    from surtitle.schemas.validation import validate_fields

    settings = initialize_command(tenant=tenant)
    authenticator = create_authenticator(settings)
    if not settings.secret and not authenticator.is_open:
        raise SurtitleError("the `secret` setting is missing: set it to the gateway's value")
    lifetime_s = round(lifetime_hours * SECONDS_PER_HOUR)
    principal = validate_fields(
        Principal,
        tenant=settings.tenant,
        meeting=meeting,
        role=role,
        sub=person,
        exp=compute_expiry_s(lifetime_s),
    )
    base_url = settings.public_url or get_gateway_url(settings)
    click.echo(build_invitation_url(base_url, meeting, authenticator.sign_token(principal)))


COMMANDS = (send_recording, watch_meeting, export_subtitles, upload_glossary, create_invitation)

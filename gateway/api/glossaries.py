"""Handlers for the glossary of a meeting or, on a path without a meeting, of the tenant."""

import asyncio
from http import HTTPStatus

from msgspec import Struct

from surtitle.formats.glossary import parse_glossary
from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.glossary import Glossary
from surtitle.schemas.topics import GLOSSARIES


class GlossarySummary(Struct):
    """The languages and the number of terms of an uploaded glossary."""

    languages: list[str]
    n_terms: int


async def replace_glossary(context: RequestContext[None, bytes]) -> GlossarySummary:
    """Replace the glossary with the contents of a CSV or XLSX file."""
    gateway = context.gateway
    content_type = context.request.content_type
    if content_type.startswith("multipart/"):
        raise ApiError(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            f"Content-Type {content_type!r} is not supported: "
            "send the file itself as the body, as `curl --data-binary @FILE` does",
        )
    with gateway.connection_limiter.acquire_slot(SlotType.UPLOAD):
        meeting_name = context.get_meeting().meeting if context.meeting_name else None
        glossary = await asyncio.to_thread(
            parse_glossary, context.body, context.principal.tenant, meeting_name
        )
    await gateway.settings_writer.write_record(GLOSSARIES, glossary)
    return GlossarySummary(languages=glossary.languages, n_terms=len(glossary.terms))


async def get_glossary(context: RequestContext) -> Glossary:
    """Return the glossary."""
    glossary = context.gateway.views.glossaries.get(_get_glossary_key(context))
    if glossary is None:
        raise ApiError(HTTPStatus.NOT_FOUND, "there is no glossary: upload one with PUT")
    return glossary


async def delete_glossary(context: RequestContext) -> None:
    """Delete the glossary."""
    await context.gateway.settings_writer.delete_record(GLOSSARIES, _get_glossary_key(context))


def _get_glossary_key(context: RequestContext) -> str:
    """Return the record key of the meeting's glossary or, without a meeting, the tenant's."""
    if context.meeting_name:
        return context.get_meeting().key
    return f"{context.principal.tenant}/"

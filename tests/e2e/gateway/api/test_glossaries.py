"""The routes that upload and delete a glossary."""

import io
from http import HTTPStatus

import aiohttp

from tests.support.api_client import join_committed_text

GLOSSARY_CSV = (
    'en,de,zh\nbudget,Finanzrahmen,预算\nnext year,"Folgejahr, voraussichtlich",\n'.encode()
)
INVALID_CSV = b"no header"
# A stale read is a race condition, which one attempt may miss.
ATTEMPT_COUNT = 3


async def test_put_glossary_returns_term_count(server_api_client):
    summary = await server_api_client.request("PUT", "glossary", data=GLOSSARY_CSV)
    assert summary["n_terms"] == 2


async def test_put_invalid_glossary_returns_400(server_api_client):
    status = await server_api_client.get_status("PUT", "glossary", data=INVALID_CSV)
    assert status == HTTPStatus.BAD_REQUEST


async def test_next_translation_uses_last_valid_glossary(server_api_client):
    await server_api_client.request("PUT", "", {"translate_to": ["de"]})
    await server_api_client.request("PUT", "glossary", data=GLOSSARY_CSV)
    await server_api_client.send_request("PUT", "glossary", data=INVALID_CSV)
    await server_api_client.send_text_lines("The budget is ready.")
    translations = await server_api_client.wait_for_lines(language="de")
    assert "Finanzrahmen" in join_committed_text(*translations)


async def test_put_glossary_as_multipart_form_returns_415(service_client):
    form = aiohttp.FormData({"file": io.BytesIO(GLOSSARY_CSV)})
    status = await service_client.get_status("PUT", "glossary", data=form)
    assert status == HTTPStatus.UNSUPPORTED_MEDIA_TYPE


async def test_delete_glossary_is_visible_to_next_request(server_api_client):
    for _ in range(ATTEMPT_COUNT):
        await server_api_client.request("PUT", "glossary", data=GLOSSARY_CSV)
        await server_api_client.request("DELETE", "glossary")
        assert await server_api_client.get_status("GET", "glossary") == HTTPStatus.NOT_FOUND

"""Corrections pass from the gateway through the translation stage, on both transports."""

from surtitle.models.translation.router import T5_MODEL
from tests.support.waiting import wait_until


async def wait_for_transcript_text(client, language, expected_text):
    async def contains_expected_text():
        return expected_text in await client.request("GET", "transcript", language=language)

    await wait_until(contains_expected_text)


async def test_corrected_original_retranslates_only_uncorrected_languages(server_api_client):
    client = server_api_client
    await client.request("PUT", "", {"translate_to": ["de", "fr"]})
    await client.send_text_lines("We need a new boat.")
    (line,) = await client.wait_for_lines(language="de")
    await client.wait_for_lines(language="fr")
    line_id = {"track": line["track"], "utterance": line["utterance"]}

    french_correction = {"text": "Il nous faut un manteau.", "language": "fr"}
    await client.request("POST", "corrections", line_id | french_correction)
    await wait_for_transcript_text(client, "fr", "manteau")
    await client.request("POST", "corrections", line_id | {"text": "We need a new office."})
    await wait_for_transcript_text(client, "de", "Büro")

    history = await client.request("GET", "history")
    corrections = [event for event in history if event["type"] == "correction"]
    models_by_language = {event["language"]: event["model"] for event in corrections}
    assert models_by_language == {None: None, "fr": None, "de": T5_MODEL}
    original_correction = next(event for event in corrections if event["language"] is None)
    assert original_correction["translate_to"] == ["de"]

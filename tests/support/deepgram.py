"""A minimal client for `/v1/listen`, which implements Deepgram's live protocol."""

import asyncio
import json

import aiohttp

from tests.support.speech import SAMPLE_RATE

PCM_QUERY = {"encoding": "linear16", "sample_rate": SAMPLE_RATE, "language": "en"}
CLOSE_STREAM = json.dumps({"type": "CloseStream"})


async def exchange_messages(server, messages, interval_s=0.0, headers=None, **query):
    """Send text and binary `messages`, and return all responses until the server closes."""
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.ws_connect(f"{server.url}/v1/listen", params=query) as websocket,
    ):
        for message in messages:
            if isinstance(message, str):
                await websocket.send_str(message)
            else:
                await websocket.send_bytes(message)
            await asyncio.sleep(interval_s)
        return [response.json() async for response in websocket]


def split_chunks(data, chunk_size):
    """Split `data` into chunks of `chunk_size` bytes. The last one may be shorter."""
    return [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]


def get_alternative(result):
    """Return the only recognition hypothesis of a `Results` message."""
    return result["channel"]["alternatives"][0]


def join_final_transcripts(responses):
    """Concatenate the text of the final results among `responses`."""
    final_results = [response for response in responses if response.get("is_final")]
    return " ".join(get_alternative(result)["transcript"] for result in final_results)

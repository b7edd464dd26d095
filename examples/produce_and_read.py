"""Sends a 16-bit WAV file and prints its subtitles, with no dependency but confluent-kafka.

python produce_and_read.py BROKER FILE.wav [TOPIC_PREFIX]
"""

import argparse
import json
import time
import uuid
import wave
from collections import defaultdict
from typing import NamedTuple

from confluent_kafka import Consumer, Producer

MEETING = uuid.uuid4().hex
# Record keys start with the tenant.
MEETING_KEY = f"default/{MEETING}"
TRACK = "mic"
SOURCE_LANGUAGE = "en"
TARGET_LANGUAGE = "de"
RECORDS_PER_SECOND = 10
POLL_TIMEOUT_S = 1


class LineId(NamedTuple):
    """Identifies an utterance's original line, or one of its translations."""

    track: str
    utterance: int
    translation_language: str | None


class Transcript:
    """Merges `update` events into lines, and prints each line when it becomes final."""

    def __init__(self):
        self._words_by_line_id = defaultdict(list)
        self._final_line_ids = set()

    def merge_update(self, update):
        translation_language = update["language"] if update["source_language"] else None
        line_id = LineId(update["track"], update["utterance"], translation_language)
        words = self._words_by_line_id[line_id]
        # Delivery is at least once, so an update can repeat words that the line already has.
        duplicate_count = len(words) - update["index"]
        has_gap = duplicate_count < 0
        if has_gap or line_id in self._final_line_ids:
            return
        words.extend(update["committed"][duplicate_count:])
        if update["final"]:
            self._final_line_ids.add(line_id)
            text = "".join(word["text"] for word in words)
            print(f"{update['language']}:{text}")

    def is_fully_translated(self):
        return all(
            line_id._replace(translation_language=TARGET_LANGUAGE) in self._final_line_ids
            for line_id in self._words_by_line_id
        )


def send_meeting_settings(producer, topic):
    settings = {
        "type": "meeting",
        "meeting": MEETING,
        "languages": [SOURCE_LANGUAGE],
        "translate_to": [TARGET_LANGUAGE],
    }
    producer.produce(topic, key=MEETING_KEY, value=json.dumps(settings))
    producer.flush()


def send_audio(producer, topic, wav_path):
    """Send the file as records whose value is PCM and whose headers describe it."""
    epoch_ms = int(time.time() * 1000)
    with wave.open(wav_path) as wav_file:
        samples_per_record = wav_file.getframerate() // RECORDS_PER_SECOND
        sample_count = wav_file.getnframes()
        for offset in range(0, sample_count, samples_per_record):
            headers = {
                "meeting": MEETING,
                "track": TRACK,
                "epoch_ms": str(epoch_ms),
                "offset": str(offset),
                "rate": str(wav_file.getframerate()),
                "channels": str(wav_file.getnchannels()),
            }
            if offset + samples_per_record >= sample_count:
                headers["then"] = "end"
            pcm = wav_file.readframes(samples_per_record)
            producer.produce(topic, key=f"{MEETING_KEY}/{TRACK}", value=pcm, headers=headers)
    producer.flush()


def print_subtitles(consumer, topic):
    """Print the meeting's final lines until the track has ended and all are translated."""
    consumer.subscribe([topic])
    transcript = Transcript()
    has_track_ended = False
    while not (has_track_ended and transcript.is_fully_translated()):
        record = consumer.poll(POLL_TIMEOUT_S)
        if not record or record.error() or record.key() != MEETING_KEY.encode():
            continue
        event = json.loads(record.value())
        if event["type"] == "update":
            transcript.merge_update(event)
        elif event["type"] == "flushed" and event["ended"]:
            has_track_ended = True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker")
    parser.add_argument("wav_path")
    parser.add_argument("topic_prefix", nargs="?", default="surtitle.")
    arguments = parser.parse_args()

    producer = Producer(
        {
            "bootstrap.servers": arguments.broker,
            # Surtitle partitions keys as the Java client does, which is not librdkafka's default.
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
        }
    )
    send_meeting_settings(producer, f"{arguments.topic_prefix}settings")
    send_audio(producer, f"{arguments.topic_prefix}audio", arguments.wav_path)

    consumer = Consumer(
        {
            "bootstrap.servers": arguments.broker,
            "group.id": MEETING,
            "auto.offset.reset": "earliest",
        }
    )
    print_subtitles(consumer, f"{arguments.topic_prefix}subtitles")
    consumer.close()


if __name__ == "__main__":
    main()

"""Tests of a model's lifecycle on a running server, with t5-small and an MLflow server.

One scenario runs for the whole module: a correction on the page, an import, training, approval,
promotion and rollback. The tests assert on its observations.
"""

import asyncio
import csv
import json
import os
import sys
from dataclasses import replace
from itertools import count, product
from types import SimpleNamespace
from typing import NamedTuple

import mlflow
import pytest
from playwright.async_api import expect

from infra.kafka import find_free_port
from surtitle.app.model_provider import ModelProvider
from surtitle.flywheel.artifact_cache import hash_files
from surtitle.ipc.topics import SharedTopics
from surtitle.models.translation.router import T5_MODEL
from surtitle.schemas.topics import ROLLOUTS
from surtitle.settings import Settings
from tests.support.api_client import join_committed_text, open_api_client
from tests.support.browser import correct_last_line, launch_chromium
from tests.support.processes import ServerProcess, run_command, start_server
from tests.support.waiting import wait_until

STAGES = ("gateway", "asr", "translation", "subtitles", "sink")
REGISTERED_MODEL_NAME = "default.en-de"
REGISTERED_VERSION = "1"
ROLLOUT_KEY = "default/en>de"
PERSON = "p"
# A fixed meeting gives the same split and so the same model, which is converted only once.
MEETING = "first"
TOO_LITTLE_DATA_EXIT_CODE = 4
MIN_HOLDOUT_CHRF = 80
TRANSLATION_TIMEOUT_MS = 60_000
ROLLOUT_TIMEOUT_S = 300
# Shadow trials run only at load level 0, so the probe requests must not overload the server.
PROBE_INTERVAL_S = 0.5
FLYWHEEL_SETTINGS = {
    "least_lines": 50,
    "epochs": 3,
    "learning_rate": 0.005,
    "approval": True,
    "shadow_lines": 1,
    "canary_percent": 99,
    # This disables the latency checks, which would depend on the machine's load.
    "max_slowdown": 1e6,
}

# The corrections introduce this term, which the base model does not use.
TRAINED_TERM = "Stichtag"
GERMAN_NOUNS = {
    "report": "Bericht",
    "contract": "Vertrag",
    "price": "Preis",
    "letter": "Brief",
    "plan": "Plan",
    "test": "Test",
    "text": "Text",
    "film": "Film",
}
GERMAN_WEEKDAYS = {
    "Monday": "Montag",
    "Tuesday": "Dienstag",
    "Wednesday": "Mittwoch",
    "Thursday": "Donnerstag",
    "Friday": "Freitag",
    "Saturday": "Samstag",
    "Sunday": "Sonntag",
}

pytestmark = pytest.mark.live


class SentencePair(NamedTuple):
    """An English sentence and its corrected German translation."""

    source: str
    correction: str


def build_sentence_pairs(german_nouns):
    """Return a `SentencePair` with `TRAINED_TERM` for each noun and weekday."""
    pairs = []
    for noun, weekday in product(german_nouns, GERMAN_WEEKDAYS):
        source = f"The {noun} is due on {weekday}."
        correction = f"Der {german_nouns[noun]} hat {TRAINED_TERM} {GERMAN_WEEKDAYS[weekday]}."
        pairs.append(SentencePair(source, correction))
    return pairs


SENTENCE_PAIRS = build_sentence_pairs(GERMAN_NOUNS)
PAGE_PAIR = SENTENCE_PAIRS[0]
IMPORTED_PAIRS = SENTENCE_PAIRS[1:]
COMMAND_SOURCE = "The contract is due on Wednesday."


def write_pairs_csv(path, pairs):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("source", "correction"), *pairs])
    return path


def start_mlflow_server(directory):
    port = find_free_port()
    options = [
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
        f"--backend-store-uri=sqlite:///{directory}/mlflow.db",
        f"--artifacts-destination={directory}/artifacts",
    ]
    command = [sys.executable, "-m", "mlflow", "server", *options]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return ServerProcess(command, port, directory / "mlflow.log", environment, "/health")


class LifecycleScenario:
    """Performs the steps of the lifecycle, and records their results in `observations`."""

    def __init__(self, directory, settings, mlflow_server, client):
        self.observations = SimpleNamespace()
        self._directory = directory
        self._settings = settings
        self._mlflow_server = mlflow_server
        self._client = client
        self._topics = SharedTopics(Settings(**settings))
        self._meeting_numbers = count()

    async def collect_corrections(self):
        await self._client.request("PUT", "/v1/load/translation/pin", level=0)
        await self._correct_line_on_page()
        await self._run_command("flywheel", "run", expected_exit_code=TOO_LITTLE_DATA_EXIT_CODE)
        path = write_pairs_csv(self._directory / "lines.csv", IMPORTED_PAIRS)
        await self._run_command("flywheel", "import", path, "--from=en", "--to=de")
        await wait_until(self._fetch_correction_counts)

    async def train_model(self):
        self._mlflow_server.wait_until_ready()
        output = await self._run_command("flywheel", "run", "--format=json")
        (self.observations.run_result,) = json.loads(output)["tasks"]
        self.observations.rollout_before_approval = await self._read_rollout()
        self.observations.line_before_approval = await self._translate_probe_line()

    async def approve_model(self):
        await self._run_command("flywheel", "approve")
        model_name = self.observations.run_result["model"]
        self.observations.canary_text = await self._wait_for_translation_by(model_name)
        self.observations.rollout_after_shadow = await self._read_rollout()

    async def promote_model(self):
        await self._run_command("flywheel", "promote")
        client = mlflow.MlflowClient(self._mlflow_server.url, self._mlflow_server.url)

        def has_champion_alias():
            aliases = client.get_registered_model(REGISTERED_MODEL_NAME).aliases
            return aliases == {"champion": REGISTERED_VERSION}

        await wait_until(has_champion_alias)
        run_id = client.get_model_version(REGISTERED_MODEL_NAME, REGISTERED_VERSION).run_id
        self.observations.mlflow_run = client.get_run(run_id).data

    async def use_champion(self):
        rollout = await self._read_rollout()
        worker_settings = Settings(**self._settings, cache_dir=self._directory / "worker-cache")
        artifact_cache = ModelProvider(worker_settings).artifact_cache
        downloaded_directory = artifact_cache.fetch_version(rollout.champion)
        self.observations.released_hashes = rollout.champion.hashes
        self.observations.downloaded_hashes = hash_files(downloaded_directory)

        translation, export = await asyncio.gather(
            self._run_command("translate", "--from=en", "--to=de", stdin=COMMAND_SOURCE.encode()),
            self._run_command("privacy", "export", "--person", PERSON),
        )
        self.observations.command_translation = translation
        self.observations.privacy_export = json.loads(export)

    async def roll_back_model(self):
        await self._run_command("flywheel", "rollback")
        self.observations.text_after_rollback = await self._wait_for_translation_by(T5_MODEL)

    async def _run_command(self, *arguments, stdin=b"", expected_exit_code=0):
        result = await asyncio.to_thread(run_command, *arguments, stdin=stdin, **self._settings)
        assert result.returncode == expected_exit_code, result.stdout + result.stderr
        return result.stdout

    async def _correct_line_on_page(self):
        """Consent to training, and correct the translation of a line, in a browser."""
        host = await self._client.create_client_with_role("host", person=PERSON)
        url = f"{host.base_url}/?meeting={host.meeting}&language=de#token={host.token}"
        async with launch_chromium(self._directory) as browser:
            page = await browser.open_page(url)
            await page.get_by_role("button", name="Menu").click()
            await page.get_by_label("may be used to train").check()
            await page.keyboard.press("Escape")
            await host.send_text_lines(PAGE_PAIR.source)
            translation = page.locator("p.translation")
            await expect(translation).to_contain_text("Montag", timeout=TRANSLATION_TIMEOUT_MS)
            await correct_last_line(page, "Its translation", PAGE_PAIR.correction)

    async def _fetch_correction_counts(self):
        dashboard = await self._client.request("GET", "/v1/dashboard")
        return dashboard["corrections"]

    async def _read_rollout(self):
        rollouts = await asyncio.to_thread(self._topics.read_latest, ROLLOUTS)
        return rollouts[ROLLOUT_KEY]

    async def _translate_probe_line(self):
        """Translate a sentence that is not in the training data, in a new meeting."""
        client = replace(self._client, meeting=f"m{next(self._meeting_numbers)}")
        await client.request("PUT", "", {"translate_to": ["de"]})
        await client.send_text_lines("The order is due on Monday.")
        lines = await client.wait_for_lines(language="de")
        return lines[0]

    async def _wait_for_translation_by(self, model_name):
        """Send probe lines until `model_name` translates one, and return that translation."""

        async def request_translation():
            await asyncio.sleep(PROBE_INTERVAL_S)
            line = await self._translate_probe_line()
            return join_committed_text(line) if line["model"] == model_name else None

        return await wait_until(request_translation, timeout_s=ROLLOUT_TIMEOUT_S)


async def run_scenario(directory, settings, mlflow_server, server_url):
    async with open_api_client(server_url, MEETING) as client:
        scenario = LifecycleScenario(directory, settings, mlflow_server, client)
        await scenario.collect_corrections()
        await scenario.train_model()
        await scenario.approve_model()
        await scenario.promote_model()
        await scenario.use_champion()
        await scenario.roll_back_model()
        return scenario.observations


@pytest.fixture(scope="module")
def observations(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model-lifecycle")
    # Training on one sentence pattern causes forgetting, which the bundled general set detects.
    general_pairs = build_sentence_pairs({"song": "Song"})
    general_set_path = write_pairs_csv(directory / "general.csv", general_pairs)
    with start_mlflow_server(directory) as mlflow_server:
        settings = {
            "data_dir": directory / "data",
            "mlflow_url": mlflow_server.url,
            "flywheel": FLYWHEEL_SETTINGS | {"general_sets": {"en-de": str(general_set_path)}},
        }
        with start_server(directory, *STAGES, **settings, preload=["en-de"]) as server:
            server.wait_until_ready()
            return asyncio.run(run_scenario(directory, settings, mlflow_server, server.url))


def test_run_uses_page_correction_and_imported_corrections(observations):
    split_sizes = observations.run_result["lines"]

    assert split_sizes["train"] + split_sizes["test"] == len(SENTENCE_PAIRS)


def test_released_model_is_not_served_before_approval(observations):
    assert observations.rollout_before_approval.phase == "waiting"
    assert observations.line_before_approval["model"] == T5_MODEL


def test_approved_model_is_served_as_canary(observations):
    assert observations.rollout_after_shadow.phase == "canary"
    assert TRAINED_TERM in observations.canary_text


def test_mlflow_run_has_dataset_version(observations):
    assert observations.mlflow_run.params["dataset"] == observations.run_result["dataset"]


def test_mlflow_run_has_holdout_score(observations):
    assert observations.mlflow_run.metrics["kept_back.chrF.new"] > MIN_HOLDOUT_CHRF


def test_worker_with_empty_cache_downloads_released_files(observations):
    assert observations.downloaded_hashes == observations.released_hashes


def test_translate_command_uses_champion(observations):
    assert TRAINED_TERM in observations.command_translation


def test_privacy_export_includes_page_correction_in_dataset(observations):
    dataset_rows = observations.privacy_export["dataset_log"]

    corrections = [row["correction"] for row in dataset_rows if row["split"] != "failure"]

    assert corrections == [PAGE_PAIR.correction]


def test_rollback_restores_base_model_translation(observations):
    assert TRAINED_TERM not in observations.text_after_rollback

"""The settings. Flags override `SURTITLE_*` variables, which override the TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
import pydantic_settings
from pydantic import (
    Field,
    IPvAnyAddress,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from surtitle.errors import SurtitleError, UnknownLanguageError
from surtitle.flywheel.settings import LANGUAGE_PAIR_PATTERN, FlywheelSettings
from surtitle.formats.cues import CueRules
from surtitle.schemas.tenants import DEFAULT_TENANT, TenantConfig, get_tenant_config
from surtitle.streams.kafka.config import KafkaConfig
from surtitle.text.languages import LanguagePair, normalize_language_code

DEFAULT_GATEWAY_PORT = 8000
MAX_PORT = 65535
MIN_API_KEY_LENGTH = 16
MIN_SECRET_LENGTH = 32
MIN_AUDIO_RETENTION_S = 5
DEFAULT_AUDIO_RETENTION_S = KafkaConfig.audio_retention_ms // 1000
DEFAULT_CONFIG_PATH = Path("surtitle.toml")
# Kafka's replication factor for "use the broker's default".
BROKER_DEFAULT_REPLICATION = -1
# Keys of `routes` that are not language pairs.
SPECIAL_ROUTE_KEYS = ("*", "multilingual")
# The key of `asr_models` for the languages that have no list of their own.
ANY_LANGUAGE_KEY = "*"
# Tables of independent settings. A variable overrides only the keys that it contains.
MERGED_TABLES = ("cues", "flywheel")
UNKNOWN_SETTING_ERROR_TYPES = ("extra_forbidden", "unexpected_keyword_argument")

ApiKey = Annotated[str, Field(min_length=MIN_API_KEY_LENGTH, pattern=r"^[\w.~-]+$")]
HttpUrl = Annotated[str, Field(pattern=r"^https?://\S+$")]
HttpOrigin = Annotated[str, Field(pattern=r"^https?://[\w.:\[\]-]+$")]
ModelNames = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]
TenantName = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]{1,128}$")]


class Settings(pydantic_settings.BaseSettings):
    """All settings of the service, the commands and the client. Secrets are hidden from `repr`."""

    model_config = pydantic_settings.SettingsConfigDict(
        env_prefix="SURTITLE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    # Process
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=MAX_PORT)] | None = None
    data_dir: Path = platformdirs.user_data_path("surtitle")
    cache_dir: Path = platformdirs.user_cache_path("surtitle")
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    # Gateway
    api_keys: dict[TenantName, ApiKey] = Field({}, repr=False)
    operator_key: ApiKey | None = Field(None, repr=False)
    secret: Annotated[str, Field(min_length=MIN_SECRET_LENGTH)] | None = Field(None, repr=False)
    origins: list[HttpOrigin] = []
    public_url: HttpUrl | None = None
    public_address: IPvAnyAddress | None = None
    rtp_port: Annotated[int, Field(ge=1, le=MAX_PORT)] | None = None
    tenants: dict[TenantName, TenantConfig] = {}

    # Client
    url: str | None = None
    api_key: str | None = Field(None, repr=False)
    tenant: TenantName = DEFAULT_TENANT

    # Subtitle files
    cues: CueRules = CueRules()

    # Models
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    asr_model: str | None = None
    asr_models: dict[str, ModelNames] = {}
    smaller_asr_model: str | None = None
    aligner: str | None = None
    speaker_model: str | None = None
    speaker_likeness: Annotated[float, Field(gt=0, lt=1)] | None = None
    llm: str | None = None
    llm_url: HttpUrl | None = None
    llm_api_key: str | None = Field(None, repr=False)
    llm_4bit: bool = False
    max_speakers: PositiveInt | None = None
    max_models: PositiveInt = 16
    routes: dict[str, list[str]] = {}
    preload: list[Annotated[str, Field(pattern=f"^{LANGUAGE_PAIR_PATTERN}$")]] = []
    name_model: str = "dslim/bert-base-NER"

    # Minutes
    minutes_template: Path | None = None

    # Store, training and tracing
    clickhouse_url: HttpUrl | None = Field(None, repr=False)
    retention_days: PositiveInt = 90
    mlflow_url: HttpUrl | None = Field(None, repr=False)
    flywheel: FlywheelSettings = FlywheelSettings()
    otlp_endpoint: HttpUrl | None = None

    # Kafka
    broker: str | None = None
    topic_prefix: Annotated[str, Field(pattern=r"^[\w.-]{0,200}$")] = KafkaConfig.prefix
    partitions: PositiveInt = KafkaConfig.partitions
    replication: PositiveInt | None = None
    audio_retention_s: Annotated[int, Field(ge=MIN_AUDIO_RETENTION_S)] = DEFAULT_AUDIO_RETENTION_S
    kafka_tls: bool = False
    kafka_ca_file: Path | None = None
    kafka_username: str | None = None
    kafka_password: str | None = Field(None, repr=False)
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"

    @field_validator("asr_models")
    @classmethod
    def _validate_asr_models(
        cls, asr_models: dict[str, list[str]], info: ValidationInfo
    ) -> dict[str, list[str]]:
        if asr_models and info.data.get("asr_model"):
            raise ValueError("asr_model pins one model for every language: set only one of the two")
        return {_normalize_language_key(key): names for key, names in asr_models.items()}

    @field_validator("routes")
    @classmethod
    def _normalize_route_keys(cls, routes: dict[str, list[str]]) -> dict[str, list[str]]:
        return {_normalize_route_key(key): model_names for key, model_names in routes.items()}

    @field_validator("kafka_ca_file")
    @classmethod
    def _require_existing_file(cls, path: Path | None) -> Path | None:
        if path and not path.is_file():
            raise ValueError(f"the file {path} does not exist")
        return path

    def get_tenant(self, name: str) -> TenantConfig:
        return get_tenant_config(self.tenants, name)

    def to_environment(self, *names: str) -> dict[str, str]:
        """Return the settings in `names` as variables for a child process, which gets no flags."""
        environment = {}
        for name in names:
            value = getattr(self, name)
            environment[f"SURTITLE_{name.upper()}"] = str(value) if value else ""
        return environment

    def get_kafka_config(self) -> KafkaConfig | None:
        """Return the Kafka client configuration, or None if the transport is embedded."""
        if not self.broker:
            return None
        return KafkaConfig(
            self.broker,
            prefix=self.topic_prefix,
            partitions=self.partitions,
            replication=self.replication or BROKER_DEFAULT_REPLICATION,
            audio_retention_ms=self.audio_retention_s * 1000,
            tls=self.kafka_tls or self.kafka_ca_file is not None,
            ca_file=self.kafka_ca_file,
            username=self.kafka_username,
            password=self.kafka_password,
            mechanism=self.kafka_mechanism,
        )


def load_settings(**overrides: Any) -> Settings:
    """Merge the TOML file, the environment and those `overrides` that are not None."""
    file_values = _read_config_file()
    override_values = {name: value for name, value in overrides.items() if value is not None}
    try:
        environment_values = pydantic_settings.EnvSettingsSource(Settings)()
        values = _merge_sources(file_values, environment_values) | override_values
        return Settings(**values)
    except ValidationError as error:
        raise SurtitleError(_describe_validation_error(error)) from None
    except pydantic_settings.SettingsError as error:
        raise SurtitleError(f"{error}: the value must be JSON") from None


def _normalize_language_key(key: str) -> str:
    """Validate a key of `asr_models`, and normalize its language code."""
    if key == ANY_LANGUAGE_KEY:
        return key
    try:
        return normalize_language_code(key)
    except UnknownLanguageError:
        raise ValueError(f"the key {key!r} must be a language code such as zh, or *") from None


def _normalize_route_key(key: str) -> str:
    """Validate a key of `routes`, and normalize the language codes of a pair."""
    if key in SPECIAL_ROUTE_KEYS:
        return key
    if not re.fullmatch(r"\w+-\w+", key):
        raise ValueError(f"the key {key!r} must be a pair such as en-zh, * or multilingual")
    return "-".join(normalize_language_code(tag) for tag in LanguagePair.from_name(key))


def _read_config_file() -> dict[str, Any]:
    """Parse the file that `SURTITLE_CONFIG` names, or else `surtitle.toml` if that exists."""
    explicit_path = os.environ.get("SURTITLE_CONFIG")
    path = Path(explicit_path) if explicit_path else DEFAULT_CONFIG_PATH
    try:
        if not explicit_path and not path.exists():
            return {}
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SurtitleError(f"cannot read the settings in {path}: {error}") from None


def _merge_sources(
    file_values: dict[str, Any], environment_values: dict[str, Any]
) -> dict[str, Any]:
    """Override `file_values` with `environment_values`, key by key within `MERGED_TABLES`."""
    values = file_values | environment_values
    for name in MERGED_TABLES:
        file_table = file_values.get(name)
        environment_table = environment_values.get(name)
        if isinstance(file_table, dict) and isinstance(environment_table, dict):
            values[name] = file_table | environment_table
    return values


def _describe_validation_error(error: ValidationError) -> str:
    """Describe the first invalid setting. Its value is omitted, because it may be a secret."""
    details = error.errors()[0]
    setting_name = ".".join(map(str, details["loc"]))
    if details["type"] in UNKNOWN_SETTING_ERROR_TYPES:
        reason = "there is no such setting"
    else:
        reason = details["msg"].removeprefix("Value error, ")
    return f"bad setting {setting_name}: {reason}"

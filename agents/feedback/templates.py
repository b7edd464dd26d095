"""The hint message templates, and the languages in which templates and tips exist."""

import tomllib
from pathlib import Path
from typing import Literal

type TemplateLanguage = Literal["en", "zh"]

TEMPLATES_PATH = Path(__file__).with_name("messages.toml")
# Format strings by cause and language.
MESSAGE_TEMPLATES: dict[str, dict[str, str]] = tomllib.loads(TEMPLATES_PATH.read_text("utf-8"))


def get_template_language(spoken_language: str) -> TemplateLanguage:
    """Return the language of the hints for a speaker of `spoken_language`."""
    return "zh" if spoken_language.startswith(("zh", "yue")) else "en"

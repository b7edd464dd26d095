"""The library of tips, ranked by BM25 relevance to the meeting."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from surtitle.agents.feedback.templates import MESSAGE_TEMPLATES, TemplateLanguage
from surtitle.errors import InvalidFileError
from surtitle.models.retrieval import Bm25Index

BUNDLED_TIPS_PATH = Path(__file__).with_name("tips.toml")
MAX_TIP_COUNT = 3
# The score of a tip without keywords, on the BM25 scale.
GENERAL_TIP_SCORE = 0.5
# Ranks a tenant's tip above a bundled tip of similar relevance.
TENANT_TIP_BONUS = 0.6


class Tip(msgspec.Struct, forbid_unknown_fields=True):
    """A `[[tip]]` table of a tips file."""

    cause: str
    keywords: str = msgspec.field(name="about", default="")
    english_text: str = msgspec.field(name="en", default="")
    chinese_text: str = msgspec.field(name="zh", default="")

    def __post_init__(self) -> None:
        if self.cause not in MESSAGE_TEMPLATES:
            causes = ", ".join(MESSAGE_TEMPLATES)
            raise ValueError(f"a tip's cause is {self.cause!r}, but must be one of {causes}")
        if not self.english_text and not self.chinese_text:
            raise ValueError(f"a tip with cause {self.cause!r} has neither en nor zh")

    def get_text(self, language: TemplateLanguage) -> str:
        """Return the text in `language`, which is empty if the tip has none."""
        return self.chinese_text if language == "zh" else self.english_text


class _TipsFile(msgspec.Struct, forbid_unknown_fields=True):
    """The schema of a TOML file of tips."""

    tips: list[Tip] = msgspec.field(name="tip")


class _RankedTip(NamedTuple):
    """A tip with its sort keys. The best tip compares lowest."""

    is_repeat: bool
    negated_score: float
    tip_index: int
    text: str


def _read_tips(path: Path) -> list[Tip]:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=_TipsFile).tips
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InvalidFileError(f"cannot read the tips in {path}: {error}") from None


class TipLibrary:
    """The bundled tips, and those of one tenant."""

    def __init__(self, tenant_tips_path: Path | None = None) -> None:
        tenant_tips = _read_tips(tenant_tips_path) if tenant_tips_path else []
        self._tenant_tip_count = len(tenant_tips)
        self._tips = tenant_tips + _read_tips(BUNDLED_TIPS_PATH)
        self._index = Bm25Index([tip.keywords for tip in self._tips])

    def find_best_tips(
        self,
        cause: str,
        language: TemplateLanguage,
        query: str,
        previous_tips: Collection[str] = (),
    ) -> list[str]:
        """Return the tips for `cause` that best match `query`. `previous_tips` rank last."""
        ranked_tips = []
        for index, relevance in enumerate(self._index.get_scores(query)):
            tip = self._tips[index]
            text = tip.get_text(language)
            if tip.cause != cause or not text:
                continue
            score = relevance if tip.keywords else GENERAL_TIP_SCORE
            if index < self._tenant_tip_count:
                score += TENANT_TIP_BONUS
            ranked_tip = _RankedTip(
                is_repeat=text in previous_tips, negated_score=-score, tip_index=index, text=text
            )
            ranked_tips.append(ranked_tip)
        best_tips = sorted(ranked_tips)[:MAX_TIP_COUNT]
        return [best_tip.text for best_tip in best_tips]

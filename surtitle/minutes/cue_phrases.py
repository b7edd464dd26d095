"""English and Chinese cue phrases that mark a line as a decision, an action item or a risk."""

import re
from collections.abc import Iterable

from surtitle.schemas.coaching import MinutesSection


def _compile_alternatives(alternatives: Iterable[str]) -> re.Pattern[str]:
    """Compile a case-insensitive pattern that tries `alternatives` in order."""
    return re.compile("|".join(alternatives), re.IGNORECASE)


_ENGLISH_TASK_VERB = (
    r"(?:\w+ly |also |just )?"
    r"(?:send|write|prepare|check|fix|update|review|call|book|draft|share|finish|follow|look into"
    r"|take care|set up|ask|talk to|contact|e-?mail|schedule|create|test|put|work on|be working"
    r"|find out|make sure|handle|organi[sz]e|submit|deliver|get back|do that)\b"
)
_CHINESE_TASK_VERB = "(?:发|写|准备|整理|检查|修|更新|跟进|联系|安排|负责|完成|提交|确认|处理|测试)"

_DECISION_PATTERN = _compile_alternatives(
    [
        r"\bwe(?:'ve| have| all)? (?:decided|agreed?|chose|settled)\b",
        r"\b(?:the|our) decision is\b",
        r"\bit(?:'s| is| was) (?:decided|agreed|approved|settled)\b",
        r"\b(?:let's|we(?:'ll| will| are going to|'re going to|'re gonna)) "
        r"(?:go (?:with|for)|stick (?:with|to)|use|keep|drop|postpone|launch)\b",
        "决定|就这么定|定下来|一致同意|达成一致|敲定|我们(?:就)?(?:采用|选)|批准",
    ]
)
# The named groups identify the owner of the action item.
_ACTION_PATTERN = _compile_alternatives(
    [
        rf"\b(?P<first_person_en>I(?:'ll| will| can|'m going to|'m gonna)) {_ENGLISH_TASK_VERB}",
        rf"\b(?P<subject>\w+)(?: will|'ll| is going to) {_ENGLISH_TASK_VERB}",
        rf"\b(?:please|(?:can|could|will) you(?: please)?) {_ENGLISH_TASK_VERB}",
        rf"\bwe (?:need|have) to {_ENGLISH_TASK_VERB}",
        r"\baction item\b",
        rf"(?P<first_person_zh>我)(?:来|会|去|负责).{{0,12}}?{_CHINESE_TASK_VERB}?",
        rf"(?:请|麻烦|由).{{0,16}}{_CHINESE_TASK_VERB}",
        "负责",
    ]
)
_RISK_PATTERN = _compile_alternatives(
    [
        r"\b(?:risks?|risky|worried|worry|concern(?:ed|s)?|blocker|blocked)\b",
        r"\b(?:behind schedule|over budget|(?:the|a big|main) problem is)\b",
        r"\b(?:might|may|could) (?:not|miss|slip|fail|be late|be a problem)\b",
        "风险|担心|隐患|延期|来不及|卡住|超支|问题是",
    ]
)
_CUE_PATTERNS = {
    "decisions": _DECISION_PATTERN,
    "actions": _ACTION_PATTERN,
    "risks": _RISK_PATTERN,
}

# Conditionals, hedges and negations.
_HEDGE_PATTERN = _compile_alternatives(
    [
        r"\b(?:if|whether|maybe|perhaps|not|never|no (?:risk|concern)s?)\b",
        "n't",
        "如果|是否|也许|还没|没有|不用|不会",
    ]
)
_NEGATED_RISK_PATTERN = _compile_alternatives(
    [
        r"(?:\bno|\bnot|n't)(?: \w+){0,2} (?:risk|worr|concern)",
        "没有?风险|不用?担心",
    ]
)
_QUESTION_ENDINGS = ("?", "？", "吗")


def find_cue_phrase(text: str, section: MinutesSection) -> re.Match[str] | None:
    """Return the first cue phrase for `section` in `text`, unless it is hedged or negated."""
    cue_match = _CUE_PATTERNS[section].search(text)
    if cue_match is None:
        return None
    if section == "risks":
        return None if _NEGATED_RISK_PATTERN.search(text) else cue_match
    if section == "decisions" and text.endswith(_QUESTION_ENDINGS):
        return None
    if _HEDGE_PATTERN.search(text[: cue_match.end()]):
        return None
    return cue_match


def is_first_person(action_match: re.Match[str]) -> bool:
    """Return whether an action item's cue phrase assigns the task to its speaker."""
    return bool(action_match["first_person_en"] or action_match["first_person_zh"])


def get_subject(action_match: re.Match[str]) -> str | None:
    """Return the subject of a cue phrase such as "Ann will send", if it has that form."""
    subject: str | None = action_match["subject"]
    return subject

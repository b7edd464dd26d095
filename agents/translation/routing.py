"""Names the models that may translate a line, in order of preference."""

from collections.abc import Mapping
from typing import NamedTuple

from surtitle.schemas.events import Update
from surtitle.schemas.rollouts import ModelVersion, Rollout
from surtitle.text.languages import LanguagePair


class RouteKey(NamedTuple):
    """Identifies a translation model: a trained version, or else an entry of the route table."""

    source_language: str
    target_language: str
    version: ModelVersion | None = None
    multilingual: bool = False
    """Selects the multilingual route instead of the language pair's."""


def find_rollout(
    rollouts: Mapping[str, Rollout], source: Update, target_language: str
) -> Rollout | None:
    """Return the tenant's rollout for translating `source` into `target_language`."""
    pair = LanguagePair(source.language, target_language)
    return rollouts.get(f"{source.tenant}/{pair.task}")


def list_route_keys(
    rollouts: Mapping[str, Rollout], source: Update, target_language: str
) -> list[RouteKey]:
    """Return the candidates for translating `source` into `target_language`, best first."""
    keys = []
    if source.ambiguous:
        keys.append(RouteKey(source.language, target_language, multilingual=True))
    rollout = find_rollout(rollouts, source, target_language)
    if rollout is not None:
        for version in rollout.get_serving_versions(source.meeting):
            keys.append(RouteKey(source.language, target_language, version))
    keys.append(RouteKey(source.language, target_language))
    return keys

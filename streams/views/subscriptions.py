"""The view of the languages that viewers are reading."""

from surtitle.schemas.events import LanguageSubscription, MeetingEvent, TrackEvent
from surtitle.streams.views.settings import SettingsView

SUBSCRIPTION_TTL_MS = 15_000
# In addition to the target languages in the meeting's settings.
MAX_LANGUAGES_PER_MEETING = 8


class LanguageSubscriptions:
    """Each meeting's subscribed languages. A subscription expires unless it is renewed."""

    def __init__(self, settings: SettingsView) -> None:
        self._settings = settings
        self._renewal_times_ms: dict[str, dict[str, int]] = {}
        """By meeting key, then by language."""

    def get_subscribed_languages(self, event: MeetingEvent) -> set[str]:
        """Return the languages that viewers of the event's meeting subscribe to."""
        return set(self._renewal_times_ms.get(event.meeting_key, ()))

    def get_target_languages(self, event: MeetingEvent) -> set[str]:
        """Return the languages to translate `event` into, from subscriptions and settings."""
        languages = self.get_subscribed_languages(event)
        for record in self._settings.get_meeting_records(event).values():
            languages.update(record.translate_to)
        if isinstance(event, TrackEvent):
            # The track's record may have been deleted since the utterance began.
            languages.update(self._settings.get_track(event).translate_to)
        return languages

    def renew_subscription(self, subscription: LanguageSubscription, now_ms: int) -> None:
        """Add or renew a language. A new language beyond the meeting's limit is ignored."""
        renewal_times_ms = self._renewal_times_ms.setdefault(subscription.meeting_key, {})
        is_renewal = subscription.language in renewal_times_ms
        if is_renewal or len(renewal_times_ms) < MAX_LANGUAGES_PER_MEETING:
            renewal_times_ms[subscription.language] = now_ms

    def remove_expired(self, now_ms: int) -> None:
        """Remove the subscriptions that were not renewed within `SUBSCRIPTION_TTL_MS`."""
        for meeting_key, renewal_times_ms in list(self._renewal_times_ms.items()):
            for language, renewed_at_ms in list(renewal_times_ms.items()):
                if now_ms - renewed_at_ms >= SUBSCRIPTION_TTL_MS:
                    del renewal_times_ms[language]
            if not renewal_times_ms:
                del self._renewal_times_ms[meeting_key]

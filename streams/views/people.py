"""The view of each person's consent and coaching settings."""

from surtitle.schemas.coaching import PersonSettings
from surtitle.streams.views.table import TableView


class PeopleView(TableView[PersonSettings]):
    """The `people` topic, keyed by `tenant/person`."""

    def get_person(self, tenant: str, person: str) -> PersonSettings:
        """Return the person's stored settings, or the defaults."""
        settings = self._events.get(f"{tenant}/{person}")
        if settings is None:
            return PersonSettings(tenant=tenant, person=person)
        return settings

"""The base class of user-facing errors, and the errors that several packages share."""


class SurtitleError(Exception):
    """Base class of every error that a user can cause or resolve.

    The message is a single line that is safe to show to the user.
    """


class InvalidEventError(SurtitleError, ValueError):
    """An event or request violates its schema. The message never contains speech text."""


class InvalidFileError(SurtitleError, ValueError):
    """An input file is unreadable, malformed or over a size limit."""


class UnknownLanguageError(SurtitleError, ValueError):
    """A language tag does not identify a known language."""


class MediaError(SurtitleError):
    """An audio or video container cannot be decoded."""


class StoreError(SurtitleError):
    """The ClickHouse store is unavailable or rejected a query."""

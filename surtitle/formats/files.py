"""Reads user-supplied files with a size limit and a strict encoding."""

from pathlib import Path

from surtitle.errors import InvalidFileError

MAX_FILE_MIB = 200
MAX_FILE_BYTES = MAX_FILE_MIB * 2**20

_NOT_UTF8_MESSAGE = "the file is not UTF-8 text: save it as “CSV UTF-8” or as XLSX"


def read_file_bytes(path: Path) -> bytes:
    """Return the content of `path`, which must not exceed `MAX_FILE_BYTES`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidFileError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidFileError(f"{path} is larger than {MAX_FILE_MIB} MiB: use a smaller file")
    return data


def decode_utf8(data: bytes) -> str:
    """Decode `data` as UTF-8 text, with or without a byte order mark."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidFileError(_NOT_UTF8_MESSAGE) from None
    # UTF-16 and binary data can be valid UTF-8, but they contain NUL characters.
    if "\0" in text:
        raise InvalidFileError(_NOT_UTF8_MESSAGE)
    return text

"""The settings and credentials of the `secured_server` fixture: a gateway with API keys."""

import jwt

SECRET = "a secret that is long enough to sign"
SIGNING_KEY = jwt.Key.load(SECRET, "HS256")
# Shared by all keys, so that one search finds any key that leaks into a log.
API_KEY_SUFFIX = "0123456789"
DEFAULT_API_KEY = f"red-key-{API_KEY_SUFFIX}"
REDACTING_API_KEY = f"blue-key-{API_KEY_SUFFIX}"
SINGLE_SPEAKER_API_KEY = f"green-key-{API_KEY_SUFFIX}"
ALLOWED_ORIGIN = "https://meet.example"
PUBLIC_ADDRESS = "127.0.0.2"

SERVER_SETTINGS = {
    "api_keys": {
        "red": DEFAULT_API_KEY,
        "blue": REDACTING_API_KEY,
        "green": SINGLE_SPEAKER_API_KEY,
    },
    "secret": SECRET,
    "origins": [ALLOWED_ORIGIN],
    "public_address": PUBLIC_ADDRESS,
    "tenants": {
        "blue": {"redact_captions": True, "secret_terms": ["Falcon"]},
        "green": {"max_speakers": 1},
    },
}


def decode_claims(token):
    """Verify a token that the secured server has signed, and return its claims."""
    return jwt.decode(token, SIGNING_KEY, ["HS256"])

"""TLS, SASL and the ACLs of `infra/acls.sh`, on a real broker."""

import os
import shlex
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from infra.kafka import (
    INFRA_DIRECTORY,
    JAVA_COMMAND,
    KafkaBroker,
    find_free_port,
    is_kafka_available,
)
from surtitle.client import connect
from surtitle.streams.transport import TransportError
from tests.support.live_captions import get_final_text, has_track_ended, stream_in_real_time
from tests.support.processes import run_command, start_server
from tests.support.requirements import require_dependency
from tests.support.speech import synthesize_speech
from tests.support.texts import GREETING, assert_transcript_matches
from tests.support.waiting import collect_until

pytestmark = pytest.mark.live

USERNAMES = ("surtitle", "producer", "viewer")
PASSWORD_SUFFIX = "-pw"
MEETING = "m"


class SecureListener(NamedTuple):
    """The broker's SASL_SSL listener."""

    address: str
    ca_path: Path

    def get_user_settings(self, username):
        return {
            "broker": self.address,
            "kafka_ca_file": self.ca_path,
            "kafka_username": username,
            "kafka_password": username + PASSWORD_SUFFIX,
        }


def encode_keystore(certificate):
    """Return a PEM keystore with the private key as PKCS #8, the only format that Kafka reads."""
    private_key = serialization.load_pem_private_key(
        certificate.private_key_pem.bytes(), password=None
    )
    private_key_pem = private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private_key_pem + certificate.cert_chain_pems[0].bytes()


def create_secure_broker(directory, listener):
    """Configure a broker whose plaintext listener only the test's administration uses."""
    certificate_authority = trustme.CA()
    certificate_authority.cert_pem.write_to_path(listener.ca_path)
    keystore_path = directory / "keystore.pem"
    keystore_path.write_bytes(encode_keystore(certificate_authority.issue_cert("127.0.0.1")))
    properties = {
        "listeners": f"{{listeners}},SASL_SSL://{listener.address}",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(keystore_path),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    format_options = [
        f"--add-scram=SCRAM-SHA-512=[name={username},password={username}{PASSWORD_SUFFIX}]"
        for username in USERNAMES
    ]
    return KafkaBroker(directory / "kafka", properties=properties, format_options=format_options)


def apply_acls(broker, directory):
    acl_command = [
        *JAVA_COMMAND,
        "org.apache.kafka.tools.AclCommand",
        "--bootstrap-server",
        broker.address,
    ]
    # `acls.sh` expands KAFKA_ACLS unquoted, which would glob the class path, so it gets a wrapper.
    wrapper_path = directory / "kafka-acls.sh"
    wrapper_path.write_text(f'{shlex.join(acl_command)} "$@"')
    environment = os.environ | {"KAFKA_ACLS": f"sh {wrapper_path}"}
    subprocess.run([INFRA_DIRECTORY / "acls.sh"], env=environment, check=True, capture_output=True)


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    require_dependency(is_kafka_available(), "Java and Maven, to run Kafka")
    directory = tmp_path_factory.mktemp("secure-kafka")
    secure_listener = SecureListener(f"127.0.0.1:{find_free_port()}", directory / "ca.pem")
    broker = create_secure_broker(directory, secure_listener)
    try:
        broker.start()
        apply_acls(broker, directory)
        yield secure_listener
    finally:
        broker.stop(signal.SIGKILL)


# Every test needs the topics that the server creates.
@pytest.fixture(scope="module", autouse=True)
def secure_server(listener, tmp_path_factory):
    directory = tmp_path_factory.mktemp("secure-server")
    with start_server(directory, partitions=2, **listener.get_user_settings("surtitle")) as server:
        yield server.wait_until_ready()


async def test_viewer_receives_captions_of_producer(listener):
    pcm = stream_in_real_time(synthesize_speech(GREETING))
    async with (
        connect(**listener.get_user_settings("producer")) as producer,
        connect(**listener.get_user_settings("viewer")) as viewer,
    ):
        await producer.speak(pcm, meeting=MEETING, track="t")
        events = await collect_until(viewer.follow(MEETING), has_track_ended)
    assert_transcript_matches(get_final_text(events), GREETING)


async def test_viewer_cannot_send_audio(listener):
    pcm = stream_in_real_time(synthesize_speech(GREETING))
    async with connect(**listener.get_user_settings("viewer")) as viewer:
        with pytest.raises(TransportError, match="ACLs"):
            await viewer.speak(pcm, meeting=MEETING, track="t")


async def test_producer_cannot_follow_subtitles(listener):
    async with connect(**listener.get_user_settings("producer")) as producer:
        with pytest.raises(TransportError, match="ACLs"):
            await anext(producer.follow(MEETING))


def test_status_with_service_credentials_lists_stages(listener):
    assert "asr" in run_command("status", **listener.get_user_settings("surtitle")).stdout


def test_status_with_wrong_password_reports_authentication_failure(listener):
    settings = listener.get_user_settings("surtitle") | {"kafka_password": "wrong"}
    assert "Authentication failed" in run_command("status", **settings).stderr


def test_status_without_ca_file_reports_untrusted_certificate(listener):
    settings = listener.get_user_settings("viewer") | {"kafka_ca_file": None, "kafka_tls": True}
    assert "certificate" in run_command("status", **settings).stderr


def test_log_does_not_contain_password(secure_server):
    assert PASSWORD_SUFFIX not in secure_server.read_log()

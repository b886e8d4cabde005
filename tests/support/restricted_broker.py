"""A real broker with the restrictions of a production cluster."""

import subprocess
import sys
from pathlib import Path

from hinstream.stream.kafka import KafkaCluster
from support.broker import START_SCRIPT, Broker

MAX_TRANSACTION_TIMEOUT_SECONDS = 4
KEY_PASSWORD = "key-password-7"
_NEW_KEY = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"


def run_openssl(*arguments, stdin=None):
    return subprocess.run(["openssl", *arguments], input=stdin, check=True, capture_output=True).stdout


def create_authority(directory):
    """Create a CA as most tutorials do, so without the keyUsage extension. Return its certificate and key."""
    certificate, key = directory / "authority.pem", directory / "authority.key"
    run_openssl("req", "-x509", *_NEW_KEY, "-nodes", "-subj", "/CN=authority", "-keyout", key, "-out", certificate)
    return certificate, key


def issue_certificate(authority, name, key_password=None):
    """Return the certificate and the key of the principal `User:CN=name`, also valid for a server on 127.0.0.1."""
    certificate, key = (authority[0].with_name(f"{name}.{suffix}") for suffix in ("pem", "key"))
    encryption = ("-passout", f"pass:{key_password}") if key_password else ("-nodes",)
    subject = "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"
    request = run_openssl("req", "-new", *_NEW_KEY, *encryption, *subject, "-keyout", key)
    signer = "-CA", authority[0], "-CAkey", authority[1]
    run_openssl("x509", "-req", *signer, "-copy_extensions", "copy", "-out", certificate, stdin=request)
    return certificate, key


class RestrictedBroker(Broker):
    """`secure_address` requires a client certificate and enforces ACLs; clients of `address` are super users.

    Transactions time out within seconds, and RestrictedTopicPolicy.java applies.
    """

    def __init__(self, directory):
        super().__init__(directory)
        self.authority = create_authority(directory)
        keystore = directory / "keystore.pem"
        keystore.write_text("".join(path.read_text() for path in issue_certificate(self.authority, "broker")))
        classpath = subprocess.check_output([sys.executable, START_SCRIPT, "--classpath"], text=True).strip()
        policy = Path(__file__).with_name("RestrictedTopicPolicy.java")
        subprocess.run(["javac", "-proc:none", "-cp", classpath, "-d", directory / "plugins", policy], check=True)
        settings = {
            "advertised.listeners": f"PLAINTEXT://{self.address},SSL://{self.secure_address}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority[0],
            "ssl.client.auth": "required",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:CN=administrator",
            "create.topic.policy.class.name": policy.stem,
            "alter.config.policy.class.name": policy.stem,
            "auto.create.topics.enable": "false",
            "transaction.max.timeout.ms": MAX_TRANSACTION_TIMEOUT_SECONDS * 1000,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
            "quota.window.num": 2,
            "log.cleaner.backoff.ms": 200,
        }
        self._options += [f"--listen=SSL={self.secure_port}", f"--plugins={directory / 'plugins'}"]
        self._options += [f"--set={key}={value}" for key, value in settings.items()]

    def create_environment(self, common_name, key_password=None):
        """Return the variables with which a client authenticates as `User:CN=common_name`."""
        certificate, key = issue_certificate(self.authority, common_name, key_password)
        values = {"CA_FILE": self.authority[0], "CERT_FILE": certificate, "KEY_FILE": key, "KEY_PASSWORD": key_password}
        return {f"HINSTREAM_KAFKA_{name}": str(value) for name, value in values.items() if value}

    def create_cluster(self, service_name, common_name="administrator"):
        return KafkaCluster.from_address(self.secure_address, service_name, self.create_environment(common_name))

"""A Kafka cluster's address and credentials, and the names of a service's topics."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...state import UsageError

DEFAULT_NAME = "hin"
INPUT_TOPIC_SUFFIXES = "nodes", "edges", "text"
EARLIEST, LATEST = -2, -1
"""The special timestamps of Kafka's ListOffsets request."""
_SASL_MECHANISMS = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"
_SERVER_PATTERN = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?")
_PREFIX = "HINSTREAM_KAFKA_"


@dataclass(frozen=True)
class KafkaCluster:
    """A cluster, and the name of a service on it.

    >>> KafkaCluster.from_address("one:9092, two", "shop", environment={})
    KafkaCluster(servers=('one:9092', 'two:9092'), name='shop')
    """

    servers: tuple[str, ...]
    name: str
    security: Mapping[str, Any] = field(repr=False)
    """Keyword arguments that both kafka-python and aiokafka accept."""

    @classmethod
    def from_address(
        cls, address: str, name: str | None = None, environment: Mapping[str, str] = os.environ
    ) -> KafkaCluster:
        """Parse `address`, and read TLS and SASL settings from the `HINSTREAM_KAFKA_*` variables of `environment`.

        Raises `UsageError` for an invalid `address`, service `name` or variable.
        """
        matches = [_SERVER_PATTERN.fullmatch(server.strip()) for server in address.split(",")]
        if not all(match and 0 < int(match[2] or 1) < 2**16 for match in matches):
            # The message omits the address, which may contain a password.
            raise UsageError(f"Kafka's address must be HOST:PORT[,HOST:PORT]; credentials go in {_PREFIX}USERNAME")
        name = DEFAULT_NAME if name is None else name
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", name):
            raise UsageError(
                f"the name {name[:60]!r} is not a valid topic prefix; use letters, digits, '.', '_' and '-'"
            )
        variables = {key.removeprefix(_PREFIX): value for key, value in environment.items() if key.startswith(_PREFIX)}
        servers = tuple(f"{match[1]}:{match[2] or 9092}" for match in matches if match)
        return cls(servers, name, _build_security_options(variables))

    def __str__(self) -> str:
        return ",".join(self.servers)

    def qualify_name(self, suffix: str) -> str:
        """Return `NAME.suffix`, the name of one of the service's topics, groups or transactional ids."""
        return f"{self.name}.{suffix}"

    @property
    def input_topics(self) -> list[str]:
        """The names of the service's event topics."""
        return [self.qualify_name(suffix) for suffix in INPUT_TOPIC_SUFFIXES]

    def build_client_options(self, **options: Any) -> dict[str, Any]:
        """Return the keyword arguments of a client of this cluster, extended by `options`."""
        return {"bootstrap_servers": list(self.servers), "client_id": "hinstream", **self.security, **options}


def _build_security_options(variables: Mapping[str, str]) -> dict[str, Any]:
    context, username, password = _create_tls_context(variables), variables.get("USERNAME"), variables.get("PASSWORD")
    if not username and not password and not variables.get("MECHANISM"):
        return {"security_protocol": "SSL", "ssl_context": context} if context else {}
    if not username or not password:
        raise UsageError(f"SASL authentication needs both {_PREFIX}USERNAME and {_PREFIX}PASSWORD")
    mechanism = (variables.get("MECHANISM") or "PLAIN").upper()
    if mechanism not in _SASL_MECHANISMS:
        raise UsageError(f"{_PREFIX}MECHANISM must be one of {', '.join(_SASL_MECHANISMS)}")
    return {
        "security_protocol": "SASL_SSL" if context else "SASL_PLAINTEXT",
        "ssl_context": context,
        "sasl_mechanism": mechanism,
        "sasl_plain_username": username,
        "sasl_plain_password": password,
    }


def _create_tls_context(variables: Mapping[str, str]) -> ssl.SSLContext | None:
    """TLS is enabled by default if `variables` has a password or a certificate."""
    tls_setting = variables.get("TLS", "").lower()
    if tls_setting not in ("", "1", "true", "0", "false"):
        raise UsageError(f"{_PREFIX}TLS must be true or false")
    if variables.get("KEY_FILE") and not variables.get("CERT_FILE"):
        raise UsageError(f"{_PREFIX}KEY_FILE needs {_PREFIX}CERT_FILE")
    is_implied = any(variables.get(name) for name in ("PASSWORD", "CA_FILE", "CERT_FILE"))
    if tls_setting in ("0", "false") or not (tls_setting or is_implied):
        return None
    variable_names, content_error = "CA_FILE", "it contains no PEM certificate"
    try:
        context = ssl.create_default_context(cafile=variables.get("CA_FILE") or None)
        # The strict mode rejects a CA without the keyUsage extension, which `openssl req -x509` omits.
        # The chain, the dates and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate := variables.get("CERT_FILE"):
            variable_names = "CERT_FILE, _KEY_FILE or _KEY_PASSWORD"
            content_error = "the password is wrong, or the files are not a PEM certificate and its private key"
            context.load_cert_chain(certificate, variables.get("KEY_FILE") or None, variables.get("KEY_PASSWORD", ""))
    except OSError as error:
        reason = content_error if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(f"cannot use {_PREFIX}{variable_names}: {reason}") from None
    return context

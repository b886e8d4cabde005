import pytest

from support.programs import require_program


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Replaces the default broker for the tests of this directory."""
    for name in "java", "javac", "mvn", "openssl":
        require_program(name)
    from support.restricted_broker import RestrictedBroker

    with RestrictedBroker(tmp_path_factory.mktemp("restricted-kafka")) as running_broker:
        yield running_broker

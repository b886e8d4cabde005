import uuid

import pytest

from support.programs import require_program


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    for name in "java", "mvn", "openssl":
        require_program(name)
    from support.broker import Broker

    with Broker(tmp_path_factory.mktemp("kafka"), secure=True) as running_broker:
        yield running_broker


@pytest.fixture
def election():
    """Request this if workers in this process must run leader elections, which take seconds to join and to leave."""


@pytest.fixture(scope="session")
def load_kernels_once():
    """A replacement for the worker's warm-up that skips algorithms whose kernels this process has loaded."""
    from hinstream.app.worker.warm_up import load_kernels

    loaded = set()

    def load_new_kernels(settings):
        if (algorithms := (bool(settings.similar), bool(settings.classify), settings.method)) not in loaded:
            load_kernels(settings)
            loaded.add(algorithms)

    return load_new_kernels


@pytest.fixture
def service(broker, load_kernels_once, request, monkeypatch):
    """A service with a unique name on the broker."""
    from support.kafka import KafkaService

    monkeypatch.setattr("hinstream.app.worker.worker.load_kernels", load_kernels_once)
    # Many tests wait for a health check to find a new partition, a deleted topic or another writer.
    monkeypatch.setattr("hinstream.stream.kafka.connection._HEALTH_CHECK_SECONDS", 0.25)
    if "election" not in request.fixturenames:
        monkeypatch.setattr("hinstream.app.worker.election.LeaderElection.join", lambda self: None)

    with KafkaService(broker.address, f"test{uuid.uuid4().hex[:8]}") as new_service:
        yield new_service


@pytest.fixture
def kcat(broker):
    return [require_program("kcat"), "-q", "-b", broker.address]

"""ACLs and client certificates."""

import re
import signal
from contextlib import closing
from pathlib import Path

import pytest
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from hinstream.app.worker import election as election_module
from hinstream.consumers.feeds.reader import read_feed_lines
from hinstream.state import HinstreamError, UsageError
from hinstream.stream import Producer
from hinstream.stream.kafka import KafkaCluster, retry
from hinstream.stream.kafka.acls import Acl, MissingAclError
from hinstream.stream.kafka.admin import KafkaAdmin
from support.cli import read_cli_rows, run_cli
from support.crashes import PATH
from support.events import make_edge, write_events
from support.kafka import wait_for_output
from support.restricted_broker import KEY_PASSWORD, create_authority, issue_certificate
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

MANUAL = Path(__file__).parents[3] / "docs" / "kafka-cluster.md"
RESOURCE_TYPES = {
    "Topic": ResourceType.TOPIC,
    "Group": ResourceType.GROUP,
    "TransactionalId": ResourceType.TRANSACTIONAL_ID,
}


def read_documented_acls(role, service_name):
    """Return the ACLs of the manual's rows whose first column is `role`."""
    rows = re.findall(rf"^\| {role} \| ([\w, ]+) \| (\w+) \| (.+) \|$", MANUAL.read_text(), re.MULTILINE)
    assert rows
    return [
        Acl(operation, resource_type, service_name + suffix)
        for operations, resource_type, names in rows
        for operation in operations.split(", ")
        for suffix in re.findall(r"`hin([^`]*)`", names)
    ]


def build_binding(kind, common_name, acl):
    pattern = ResourcePattern(RESOURCE_TYPES[acl.resource_type], acl.resource_name, ACLResourcePatternType.LITERAL)
    operation = ACLOperation[re.sub(r"\B([A-Z])", r"_\1", acl.operation).upper()]
    return kind(f"User:CN={common_name}", "*", operation, ACLPermissionType.ALLOW, pattern)


def change_acls(service, common_name, granted=(), revoked=()):
    with service.connect_admin() as admin:
        for acls, is_granted in (granted, True), (revoked, False):
            if acls:
                bindings = [build_binding(ACL if is_granted else ACLFilter, common_name, acl) for acl in acls]
                (admin.create_acls if is_granted else admin.delete_acls)(bindings)
                last = build_binding(ACLFilter, common_name, acls[-1])
                wait_until(lambda last=last, expected=is_granted: bool(admin.describe_acls(last)[0]) == expected)


def test_worker_a_standby_send_and_tail_need_only_the_documented_acls(broker, service, election, tmp_path, monkeypatch):
    """Each role has its own client certificate; the workers' key has a password."""
    roles = {"worker": ["Worker", "Creator"], "sender": ["Sender"], "reader": ["Reader"]}
    for principal, names in roles.items():
        change_acls(service, principal, [acl for role in names for acl in read_documented_acls(role, service.name)])
    service.flags = ["--kafka", broker.secure_address, "--name", service.name]

    def authenticate(principal, key_password=None):
        monkeypatch.delenv("HINSTREAM_KAFKA_KEY_PASSWORD", raising=False)
        for name, value in broker.create_environment(principal, key_password).items():
            monkeypatch.setenv(name, value)

    authenticate("worker", KEY_PASSWORD)
    publisher = service.start_process(tmp_path / "first", "--similar", PATH, "--max-wait", "50ms")
    wait_for_output(publisher, "Joined the election")
    # The standby starts, and later takes over, without the ACLs that create topics.
    change_acls(service, "worker", revoked=read_documented_acls("Creator", service.name))
    run_cli("backup", tmp_path / "second", "--dir", tmp_path / "first")
    standby = service.start_process(tmp_path / "second")
    wait_for_output(standby, "Joined the election")

    publisher.send_signal(signal.SIGTERM)
    assert publisher.wait(WAIT_TIMEOUT_SECONDS) == 0, publisher.read_output()
    wait_for_output(standby, "Publishing the feeds")
    authenticate("sender")
    events = write_events(
        tmp_path / "events.jsonl", [make_edge("author:1", "paper:1"), make_edge("author:2", "paper:1")]
    )
    run_cli("send", events, *service.flags)
    wait_until(lambda: service.count_published_events() == 2)
    authenticate("reader")
    rows = read_cli_rows("tail", "similar", "--no-follow", *service.flags)
    assert sorted(row["node"] for row in rows) == ["author:1", "author:2"]
    with service.connect_admin() as admin:
        wait_until(lambda: sum(entry.offset for entry in admin.list_group_offsets(service.name)[service.name].values()))
    assert standby.poll() is None, standby.read_output()


def test_worker_names_each_missing_acl(broker, service, election, tmp_path):
    acls, cluster = read_documented_acls("Worker", service.name), broker.create_cluster(service.name, "worker")

    def get_missing_acls():
        with (
            pytest.raises(MissingAclError) as raised,
            service.run_worker(tmp_path, kafka={"cluster": cluster}) as worker,
        ):
            worker.future.result(WAIT_TIMEOUT_SECONDS)
        assert all(str(acl) in str(raised.value) for acl in raised.value.acls)
        return raised.value.acls

    assert Acl("Read", "Topic", f"{service.name}.nodes") in get_missing_acls()
    change_acls(service, "worker", acls)
    assert Acl("Create", "Topic", f"{service.name}.nodes") in get_missing_acls()
    change_acls(service, "worker", read_documented_acls("Creator", service.name))
    for acl in acls:
        change_acls(service, "worker", revoked=[acl])
        assert get_missing_acls() == [acl]
        change_acls(service, "worker", [acl])


def test_revoked_election_acl_stops_a_running_worker(broker, service, election, tmp_path, monkeypatch):
    monkeypatch.setattr(election_module, "ACL_CHECK_SECONDS", 0)
    acls = [acl for role in ("Worker", "Creator") for acl in read_documented_acls(role, service.name)]
    change_acls(service, "worker", acls)
    with service.run_worker(tmp_path, kafka={"cluster": broker.create_cluster(service.name, "worker")}) as worker:
        wait_until(lambda: worker._input._election.is_leader)
        with closing(KafkaAdmin(service.cluster)) as admin:
            assert admin.count_group_members(service.cluster.qualify_name("workers")) == 1
        change_acls(service, "worker", revoked=[Acl("Read", "Group", f"{service.name}.workers")])
        assert f"the ACL Read on Group {service.name}.workers" in str(worker.future.exception(WAIT_TIMEOUT_SECONDS))


def test_worker_warns_while_the_broker_rejects_its_session_timeout(service, election, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(election_module, "SESSION_TIMEOUT_SECONDS", 3)
    monkeypatch.setattr(election_module, "JOIN_TIMEOUT_SECONDS", 1)
    with service.run_worker(tmp_path) as worker:
        wait_until(lambda: "so there is no failover" in caplog.text)
        assert worker._input._election.is_leader is None


def test_send_and_tail_name_their_missing_acls(broker, service):
    cluster = broker.create_cluster(service.name, "stranger")
    with pytest.raises(MissingAclError) as raised:
        Producer(cluster)
    assert raised.value.acls == read_documented_acls("Sender", service.name)
    with pytest.raises(MissingAclError, match=f"the ACL Read on Topic {service.name}.classes"):
        list(read_feed_lines("classes", cluster, follow=False))


def test_verify_needs_only_the_documented_reader_acls(broker, service, tmp_path, monkeypatch):
    service.send([make_edge("author:1", "paper:1"), make_edge("author:2", "paper:1")])
    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        worker.wait_for_events(2)
    change_acls(service, "reader", read_documented_acls("Reader", service.name))
    for name, value in broker.create_environment("reader").items():
        monkeypatch.setenv(name, value)
    run_cli("verify", "--dir", tmp_path, "--kafka", broker.secure_address)


def describe_inputs(address, environment):
    with closing(KafkaAdmin(cluster := KafkaCluster.from_address(address, "hin", environment))) as admin:
        return admin.describe_topics(cluster.input_topics)


def test_chain_and_host_name_are_verified_with_ca_lacking_key_usage(broker, tmp_path):
    environment = broker.create_environment("administrator")
    assert describe_inputs(broker.secure_address, environment) == {}
    other_authority = {"HINSTREAM_KAFKA_CA_FILE": str(create_authority(tmp_path)[0])}
    with pytest.raises(HinstreamError, match="is not trusted"):
        describe_inputs(broker.secure_address, environment | other_authority)
    with pytest.raises(HinstreamError, match=r"is not trusted \(Hostname mismatch"):
        describe_inputs(broker.secure_address.replace("127.0.0.1", "localhost"), environment)


@pytest.mark.parametrize("has_certificate", [False, True], ids=["absent", "of another authority"])
def test_rejected_client_certificate_is_named(broker, tmp_path, monkeypatch, has_certificate):
    monkeypatch.setattr(retry, "TIMEOUT_SECONDS", 0)
    environment = {"HINSTREAM_KAFKA_CA_FILE": str(broker.authority[0])}
    if has_certificate:
        certificate, key = issue_certificate(create_authority(tmp_path), "administrator")
        environment |= {"HINSTREAM_KAFKA_CERT_FILE": str(certificate), "HINSTREAM_KAFKA_KEY_FILE": str(key)}
    with pytest.raises(HinstreamError, match="requires a trusted HINSTREAM_KAFKA_CERT_FILE"):
        describe_inputs(broker.secure_address, environment)


@pytest.mark.parametrize("password", ["", "another-password"])
def test_wrong_key_password_is_named(broker, password):
    environment = broker.create_environment("locked", KEY_PASSWORD) | {"HINSTREAM_KAFKA_KEY_PASSWORD": password}
    with pytest.raises(UsageError, match="_KEY_PASSWORD: the password is wrong"):
        KafkaCluster.from_address(broker.secure_address, "hin", environment)

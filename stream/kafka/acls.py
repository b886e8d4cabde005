"""The ACLs that a service needs, and the error that names missing ones."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from kafka import errors
from kafka.admin import MemberToRemove  # pyright: ignore[reportAttributeAccessIssue]
from kafka.protocol.producer.transaction import EndTxnRequest

from ...state import HinstreamError
from .config import KafkaCluster

Operation = Literal["Create", "Describe", "Read", "Write"]


class Acl(NamedTuple):
    """Permission for one operation on one Kafka resource."""

    operation: Operation
    resource_type: Literal["Topic", "Group", "TransactionalId"]
    resource_name: str

    def __str__(self) -> str:
        return f"{self.operation} on {self.resource_type} {self.resource_name}"


class MissingAclError(HinstreamError):
    """The principal lacks `acls` on `cluster`."""

    def __init__(self, cluster: KafkaCluster, acls: Iterable[Acl]) -> None:
        self.acls = list(acls)
        super().__init__(
            f"Kafka at {cluster} denies access; grant this principal the ACL{'s' * (len(self.acls) > 1)}"
            f" {', '.join(map(str, self.acls))}"
        )


def list_topic_acls(topics: Iterable[str], *operations: Operation) -> list[Acl]:
    """Return an ACL for each of `operations` on each of `topics`."""
    return [Acl(operation, "Topic", topic) for topic in topics for operation in operations]


def find_missing_acls(client: Any, acls: list[Acl]) -> list[Acl]:
    """Return the entries of `acls` that the admin `client` lacks. It changes nothing and fences nobody."""
    topic_names = list({acl.resource_name for acl in acls if acl.resource_type == "Topic"})
    topics = {topic["name"]: topic for topic in client.describe_topics(topic_names)} if topic_names else {}

    def is_granted(acl: Acl) -> bool:
        match acl.resource_type:
            case "Topic":
                return is_operation_granted(topics[acl.resource_name], acl.operation.upper())
            case "Group":
                return _can_read_group(client, acl.resource_name)
            case "TransactionalId":
                return _can_write_transactional_id(client, acl.resource_name)

    return [acl for acl in acls if not is_granted(acl)]


def is_operation_granted(topic_metadata: dict[str, Any], operation: str) -> bool:
    """Return whether `topic_metadata` authorizes `operation`, or does not report authorized operations."""
    if topic_metadata["error_code"] == errors.TopicAuthorizationFailedError.errno:
        return False
    operations = topic_metadata.get("authorized_operations")
    return not operations or operation in operations


def _can_read_group(client: Any, group: str) -> bool:
    """Removing a member that does not exist needs Read, and has no effect."""
    try:
        client.remove_group_members(group, [MemberToRemove(member_id="hinstream-acl-check")])
    except errors.GroupAuthorizationFailedError:
        return False
    except errors.UnknownMemberIdError, errors.GroupIdNotFoundError:
        pass
    return True


def _can_write_transactional_id(client: Any, transactional_id: str) -> bool:
    """Ending a transaction of a producer id that does not exist needs Write, and has no effect."""
    request = EndTxnRequest(  # pyright: ignore[reportCallIssue]
        transactional_id=transactional_id, producer_id=-1, producer_epoch=-1, committed=False, max_version=2
    )
    # The admin client has no public method for this request.
    response = client._manager.run(client._manager.send, request)
    return response.error_code != errors.TransactionalIdAuthorizationFailedError.errno

"""Creating and configuring topics on clusters that forbid some settings. `client` is kafka-python's admin client."""

import logging
from collections.abc import Mapping
from typing import Any

from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType

from .acls import is_operation_granted

_REPLICATION_FACTOR = 3
_MIN_INSYNC_REPLICAS = "min.insync.replicas"
# A topic is not created without these configs; all others are optional.
_REQUIRED_CONFIGS = {"cleanup.policy"}
_SETTING_ERRORS = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
    errors.InvalidReplicationFactorError,
)

log = logging.getLogger(__name__)


def create_topic(client: Any, name: str, options: Mapping[str, Any]) -> None:
    """Create the topic `name` unless it exists, with as many of `options` as the cluster accepts."""
    configs = options.get("configs", {})
    required = {**options, "configs": {key: value for key, value in configs.items() if key in _REQUIRED_CONFIGS}}
    defaults = _request_creation(client, name, required, validate_only=True)
    optional = {key: value for key, value in configs.items() if key not in _REQUIRED_CONFIGS}
    optional = _choose_replication(client, defaults, options.get("replication_factor")) | optional
    result = _request_creation(client, name, _add_settings(required, optional))
    if errors.for_code(result["error_code"]) in _SETTING_ERRORS:
        accepted = {}
        for key, value in optional.items():
            validation = _request_creation(client, name, _add_settings(required, accepted | {key: value}), True)
            if errors.for_code(validation["error_code"]) in _SETTING_ERRORS:
                log.warning(
                    "Kafka does not allow %s=%s for the topic %s: %s", key, value, name, validation["error_message"]
                )
            else:
                accepted[key] = value
        result = _request_creation(client, name, _add_settings(required, accepted))
    if (error := errors.for_code(result["error_code"])) is errors.NoError:
        log.info("Created the topic %s.", name)
    elif error is not errors.TopicAlreadyExistsError:
        raise error(f"creating {name}: {result['error_message']}")


def add_missing_configs(client: Any, topic_options: Mapping[str, Mapping[str, Any]]) -> None:
    """Set the configs in `topic_options` that have no topic-level value, where the cluster allows it."""
    topics = {
        topic["name"]: topic
        for topic in client.describe_topics(list(topic_options))
        if is_operation_granted(topic, "ALTER_CONFIGS")
    }
    for name, current in describe_configs(client, list(topics)).items():
        configs = dict(topic_options[name].get("configs", {}))
        replica_counts = [len(partition["replica_nodes"]) for partition in topics[name]["partitions"]]
        configs |= _choose_min_insync_replicas(min(replica_counts, default=0), current)
        for key, value in configs.items():
            if key not in current or current[key]["value"] == value:
                continue
            if current[key]["config_source"] != "DYNAMIC_TOPIC_CONFIG":
                resource = ConfigResource(ConfigResourceType.TOPIC, name, {key: value})
                if (result := client.alter_configs([resource], raise_on_unknown=False)["topic"][name]) == "OK":
                    log.info("Set %s=%s for the topic %s.", key, value, name)
                else:
                    log.debug("cannot set %s=%s for the topic %s: %s", key, value, name, result)


def describe_configs(client: Any, names: list[str]) -> dict[str, dict[str, Any]]:
    """Return the config entries of each topic in `names`, which are empty without the ACL DescribeConfigs."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    return client.describe_configs(resources, config_filter="all").get("topic", {})


def _request_creation(client: Any, name: str, options: Mapping[str, Any], validate_only: bool = False) -> Any:
    return client.create_topics({name: options}, validate_only=validate_only, raise_errors=False)["topics"][0]


def _add_settings(options: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    configs = {**options["configs"], **settings}
    replication_factor = configs.pop("replication_factor", options.get("replication_factor", -1))
    return {**options, "replication_factor": replication_factor, "configs": configs}


def _choose_replication(client: Any, defaults: Mapping[str, Any], requested_factor: int | None) -> dict[str, Any]:
    """Kafka's own defaults are one replica and one in-sync replica, regardless of the size of the cluster."""
    default_factor = defaults.get("replication_factor", -1)
    broker_count = len(client.describe_cluster()["brokers"])
    factor = requested_factor or max(default_factor, min(broker_count, _REPLICATION_FACTOR))
    settings = {} if factor in (default_factor, 1) else {"replication_factor": factor}
    return settings | _choose_min_insync_replicas(factor, defaults.get("configs") or {})


def _choose_min_insync_replicas(replica_count: int, current: Mapping[str, Any]) -> dict[str, str]:
    current_value = int(current[_MIN_INSYNC_REPLICAS]["value"]) if _MIN_INSYNC_REPLICAS in current else 1
    return {_MIN_INSYNC_REPLICAS: "2"} if replica_count >= _REPLICATION_FACTOR and current_value < 2 else {}

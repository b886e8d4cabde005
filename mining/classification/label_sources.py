"""Label sharing between node types."""

from ...state import Network


def find_label_source_types(network: Network, node_type: str) -> list[str]:
    """Return the types whose labels train `node_type`: itself, then each type whose classes include all of its own."""
    labels = network.labels
    class_mask = labels.get_class_sizes(node_type) > 0
    other_masks = {name: labels.get_class_sizes(name) > 0 for name in sorted(labels.sizes) if name != node_type}
    return [node_type, *(name for name, mask in other_masks.items() if mask.any() and mask[class_mask].all())]

"""Random versions of keyed orders, and a row-by-row reference for the network that their newest versions give."""

import csv
import json
import random

from support import oracle
from support.events import make_edge, make_label, make_node, make_text

PATH = "product-order-product"
ORDERS = {
    "key": "id",
    "time": "at",
    "time_format": "seconds",
    "deleted": "gone",
    "split": {"skus": "|"},
    "nodes": {
        "order": {"id": "id", "text": "note", "label": "state", "attrs": "total"},
        "customer": {"id": "customer", "name": "firm", "text": "about", "label": "segment"},
        "product": {"id": "skus"},
    },
    "edges": [
        {"src": "customer", "rel": "placed", "dst": "order"},
        {"src": "order", "rel": "holds", "dst": "product", "weight": "total"},
    ],
}
COLUMNS = ["id", "at", "gone", "note", "state", "total", "customer", "firm", "about", "segment", "skus"]


def generate_random_orders(seed, count=120):
    """Timestamps are unordered, and repeat only in a redelivered version. Orders conflict about customers."""
    rng, orders, newest = random.Random(seed), [], {}

    def pick_optional(*values):
        return rng.choice([None, *values])

    for at in rng.sample(range(1000, 2000), count):
        new_order = {
            "id": f"o{rng.randrange(8)}",
            "at": at,
            "note": pick_optional("red\ngift", "blue gift"),
            "state": pick_optional("open", "paid"),
            "total": pick_optional(1, 2.5),
            "customer": pick_optional("c1", "c2", "c3"),
            "firm": pick_optional("North", "South"),
            "about": pick_optional("small shop", "large shop"),
            "segment": pick_optional("retail", "trade"),
            "skus": "|".join(rng.sample("abcde", rng.randrange(4))),
        }
        old = newest.get(new_order["id"], new_order)
        changed = old | {name: new_order[name] for name in ("at", rng.choice(list(new_order)))}
        order = rng.choice([new_order, new_order, changed, changed, old, {"id": new_order["id"], "gone": "yes"}])
        newest[order["id"]] = new_order if "gone" in order else order
        orders.append(order)
    return orders


def make_order_events(order):
    order_key, customer, at = f"order:{order['id']}", f"customer:{order['customer']}", {"ts": order["at"]}
    events = [make_node(order_key, attrs=order["total"] and {"total": order["total"]})]
    events += [make_text(order_key, order["note"], field="note")] if order["note"] else []
    events += [make_label(order_key, order["state"])] if order["state"] else []
    edges = [
        make_edge(order_key, f"product:{sku}", "holds", weight=order["total"] or 1)
        for sku in order["skus"].split("|")
        if sku
    ]
    if order["customer"]:
        edges.append(make_edge(customer, order_key, "placed"))
        events += [make_node(customer, name=order["firm"])] if order["firm"] else []
        events += [make_text(customer, order["about"], field="about")] if order["about"] else []
        events += [make_label(customer, order["segment"])] if order["segment"] else []
    return [event | at for event in events] + [edge | at | {"record": f"orders:{order['id']}"} for edge in edges]


def recompute_active_events(orders, retain=None):
    """Return the active events by identity. Event time is the latest timestamp of any version."""
    newest = {order["id"]: order for order in orders}
    events = [event for order in newest.values() if "gone" not in order for event in make_order_events(order)]
    clock = make_node("clock:0", op="delete", ts=max(order.get("at", 0) for order in orders))
    return oracle.compute_active_events([*events, clock], retain and {"default": retain})


def assert_view_matches_orders(view, orders, retain=None):
    active_events = recompute_active_events(orders, retain)
    exported = list(view.export())
    if retain:
        # An expired order's label for a customer remains only if it was current when the order expired.
        horizon = max(order.get("at", 0) for order in orders) - retain
        actual = oracle.normalize_events(exported)
        for key, event in list(active_events.items()):
            if key[0] == "label" and key[1].startswith("customer:") and event["ts"] < horizon:
                assert key not in actual or actual[key][-1] <= event["ts"]
                active_events[key] = next(
                    (candidate for candidate in exported if oracle.get_identity(candidate) == key), None
                )
        active_events = {key: event for key, event in active_events.items() if event}
    assert oracle.normalize_events(exported) == oracle.normalize_events(active_events.values())
    assert not any("since" in event for event in exported)
    assert sum(view.stats()["nodes"].values()) == len(oracle.collect_nodes(active_events))
    lists = {row["node"]: oracle.to_peer_pairs(row["similar"]) for row in view.materialize_similar().to_pylist()}
    assert lists == oracle.compute_pathsim_lists(active_events, PATH, 10)


def write_orders(path, orders):
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(order) + "\n" for order in orders)
        else:
            writer = csv.DictWriter(file, COLUMNS)
            writer.writeheader()
            writer.writerows(orders)
    return path

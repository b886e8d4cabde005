"""Every random mapping, and every random table given to `init`, works or is rejected with a location and a cause."""

import copy
import csv
import io
import json
import random
import re
import tomllib
from datetime import date

import pyarrow as pa
import pytest

from hinstream.app.inference.mapping_inference import infer_settings
from hinstream.app.inference.profiling import read_sample
from hinstream.app.inference.settings_file import format_settings_file
from hinstream.state import HinstreamError
from hinstream.stream import Engine, Settings

MAPPING = {
    "key": "id",
    "time": "day",
    "deleted": "gone",
    "split": {"tags": "|"},
    "missing": ["n/a"],
    "nodes": {
        "order": {"id": "id", "name": "note", "text": ["note"], "label": "area", "attrs": ["day"]},
        "item": {"id": "items.sku", "type": "product"},
        "tag": {"id": "tags"},
    },
    "edges": [
        {"src": "order", "rel": "holds", "dst": "item", "weight": "items.n"},
        {"src": "tag", "rel": "marks", "dst": "order"},
    ],
}
ORDER = {"id": 1, "day": "2001-02-13", "gone": False, "tags": "x|y", "note": "Fast joins", "area": "db"}
RECORDS = [
    ORDER | {"items": [{"sku": "a", "n": 2}, {"sku": "b", "n": 0}]},
    ORDER | {"id": 2, "tags": None, "items": []},
]
SETTING_NAMES = [
    *MAPPING,
    *MAPPING["nodes"],
    *MAPPING["nodes"]["order"],
    "time_format",
    "files",
    "topic",
    "type",
    "weight",
]
TEXTS = [*ORDER, *MAPPING["nodes"], "items", "items.n", "items[].sku", "Order", "word", "days", "%Y", "%", "é" * 600]
TEXTS += ["", " ", ".", "[]", "_", "a:b", "\0", "**", "|"]
NON_TEXT_VALUES = [
    None,
    True,
    7,
    1.5,
    date(2001, 2, 3),
    [],
    {},
    [[]],
    [{}],
    {"id": "id"},
]
ERROR_PATTERNS = [
    r"mapping: orders: [a-z_]+[.:[]",
    r"mapping(\.orders|\[\.\.\.\])",
    r"there is no setting .* in mapping\.orders",
    r"the table has no column .* which the mapping 'orders' needs",
]

COLUMNS = ["id", "ID", "user_id", "item_id", "name", "title", "tags", "label", "date", "year", "rating", "word_id"]
COLUMNS += [
    "parent_id",
    "a.b",
    "a",
    "a[]",
    "",
    "_",
    "7",
    "%",
    "é",
    "x:y",
    'a"b',
    "a\nb",
    "İd",
    "words",
    "²",
    "w" * 1100,
]
CELLS = [
    ["1", "2", "3", "4", "5", "6"],
    ["a", "b", "", "n/a"],
    ["x|y", "y", "|", "x;y"],
    ["2001", "1999.0", "13/02/2001", "01/02/2001", "2001-02-13"],
    ["one two three four five six", '"', "\x7f", "\U0001f600", "é"],
    [None, True, 1.5, 10**30, [], ["x", "y"], [["x"]], {}, {"id": 1}, [{"id": 1, "count": 2}]],
]


def mutate_mapping(rng):
    """Return `MAPPING` with a few of its parts replaced, added or removed."""
    mapping = copy.deepcopy(MAPPING)
    for _ in range(rng.randint(1, 2)):
        container = rng.choice(list(iter_containers(mapping)))
        value = rng.choice([*[rng.choice(TEXTS)] * 4, rng.sample(TEXTS, 2), copy.deepcopy(rng.choice(NON_TEXT_VALUES))])
        keys = list(container if isinstance(container, dict) else range(len(container)))
        if keys and (draw := rng.random()) < 0.8:
            key = rng.choice(keys)
            if draw < 0.6:
                container[key] = value
            elif (old := container.pop(key)) and draw < 0.7 and isinstance(container, dict):
                container[rng.choice(TEXTS)] = old
        elif isinstance(container, dict):
            container[rng.choice(SETTING_NAMES)] = value
    return mapping


def iter_containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from iter_containers(inner)


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(str(key))} = {format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_toml, value))}]"
    return str(value) if isinstance(value, date) else json.dumps(value)


def assert_export_is_valid(engine):
    """Every event that a mapping produces must pass validation when it is exported and sent replica."""
    engine.flush()
    replica = Engine()
    windows = replica.send(engine.view.export()) + replica.flush()
    assert [rejection.reason for window in windows for rejection in window.rejections] == []


@pytest.mark.parametrize("settings_format", ["dict", "toml"])
def test_random_mapping_works_or_is_rejected_with_its_key_path(settings_format):
    rng, success_count, errors = random.Random(settings_format), 0, []
    for _ in range(100):
        mapping = mutate_mapping(rng)
        try:
            if settings_format == "toml":
                mapping = tomllib.loads(f"orders = {format_toml(mapping)}")["orders"]
            engine = Engine(mapping={"orders": mapping})
            engine.send(rng.choice([RECORDS, pa.Table.from_pylist(RECORDS)]), "orders")
        except tomllib.TOMLDecodeError:
            continue
        except HinstreamError as error:
            errors.append(str(error))
            continue
        assert_export_is_valid(engine)
        success_count += 1
    assert [error for error in errors if not re.match("|".join(ERROR_PATTERNS), error)] == []
    assert min(success_count, len(errors)) > 10


def generate_random_table(rng):
    pools = {name: rng.choice(CELLS) for name in rng.sample(COLUMNS, rng.randint(1, 5))}
    rows = [{name: rng.choice(pool) for name, pool in pools.items()} for _ in range(rng.choice([1, 3, 12]))]
    if rng.random() < 0.5:
        return "".join(json.dumps(row) + "\n" for row in rows)
    text = io.StringIO()
    csv.writer(text).writerows([list(pools), *(row.values() for row in rows)])
    return text.getvalue()


def test_settings_inferred_from_random_table_read_that_table(tmp_path):
    rng, success_count, errors = random.Random(0), 0, []
    for _ in range(50):
        path = tmp_path / rng.choice(["users.txt", "7.txt", "words.txt", "é x.txt"])
        path.write_text(generate_random_table(rng), encoding="utf-8")
        try:
            inferred = infer_settings(read_sample(path), path.name)
            settings = Settings().replace_values(**tomllib.loads(format_settings_file(inferred, path.name)))
            engine = Engine(mapping=settings.mapping)
            assert list(engine.read(path))
        except HinstreamError as error:
            errors.append(str(error))
            continue
        assert_export_is_valid(engine)
        success_count += 1
    causes = r"\.txt has (no column that could name nodes|no rows|two columns named)"
    assert [error for error in errors if not re.search(causes, error)] == []
    assert success_count > 10


@pytest.mark.parametrize(
    ("content", "types"),
    [
        ("word_id,user_id,words\n1,2,a\n", {"term", "user"}),
        ("id,%\na,b\nb,a\nc,a\n", {"user"}),
        (f"id,{'w' * 1100}_id,tag_id\n1,2,3\n", {"user", "tag"}),
        ('id,"team\nid",tag_id,,\n1,2,3,,\n', {"user", "team", "tag"}),
    ],
    ids=["the reserved type twice", "a name without letters", "a very long name", "a wrapped heading"],
)
def test_unusual_column_names_give_valid_settings(tmp_path, content, types):
    (path := tmp_path / "users.csv").write_text(content)
    settings = tomllib.loads(format_settings_file(infer_settings(read_sample(path), path.name), path.name))
    engine = Engine(mapping=Settings().replace_values(**settings).mapping)
    assert [rejection for window in engine.read(path) for rejection in window.rejections] == []
    assert set(settings["mapping"]["users"]["nodes"]) == types

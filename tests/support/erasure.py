"""A node with recognizable content, and a search for it in files."""

import pyarrow.parquet as pq

from support.events import make_edge

NODE, NODE_ID = "author:zq-secret-id", "zq-secret-id"
CONTENT = "Zelda Quixote", "xylophonia", "confidentialword", "rareclass"
SETTINGS = {"classify": ["author"], "similar": ["author-paper-author"]}
UNRELATED_EVENTS = [make_edge(f"author:a{n}", f"paper:p{n % 5}") for n in range(20)]
UNRELATED_EVENTS += [{"kind": "label", "node": f"author:a{n}", "label": "ab"[n % 2]} for n in range(6)]
NODE_EVENTS = [
    {"kind": "node", "node": NODE, "name": CONTENT[0], "attrs": {"city": CONTENT[1]}},
    {"kind": "text", "node": NODE, "text": f"{CONTENT[2]} shared"},
    {"kind": "label", "node": NODE, "label": CONTENT[3]},
    *(make_edge(NODE, f"paper:p{n}") for n in range(3)),
]
INVALID_EVENT = {"kind": "text", "node": NODE, "text": CONTENT[2], "ts": "no date"}


def find_leaks(path, secrets=(NODE_ID, *CONTENT)):
    def read_bytes(file):
        return str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()

    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return [(file.name, secret) for file in files for secret in secrets if secret.encode() in read_bytes(file)]

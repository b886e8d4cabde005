"""`hinstream snapshots` and `hinstream mine`, and the output directory."""

import csv
import json
import re
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from typer.testing import CliRunner

from hinstream.app.cli import app
from hinstream.consumers import Pipeline
from hinstream.consumers.batch.folder import mine, read_manifest, read_model, read_result
from hinstream.mining.batch import Algorithm, Result
from hinstream.mining.batch.pictures import Bars, Graph, Grid, Group, Heatmap, Lines, Scatter
from hinstream.mining.ranking.rank import Rank
from hinstream.state import HinstreamError, UsageError
from support.cli import read_cli_rows, run_cli
from support.events import make_edge, make_node
from support.snapshots import get_bibliography_snapshot

MARKUP = '"></title></svg><script>alert(1)</script>'


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with Pipeline(tmp_path_factory.mktemp("network")) as pipeline:
        pipeline.send([make_node("shop:a", name="=1+1"), make_edge("shop:a", "item:1", ts="2001-01-01")])
        pipeline.flush()
        pipeline.checkpoint(wait=True)
        pipeline.send([make_edge("shop:b", "item:1", weight=3, ts="2005-01-01")])
    return pipeline.directory


def run_rank(directory, out, *flags):
    arguments = ["mine", "rank", "--path", "shop-item", "--method", "Simple", "--dir", directory, "--out", out, *flags]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return out


def test_snapshots_and_mine_commands(directory, tmp_path):
    assert [(row["window"], row["edges"]) for row in read_cli_rows("snapshots", "--dir", directory)] == [(1, 1), (2, 2)]
    flags = "--dir", directory, "--out", tmp_path
    assert read_cli_rows("mine", "rank", "--path", "shop-item", "--seed", 7, *flags) == [{"ranked": 3, "links": 2}]
    manifest = read_manifest(tmp_path)
    assert (manifest["snapshot"]["window"], manifest["seed"], manifest["tables"]) == (2, 7, {"ranks": 3})
    assert sorted(manifest["files"]) == ["manifest.json", "metrics.json", "ranks.parquet", "report.html"]
    assert "rounds: expected `int`" in run_cli("mine", "rank", "--path", "SI", "--rounds", "x", *flags, status=2).stderr


def test_formats_snapshots_and_periods_and_rerun_preserves_unrelated_files(directory, tmp_path):
    (tmp_path / "notes.txt").write_text("a user's")
    with (run_rank(directory, tmp_path, "--format", "csv") / "ranks.csv").open() as file:
        rows = [(row["node"], row["name"], row["score"]) for row in csv.DictReader(file)]
    assert rows[:2] == [("shop:b", "", "0.75"), ("shop:a", "'=1+1", "0.25")]
    with pytest.raises(HinstreamError, match="only Parquet"):
        read_result(tmp_path)
    for flags, first in (("--snapshot", 1), "shop:a"), (("--until", 2005), "shop:a"), (("--since", 2005), "shop:b"):
        lines = (run_rank(directory, tmp_path, "--format", "jsonl", *flags) / "ranks.jsonl").read_text().splitlines()
        assert [json.loads(line)["node"] for line in lines] == [first, "item:1"]
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", *read_manifest(tmp_path)["files"]}


@pytest.mark.parametrize("name", ["manifest.json", "ranks.parquet"])
def test_unrelated_file_is_never_overwritten(directory, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(HinstreamError, match=f"{name} is not from"):
        run_rank(directory, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_settings_from_python_are_validated():
    with pytest.raises(UsageError, match="alpha"):
        Rank(path="VPA", alpha=2).fit(get_bibliography_snapshot())


class SampleAlgorithm(Algorithm, frozen=True, kw_only=True):
    name: ClassVar[str] = "showcase"

    def _fit(self, snapshot, run):
        text, numbers = [MARKUP, "b"], np.array([-1.0, np.nan])
        pictures = [
            Bars(MARKUP, text, numbers, caption=MARKUP),
            Grid("", text, [text, [1, None]]),
            Heatmap("", text, text, np.eye(2)),
            Lines("", {MARKUP: ([1, 2], [3, 3])}, MARKUP, MARKUP),
            Scatter("", [0, 1], numbers, text, text),
            Scatter("", [], []),
            Group("", [Group(MARKUP, [Graph("", text, [(0, 1)], 0)], caption=MARKUP)]),
        ]
        model = {"matrix": csr_array(np.eye(2)), "parts": [{"keys": pa.array(["é", None])}, numbers], "size": 2}
        files = {"extra.txt": lambda file: file.write(b"extra")}
        return Result({"t": pa.table({MARKUP: text})}, {MARKUP: np.float32(0.5)}, pictures, [MARKUP], model, files)


def test_every_chart_type_escapes_text_and_model_round_trips(tmp_path):
    mine(SampleAlgorithm(), get_bibliography_snapshot(), tmp_path)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report.count("&lt;script&gt;") >= 15
    assert "<script" not in re.sub(r'="[^"]*"', "", report)
    model = read_model(tmp_path)
    assert (model["matrix"].toarray().tolist(), model["size"]) == ([[1, 0], [0, 1]], 2)
    assert (model["parts"][0]["keys"].to_pylist(), model["parts"][1][0]) == (["é", None], -1)
    assert (tmp_path / "extra.txt").read_bytes() == b"extra"
    assert read_result(tmp_path).metrics == {MARKUP: 0.5}


def test_missing_extra_reports_install_command(monkeypatch):
    monkeypatch.setattr(SampleAlgorithm, "extra", ("deep", ("numpy", "not_installed")))
    with pytest.raises(HinstreamError, match=r"needs not_installed; .* run: pip install '\.\[deep\]'"):
        SampleAlgorithm().fit(get_bibliography_snapshot())

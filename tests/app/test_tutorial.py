"""The tutorial's commands run, and print the output that it shows."""

import json
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hinstream.app.cli import app
from hinstream.state import HinstreamError
from support.broker import wait_until
from support.cli import HINSTREAM
from support.events import require_shared_data
from support.kafka import wait_for_output

ROOT = Path(__file__).parents[2]
FROM_FILES, FROM_KAFKA = (ROOT / "docs/tutorial.md").read_text("utf-8").split("## Orders on a Kafka topic")


@pytest.fixture(autouse=True)
def _use_examples_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))


def extract_commands(page):
    """Return each shell command in `page` with the output rows that follow it as comments."""
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", "")
    matches = re.findall(r"^([^#\n].*)\n((?:#.*\n)*)", script, re.M)
    return [
        (command, [line[2:].split("  ") for line in expected_rows.splitlines()]) for command, expected_rows in matches
    ]


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_rows(*arguments):
    return [json.loads(line) for line in run_command(*arguments).splitlines()]


def check_command_output(command, expected_rows):
    """Run `command`, and return whether its output has as many rows as `expected_rows` and contains their cells."""
    if not command.startswith("hinstream"):
        return subprocess.run(command, shell=True, check=True)
    actual_rows = [
        {
            f"{value:.4g}" if isinstance(value, float) else value
            for value in row.values()
            if not isinstance(value, dict | list)
        }
        for row in read_rows(*shlex.split(command)[1:])
    ]
    return not expected_rows or (
        len(actual_rows) == len(expected_rows) and all(map(set.issuperset, actual_rows, expected_rows, strict=False))
    )


def test_file_tutorial():
    for command, expected_rows in extract_commands(FROM_FILES):
        assert check_command_output(command, expected_rows), command
    assert re.search(r'<node id="film:f17">.*>comedy<', Path("films.graphml").read_text("utf-8"))
    settings_lines = re.sub(r" *#.*", "", Path("hinstream.toml").read_text()).splitlines()
    assert set(re.search(r"```toml\n(.*?)```", FROM_FILES, re.S)[1].splitlines()) <= set(settings_lines)


def test_kafka_tutorial(service, kcat):
    page = FROM_KAFKA.replace("localhost:9092 --name shop", f"localhost:9092 --name {service.name}")
    page = page.replace("localhost:9092", service.address)
    page = re.sub(r"(--topic|-t) orders", rf"\1 {service.name}-orders", page)
    for command, expected_rows in extract_commands(page):
        if command.endswith("&"):
            worker = service.start_process(Path("shop"), *shlex.split(command)[2:-1])
            wait_for_output(worker, "Waiting for the topic")
            service.create_topic(f"{service.name}-orders")
            wait_for_output(worker, "Serving")
            continue

        def has_expected_output(command=command, expected_rows=expected_rows):
            try:
                return check_command_output(command, expected_rows)
            except HinstreamError:
                return False

        wait_until(has_expected_output)
    wait_until(
        lambda: (
            service.materialize_feed("similar")["product-order-product", "product:tent"]["similar"][0]["node"]
            == "product:stove"
        )
    )


def test_inferred_movie_settings_need_no_edit():
    movies = require_shared_data("raw/movie_metadata.csv.gz")
    settings = tomllib.loads(run_command("init", movies, "--out", "-"))
    assert settings["classify"] == ["movie"]
    assert set(settings["similar"]) == {f"movie-{middle}-movie" for middle in ("actor", "director", "keyword")}
    assert settings["mapping"]["movie"]["nodes"]["movie"].items() >= {"label": "genres", "name": "movie_title"}.items()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("user_id,item_id,rating\n1,2,5\n1,3,4\n2,3,1\n", {"key": ["user_id", "item_id"]}),
        (
            'Tickets\n\nID;"Opened ""at""";Tags;Owner\n1;13.02.2001;x|y;n/a\n2;01.03.2001;y;a\n3;;x;b\n',
            {"key": "ID", "time_format": "%d.%m.%Y", "split": {"Tags": "|"}, "missing": ["n/a"]},
        ),
    ],
    ids=["pairs", "a spreadsheet"],
)
def test_init_output_passes_check(content, expected):
    Path("data.csv").write_text(content)
    run_command("init", "data.csv")
    assert tomllib.loads(Path("hinstream.toml").read_text())["mapping"]["data"].items() >= expected.items()
    (report,) = read_rows("check", "data.csv", "--config", "hinstream.toml")
    assert (report["problems"], sum(report["edges"].values()) >= 3) == ([], True)
    with pytest.raises(HinstreamError, match="exists"):
        run_command("init", "data.csv")


def test_check_reports_problems_and_stores_nothing():
    settings = run_command("init", "orders.jsonl", "--out", "-").replace("customer.country", "customer.land")
    Path("shop.toml").write_text(settings.replace("order-product-order", "order-prodcut-order"))
    with Path("orders.jsonl").open("a") as file:
        file.write('{"order_id":"o11","placed_at":"01/02/2024"}\n')
    before = set(Path().iterdir())
    command = [HINSTREAM, "check", "orders.jsonl", "--config", "shop.toml", "--format", "table"]
    result = subprocess.run(command, capture_output=True, text=True)
    for phrase in "10  order", "line 11: `placed_at`", "did you mean 'product'", "'customer.land' gives no customer":
        assert phrase in result.stdout
    assert (result.returncode, set(Path().iterdir())) == (1, before)


def test_mapping_reference_examples():
    page = (ROOT / "docs/mapping.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    Path("papers.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    Path("one.jsonl").write_text('{"doi":"1","authors":[{"id":7,"name":"n/a"}],"references":"2; 3"}\n')
    (report,) = read_rows("check", "one.jsonl", "--config", "papers.toml")
    assert report["edges"] == {"author-[writes>]-paper": 1, "paper-[cites>]-paper": 2}

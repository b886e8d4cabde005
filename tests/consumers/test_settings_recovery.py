"""Settings and checkpoints across crashes and damage."""

import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.state import HinstreamError, UsageError
from support.damage import flip_bit
from support.events import make_node
from support.files import get_events


def send_and_crash(directory, events, **settings):
    pipeline = Pipeline(directory, **settings)
    pipeline.send(events)
    pipeline.flush()
    pipeline.close(finish=False)
    return get_events(pipeline.view)


def test_fallback_to_the_older_checkpoint_keeps_changed_settings(tmp_path):
    Pipeline(tmp_path, retain="1h").close()
    published = send_and_crash(
        tmp_path, [make_node("n:old", ts=1000), make_node("n:new", ts=9000)], retain="1d", top_k=3
    )
    flip_bit(max(tmp_path.glob("checkpoints/*.hin")), -1)
    with Pipeline(tmp_path) as pipeline:
        settings = pipeline.view.settings
    assert (settings.retain, settings.top_k, len(published), get_events(pipeline.view)) == ("1d", 3, 2, published)


def test_longer_retain_after_a_crash_does_not_restore_expired_entries(tmp_path):
    published = send_and_crash(tmp_path, [make_node("n:old", ts=1000), make_node("n:new", ts=9000)], retain="1h")
    with Pipeline(tmp_path, retain="1d") as pipeline:
        assert (len(published), get_events(pipeline.view)) == (1, published)
    assert pipeline.view.settings.retain == "1d"


def test_retain_guard_counts_the_entries_after_the_last_checkpoint(tmp_path):
    send_and_crash(tmp_path, [make_node(f"n:{number}", ts=1000 + number) for number in range(2000)])
    with pytest.raises(UsageError, match="permanently expire"):
        Pipeline(tmp_path, retain="1m")
    with Pipeline(tmp_path) as pipeline:
        assert pipeline.view.stats()["nodes"] == {"n": 2000}


def test_backup_without_its_checkpoint_does_not_start_empty(tmp_path):
    with Pipeline(tmp_path / "network") as pipeline:
        pipeline.send([make_node("n:1")])
    create_backup(tmp_path / "network", pipeline.view, tmp_path / "backup", [])
    (checkpoint,) = tmp_path.glob("backup/checkpoints/*.hin")
    checkpoint.unlink()
    with pytest.raises(HinstreamError, match="checkpoints holds no checkpoint"):
        Pipeline(tmp_path / "backup")

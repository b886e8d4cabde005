"""A seeded simulation of a real `Pipeline` under random input, operations and faults.

A run ends equal to the reference, or stops with an error that names a damaged file. Anything else is a failure.
"""

import copy
import logging
import random
import shutil
import traceback
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from hinstream.consumers import Pipeline
from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.state import HinstreamError
from hinstream.stream import View
from support import simulation_checks as checks
from support.events import ManualClock, make_label, make_node
from support.simulation_faults import InlineExecutor, capture_crash, copy_directory, damage_random_file
from support.simulation_inputs import InputFile, RowGenerator, choose_settings
from support.simulation_model import DAY, MAPPING, Model

OPERATION_COUNT = 12
_WEIGHTS = {
    **{"send_events": 5, "send_records": 1, "append_file": 5, "read_files": 1, "rotate_file": 2, "edit_file": 2},
    **{"jump_clock": 2, "change_settings": 2, "take_checkpoint": 1, "take_backup": 1, "restore_backup": 2},
    **{"restart_pipeline": 3, "damage_file": 2},
}
# Only these have no undated events, whose ranks in a merge of files would depend on where a crash interrupts it.
_MERGED_FILES = "a.jsonl", "b.jsonl"
_FILES = *_MERGED_FILES, "undated.jsonl", "orders.csv"
_CRASH_PROBABILITY = 0.2
# No two operations share a time of receipt. A power of two is exact as a float and in microseconds.
_TICK_SECONDS = 1 / 64
# An edited file must keep half of its rows to count as the same file.
_MIN_APPENDED_ROWS, _MAX_EDITS = 8, 2


class RunResult(NamedTuple):
    seed: int
    outcome: str
    """`equal`, `stopped` or `failed`."""
    operations: list[str]
    detail: str

    def format_report(self):
        return "\n".join([f"seed {self.seed} {self.outcome}:", *(f"  {line}" for line in self.operations), self.detail])


def run_simulation(seed, parent_directory=None):
    with TemporaryDirectory(dir=parent_directory) as root, ExitStack() as context:
        simulation = Simulation(seed, Path(root).resolve())
        context.enter_context(patch("hinstream.consumers.pipeline.checkpointer.ThreadPoolExecutor", InlineExecutor))
        # The clock is constant within an operation, so only 0 makes it commit between the windows of a batch.
        context.enter_context(patch("hinstream.consumers.pipeline.pipeline._COMMIT_SECONDS", seed % 2 * 0.1))
        context.enter_context(patch("hinstream.consumers.integrity.verification._ATTEMPTS", 1))
        logging.disable()
        context.callback(logging.disable, logging.NOTSET)
        context.callback(simulation.kill_pipeline)
        try:
            try:
                simulation.run()
            except HinstreamError as error:
                checks.check_stop(simulation.directory, simulation.damages, error)
                return RunResult(seed, "stopped", simulation.operations, str(error))
        except Exception:
            return RunResult(seed, "failed", simulation.operations, traceback.format_exc())
        return RunResult(seed, "equal", simulation.operations, "")


class Simulation:
    """Each key of `_WEIGHTS` is a method. `pipeline` is running between operations."""

    def __init__(self, seed, root):
        self.rng, self.root, self.directory = random.Random(seed), root, root / "network"
        self.rows, self.model = RowGenerator(self.rng), Model(choose_settings(self.rng))
        self.clock, self.pipeline, self.backup = ManualClock(), None, None
        self.max_clock = self.clock.now
        self.files, self.damages, self.operations = [], [], []
        self.history = checks.FeedHistory()
        self.has_unsaved_reads = False
        (root / "input").mkdir()

    def run(self):
        self.record_operation("start", self.model.settings)
        self.start_pipeline(mapping={"orders": MAPPING}, **self.model.settings)
        for name in self.rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=OPERATION_COUNT):
            self.advance_clock(_TICK_SECONDS)
            getattr(self, name)()
            self.history.record_markers(self.directory)
        self.synchronize_expiry()
        self.pipeline.flush()
        self.stop_pipeline(may_crash=False)
        checks.check_verify_passes(self.directory, self.damages)
        checks.check_result(self.directory, self.model, self.history)

    def record_operation(self, name, *details):
        self.operations.append(" ".join([name, *map(str, details)]))

    def start_pipeline(self, **settings):
        """Start the pipeline, again after each crash during the start."""

        def open_pipeline():
            self.pipeline = Pipeline(self.directory, clock=self.clock, **settings)

        self.directory.mkdir(exist_ok=True)
        while self.run_step(open_pipeline):
            pass
        self.has_unsaved_reads = False

    def stop_pipeline(self, may_crash=True):
        """Return whether the stop was clean."""
        if may_crash and self.rng.random() < 0.5:
            self.record_operation("crash_between_steps")
            self.kill_pipeline()
            return False
        crashed = self.run_step(self.pipeline.close) if may_crash else self.pipeline.close()
        self.pipeline = None
        return not crashed

    def kill_pipeline(self):
        if self.pipeline:
            self.pipeline.close(finish=False)
            self.pipeline = None

    def run_step(self, step):
        """Return whether a crash has interrupted `step`."""
        if self.rng.random() >= _CRASH_PROBABILITY:
            step()
            return False
        image = self.root / "image"
        with capture_crash(self.directory, image, random.Random(self.rng.random())) as crash_point:
            step()
        if crash_point:
            self.record_operation(f"crash_at_{crash_point[0]}")
            self.kill_pipeline()
            shutil.rmtree(self.directory)
            image.rename(self.directory)
        return bool(crash_point)

    def send_rows(self, rows, mapping, sentinel):
        """A send that was not acknowledged is applied atomically. The node `sentinel` shows which."""
        if self.run_step(lambda: self.pipeline.send(rows, mapping)):
            self.start_pipeline()
            if not any(event.get("node") == sentinel for event in self.pipeline.view.export()):
                return
        self.model.send_rows(rows, self.clock.now)

    def send_events(self):
        rows = self.rows.make_events(self.rng.randint(1, 15), self.clock.now, self.rng.randrange(3), 0.2)
        sentinel = f"send:{(serial := next(self.rows.serials))}"
        self.record_operation("send_events", len(rows), sentinel)
        self.send_rows([*rows, make_label(sentinel, "sent", serial=serial)], None, sentinel)

    def send_records(self):
        rows = self.rows.make_records(self.rng.randint(2, 5))
        self.record_operation("send_records", len(rows))
        self.send_rows(rows, "orders", f"order:{rows[0]['id']}")

    def append_file(self, name=None):
        # Most appends go to a file that exists.
        name = name or self.rng.choice([*_FILES, *(file.name for file in self.files * 2)])
        if not (file := next((file for file in self.files if file.path.name == name), None)):
            self.files.append(file := InputFile(len(self.files), name, self.root / "input" / name))
        count = self.rng.randint(_MIN_APPENDED_ROWS, 16)
        if name.endswith(".csv"):
            file.rows += self.rows.make_records(count)
        else:
            file.rows += self.rows.make_events(count, self.clock.now, file.id, 0 if name in _MERGED_FILES else 0.4)
        self.record_operation("append_file", name, count)
        file.write()
        if self.rng.random() < 0.75:
            self.read_files(file)

    def rotate_file(self):
        # An edit that is read only after the rotation is a new file, which the reference does not model.
        if files := [file for file in self.files if not file.is_rotated and not file.edit_count]:
            (file := self.rng.choice(files)).rotate(compress=self.rng.random() < 0.5)
            self.record_operation("rotate_file", file.path.name)
            self.append_file(file.name)

    def edit_file(self):
        files = [file for file in self.files if not file.is_rotated and file.edit_count < _MAX_EDITS]
        if not files:
            return
        index = self.rng.randrange(len((file := self.rng.choice(files)).rows))
        if row := self.rows.edit_row(file.rows[index]):
            self.synchronize_expiry()
            if is_stopped := self.rng.random() < 0.3:
                self.stop_pipeline()
            self.record_operation("edit_file", file.name, index)
            file.rows[index], file.edit_count = row, file.edit_count + 1
            file.write()
            if is_stopped:
                self.start_pipeline()
            self.read_files(file)

    def read_files(self, file=None):
        """Read `file` or a random one, perhaps with others. After a crash, repeat the same read."""
        if not self.files:
            return
        files = [file := file or self.rng.choice(self.files)]
        if file.name != "undated.jsonl" and self.rng.random() < 0.6:
            names = _MERGED_FILES if file.name in _MERGED_FILES else [file.name]
            files = [other for other in self.files if other.name in names]
        if any(self.model.is_edited(file.id, file.rows) for file in files):
            self.history.has_rereads = True
            self.synchronize_expiry()
        self.record_operation("read_files", *(file.path.name for file in files))
        while self.run_step(lambda: self.pipeline.read(*(file.path for file in files))):
            self.start_pipeline()
        for file in files:
            self.model.read_file(file.id, file.rows, self.clock.now)
        self.has_unsaved_reads = True

    def jump_clock(self):
        seconds = self.rng.choice([2, 70, 70, 400, 3600, 2 * DAY]) * self.rng.choice([1, 1, -1])
        self.record_operation("jump_clock", seconds)
        self.advance_clock(seconds)

    def advance_clock(self, seconds):
        self.clock.now += seconds
        self.max_clock = max(self.max_clock, self.clock.now)

    def synchronize_expiry(self, is_forced=False):
        """Return the clock and event time to their maxima, so that the reference need not model outliers.

        The reference removes expired entries and tombstones only here, so this precedes whatever depends on them.
        """
        self.clock.now = self.max_clock = self.max_clock + _TICK_SECONDS
        if (is_forced or self.model.settings["retain"]) and self.model.event_time > 0:
            self.record_operation("synchronize_expiry")
            rows = [make_node("clock:0", ts=self.model.event_time, serial=next(self.rows.serials))]
            self.pipeline.send(rows)
            self.pipeline.flush()
            self.model.send_rows(rows, self.clock.now)
            self.model.expire_events()

    def change_settings(self):
        changes = dict(self.rng.sample(sorted(choose_settings(self.rng).items()), 2))
        if "retain" in changes:
            self.synchronize_expiry(is_forced=True)
        self.stop_pipeline()
        self.record_operation("change_settings", changes)
        self.start_pipeline(**changes)
        self.model.settings |= changes
        if "retain" in changes:
            self.model.expire_events()

    def take_checkpoint(self):
        self.record_operation("take_checkpoint")
        if self.run_step(lambda: self.pipeline.checkpoint(wait=True)):
            self.start_pipeline()
        self.has_unsaved_reads = False

    def restart_pipeline(self):
        self.stop_pipeline()
        if self.rng.random() < 0.3:
            self.jump_clock()
        self.record_operation("restart_pipeline")
        self.start_pipeline()

    def take_backup(self):
        """The command has a worker take a checkpoint first. Logged input must not depend on that."""
        if self.has_unsaved_reads:
            self.take_checkpoint()
        self.record_operation("take_backup")
        shutil.rmtree(target := self.root / "backup", ignore_errors=True)
        create_backup(self.directory, View.open(self.directory), target, [])
        self.backup = copy.deepcopy(self.model)

    def restore_backup(self):
        if not self.backup:
            return self.take_backup()
        self.record_operation("restore_backup")
        self.kill_pipeline()
        shutil.rmtree(self.directory)
        copy_directory(self.root / "backup", self.directory)
        self.model, self.damages = copy.deepcopy(self.backup), []
        self.history = checks.FeedHistory(is_complete=False, has_rereads=self.history.has_rereads)
        if self.rng.random() < 0.1:
            self.damage_stopped_directory(is_clean=True)
        return self.start_pipeline()

    def damage_file(self):
        self.damage_stopped_directory(is_clean=self.stop_pipeline())
        self.start_pipeline()

    def damage_stopped_directory(self, is_clean):
        self.damages.append(damage := damage_random_file(self.directory, self.rng))
        self.record_operation(f"damage_{damage.kind}", damage.path.relative_to(self.directory))
        self.history.is_complete &= damage.path.name != "rejected.jsonl"
        # A crash leaves bytes that nothing has acknowledged, and so no checksum covers.
        if is_clean and damage.contents is not None:
            checks.check_verify_names(self.directory, damage)

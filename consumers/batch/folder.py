"""Writes and reads the output directory of a run: tables, metrics, model, report and manifest."""

import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ...mining.batch import Algorithm, Result
from ...mining.batch.algorithm import ProgressCallback
from ...mining.batch.model_serialization import pack_model, unpack_model
from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from ...state.snapshot import Snapshot
from ...state.storage.archive import load_archive, save_archive
from ...state.storage.atomic_files import PRIVATE_FILE_MODE, make_private_directory
from ...state.time.duration import SECOND
from ...state.time.timestamps import format_time
from ..reports.report import render_report
from ..tables import TableFormat, write_table
from .dask_executor import open_executor
from .manifest import MANIFEST_FILE, check_result_file, encode_json, read_manifest, write_manifest

METRICS_FILE, MODEL_FILE, REPORT_FILE = "metrics.json", "model.hin", "report.html"


@dataclass(frozen=True)
class Period:
    """The time range of a snapshot to mine, as the arguments of `Snapshot.between`."""

    since: str | None = None
    until: str | None = None


def mine(
    algorithm: Algorithm,
    snapshot: Snapshot,
    out: str | PathLike[str],
    *,
    form: TableFormat = "parquet",
    period: Period | None = None,
    previous: Result | None = None,
    progress: ProgressCallback = lambda fraction, message: None,
    scheduler: str | None = None,
) -> tuple[Result, dict[str, Any]]:
    """Fit `algorithm` on `snapshot`, write the directory `out`, and return the result and its manifest.

    `form` is the tables' format, `period` restricts the snapshot, and `scheduler` is the address of a Dask cluster.
    `previous` and `progress` are passed to `fit`. An earlier run's files in `out` are replaced; if any other file
    would be overwritten, it raises `HinstreamError`.
    """
    out, started = Path(out), time.time()
    previous_files = _list_previous_files(out)
    selected = snapshot.between(period.since, period.until) if period else snapshot
    with open_executor(scheduler) as executor:
        result = algorithm.fit(selected, previous=previous, progress=progress, executor=executor)
    file = snapshot.file
    manifest = {
        "algorithm": algorithm.name,
        "settings": msgspec.to_builtins(algorithm),
        "seed": algorithm.seed,
        "snapshot": file and {"network": file.network, "window": file.window, "time": file.time},
        "period": msgspec.to_builtins(period),
        "started": format_time(int(started) * SECOND),
        "seconds": round(time.time() - started, 3),
        "version": version("hinstream"),
        "format": form,
        "tables": {name: len(table) for name, table in result.tables.items()},
        "notes": result.notes,
    }
    make_private_directory(out)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=out) as name:
        staging_directory = Path(name)
        _write_result(staging_directory, algorithm, result, manifest)
        files = manifest["files"]
        _check_no_overwrite(out, set(files) - previous_files)
        for name in files:
            (staging_directory / name).replace(out / name)
    for name in previous_files - set(files):
        (out / name).unlink(missing_ok=True)
    return result, manifest


def read_model(result_directory: str | PathLike[str]) -> dict[str, Any]:
    """Return the memory-mapped model in `result_directory`. It is empty if the algorithm saves none."""
    has_model = MODEL_FILE in read_manifest(result_directory)["files"]
    return unpack_model(load_archive(Path(result_directory, MODEL_FILE))) if has_model else {}


def read_result(folder: str | PathLike[str]) -> Result:
    """Return the tables, metrics, notes and model that `mine` wrote to the directory `folder`.

    Raises `HinstreamError` if the result is missing, damaged, or not in Parquet format.
    """
    folder, manifest = Path(folder), read_manifest(folder)
    if manifest["format"] != "parquet":
        raise HinstreamError(f"{folder} was written as {manifest['format']}; only Parquet results can be read back")
    for file_name in [*(f"{name}.parquet" for name in manifest["tables"]), METRICS_FILE]:
        check_result_file(folder, file_name)
    try:
        tables = {name: pq.ParquetFile(folder / f"{name}.parquet").read() for name in manifest["tables"]}
        metrics = msgspec.json.decode((folder / METRICS_FILE).read_bytes())
    except (pa.ArrowInvalid, msgspec.DecodeError) as error:
        raise HinstreamError(f"the result in {folder} is damaged: {error}") from None
    return Result(tables, metrics, notes=manifest["notes"], model=read_model(folder))


def _list_previous_files(output_directory: Path) -> set[str]:
    if output_directory.exists() and not output_directory.is_dir():
        raise HinstreamError(f"cannot write into {output_directory}: it is a file, not a directory")
    try:
        return {Path(name).name for name in read_manifest(output_directory)["files"]}
    except DamagedFileError as error:
        raise DamagedFileError(f"{error}, so it is not replaced; choose another --out") from None
    except HinstreamError:
        _check_no_overwrite(output_directory, {MANIFEST_FILE, METRICS_FILE, REPORT_FILE})
        return set()


def _check_no_overwrite(output_directory: Path, names: set[str]) -> None:
    if existing := [path for name in sorted(names) if (path := output_directory / name).exists()]:
        raise HinstreamError(f"{existing[0]} is not from `hinstream mine` and is not replaced; choose another --out")


def _write_result(result_directory: Path, algorithm: Algorithm, result: Result, manifest: dict[str, Any]) -> None:
    for name, table in result.tables.items():
        write_table(table, result_directory / f"{name}.{manifest['format']}", manifest["format"])
    for name, write in result.files.items():
        with (result_directory / name).open("wb") as file:
            write(file)
    if result.model:
        save_archive(pack_model(result.model), result_directory / MODEL_FILE)
    (result_directory / METRICS_FILE).write_bytes(encode_json(result.metrics))
    (result_directory / REPORT_FILE).write_text(render_report(algorithm, result, manifest), encoding="utf-8")
    write_manifest(result_directory, manifest)
    for path in result_directory.iterdir():
        # Some file systems have fixed permissions.
        with suppress(PermissionError):
            path.chmod(PRIVATE_FILE_MODE)

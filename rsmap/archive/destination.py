"""A batch's folder, on disk or on S3: the few things that differ between the two."""

import logging
import os
import shutil
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from rsmap.archive.entry import digest
from rsmap.archive.record import RECORD, Record
from rsmap.core.errors import OutputError, RsmapError
from rsmap.io.files import cache_folder
from rsmap.io.publish import move_into_place
from rsmap.io.s3 import s3_errors, s3_files, s3_version
from rsmap.io.scratch import staging_folder
from rsmap.io.urls import path_or_url

log = logging.getLogger(__name__)

STATE = ".rsmap-batch"
RUN = f"{STATE}/scratch/run"
"""Holds the name of the run that workers may write for. It goes when a run starts or ends."""
LEASE_SECONDS = 120

_issuing = threading.Lock()


class Ticket(NamedTuple):
    """What a worker needs to find out if it can write in a destination."""

    root: str
    run: bytes


class Destination(ABC):
    """Names are relative to its root, with `/` between their parts."""

    root: str
    work: Path
    """A local folder for what is not finished."""
    errors: tuple[type[Exception], ...] = (OSError,)
    run: bytes | None = None
    """On a worker: the run that it writes for."""
    _ticket: Ticket | None = None

    def url(self, *names: str) -> str:
        return "/".join([self.root, *names])

    @abstractmethod
    def folders(self) -> list[str]:
        """Those that may be results."""

    @abstractmethod
    def stamps(self, folder: str) -> dict[str, str]:
        """Each file in a folder, and something that changes whenever it is written."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def local_copy(self, name: str, scratch: Path) -> Path: ...

    @abstractmethod
    def put(self, file: Path, name: str) -> None: ...

    @abstractmethod
    def publish(self, staged: Path, folder: str, record: Record) -> Record:
        """Make a local folder a result, whose record comes back with its files' stamps."""

    @abstractmethod
    def move(self, folder: str, to: str) -> None: ...

    @abstractmethod
    def remove(self, folder: str) -> None: ...

    @abstractmethod
    def is_writable(self) -> bool:
        """For a worker, in such a way that the run's own process can replace what it writes."""

    def ticket(self) -> Ticket:
        """For the workers of the run that holds the lock."""
        with _issuing:
            if self._ticket is None:
                (path := self.scratch / "ticket").write_bytes(run := uuid.uuid4().hex.encode())
                self.put(path, RUN)
                self._ticket = Ticket(self.root, run)
            return self._ticket

    def check_run(self) -> None:
        """A worker outlives a run that is stopped, and must not write into the next."""
        with suppress(FileNotFoundError):
            if self.run is None or self.read(RUN) == self.run:
                return
        raise OutputError(f"The batch that was writing in {self.root} has ended.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees this lock however the process ends."""
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.work / "lock").acquire(timeout=0)
        except Timeout:
            raise self._in_use() from None
        with lock:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    @property
    def scratch(self) -> Path:
        return self.work / "scratch"

    def _in_use(self) -> OutputError:
        return OutputError(f"Another batch is writing in {self.root}. Let it end, or change -o.")


def destination_at(output: str | os.PathLike[str]) -> Destination:
    url = path_or_url(output)
    if url.lower().startswith("s3://"):
        return Bucket(url)
    if "://" in url or Path(url).is_file():
        raise OutputError(f"-o {url} is not a folder or an s3:// prefix.")
    return Folder(Path(url))


@lru_cache(16)
def destination_of(ticket: Ticket) -> Destination | None:
    """None for a worker that has no access, or has another place under the same name."""
    with suppress(RsmapError):
        destination = destination_at(ticket.root)
        with suppress(*destination.errors):
            destination.run = ticket.run
            destination.check_run()
            return destination if destination.is_writable() else None
    return None


def _stamped(record: Record, stamps: dict[str, str]) -> Record:
    files = {name: (stamps[name], content) for name, (_, content) in record.files.items()}
    return record.model_copy(update={"files": files})


class Folder(Destination):
    """A result appears and goes by one rename."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.root, self.work = str(self.path), self.path / STATE

    def folders(self) -> list[str]:
        return sorted(record.parent.name for record in self.path.glob(f"*/{RECORD}"))

    def stamps(self, folder: str | Path) -> dict[str, str]:
        stamps = {}
        for file in (self.path / folder).iterdir() if (self.path / folder).is_dir() else ():
            with suppress(FileNotFoundError):  # such as a journal, which comes and goes
                status = file.lstat()
                stamps[file.name] = f"{status.st_size} {status.st_mtime_ns}"
        return stamps

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def exists(self, name: str) -> bool:
        return (self.path / name).exists()

    def local_copy(self, name: str, scratch: Path) -> Path:
        return self.path / name

    def put(self, file: Path, name: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.path / name)

    def publish(self, staged: Path, folder: str, record: Record) -> Record:
        record = _stamped(record, self.stamps(staged))
        (staged / RECORD).write_text(record.model_dump_json(), "utf-8")
        move_into_place(staged.parent, {staged: self.path / folder})
        return record

    def move(self, folder: str, to: str) -> None:
        (self.path / to).parent.mkdir(exist_ok=True)
        (self.path / folder).rename(self.path / to)

    def remove(self, folder: str) -> None:
        with staging_folder(self.scratch) as staging:
            move_into_place(staging, {}, [self.path / folder])

    def is_writable(self) -> bool:
        with staging_folder(self.scratch) as own:
            return own.stat().st_uid == (self.path / RUN).stat().st_uid


class Bucket(Destination):
    """A record with no files marks a result as unfinished, until the whole one replaces it."""

    def __init__(self, url: str) -> None:
        self.root, self.s3 = url.rstrip("/"), s3_files()
        self.errors, self._lost_lease = s3_errors(), False
        self.work = cache_folder() / "batches" / digest([self.root, self.s3.endpoint_url])[:16]

    def folders(self) -> list[str]:
        with suppress(FileNotFoundError):
            listed = self.s3.ls(self.root, detail=True)
            names = [Path(key["name"]).name for key in listed if key["type"] == "directory"]
            return sorted(name for name in names if "-" in name and name != STATE)
        return []

    def stamps(self, folder: str) -> dict[str, str]:
        keys = self.s3.find(self.url(folder), detail=True)
        return {key.partition(f"/{folder}/")[2]: s3_version(about) for key, about in keys.items()}

    def read(self, name: str) -> bytes:
        return self.s3.cat_file(self.url(name))

    def exists(self, name: str) -> bool:
        return self.s3.exists(self.url(name))

    def local_copy(self, name: str, scratch: Path) -> Path:
        self.s3.get_file(self.url(name), str(path := scratch / Path(name).name))
        return path

    def put(self, file: Path, name: str) -> None:
        self._check_lease()
        self.s3.put_file(str(file), self.url(name))

    def publish(self, staged: Path, folder: str, record: Record) -> Record:
        self._write_record(folder, record.model_copy(update={"files": {}}))
        for stale in self.stamps(folder).keys() - {RECORD}:
            self.s3.rm_file(self.url(folder, stale))
        for name in sorted(record.files, key=lambda name: name.endswith("_item.json")):
            self.put(staged / name, f"{folder}/{name}")
        self._write_record(folder, record := _stamped(record, self.stamps(folder)))
        return record

    def move(self, folder: str, to: str) -> None:
        for name in self.stamps(folder):
            self.s3.cp_file(self.url(folder, name), self.url(to, name))
        self.remove(folder)

    def remove(self, folder: str) -> None:
        for name in sorted(self.stamps(folder), key=lambda name: name == RECORD):
            self.s3.rm_file(self.url(folder, name))

    def is_writable(self) -> bool:
        self.s3.pipe_file(trial := self.url(f"{RUN}-{uuid.uuid4().hex}"), b"")
        self.s3.rm_file(trial)
        return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """S3 has no locks. A lease that is renewed keeps other machines out."""
        with super().locked():
            lease, machine = self.url(STATE, "lease"), self._machine()
            with suppress(FileNotFoundError):
                if self.s3.cat_file(lease) == machine or self._runs_out(lease):
                    self.s3.rm_file(lease)
            try:
                self.s3.pipe_file(lease, machine, mode="create")
            except FileExistsError:
                raise self._in_use() from None
            ended = threading.Event()

            def renew() -> None:
                while not (self._lost_lease or ended.wait(LEASE_SECONDS / 6)):
                    with suppress(*self.errors):
                        self._lost_lease = self.s3.cat_file(lease) != machine
                        if not self._lost_lease:
                            self.s3.pipe_file(lease, machine)

            (renewing := threading.Thread(target=renew, daemon=True)).start()
            try:
                self.s3.rm_file(self.url(RUN))
                yield
            finally:
                ended.set()
                renewing.join()
                with suppress(*self.errors):  # it then runs out by itself
                    if self.s3.cat_file(lease) == machine:
                        self.s3.rm_file(self.url(RUN))
                        self.s3.rm_file(lease)

    def _runs_out(self, lease: str) -> bool:
        """Wait to see whether it is renewed: a killed run's successor may be another machine."""
        renewed = self.s3.info(lease)["LastModified"]
        left = LEASE_SECONDS - max(0, (datetime.now(UTC) - renewed).total_seconds())
        if left > 0:
            log.info("Waiting up to %.0f s for another batch's lease on %s.", left, self.root)
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 60)
            if self.s3.info(lease)["LastModified"] != renewed:
                return False
        return True

    def _check_lease(self) -> None:
        self.check_run()
        if self._lost_lease:
            raise self._in_use()

    def _machine(self) -> bytes:
        if not (path := self.work / "machine").exists():
            path.write_text(uuid.uuid4().hex)
        return path.read_bytes()

    def _write_record(self, folder: str, record: Record) -> None:
        self._check_lease()
        self.s3.pipe_file(self.url(folder, RECORD), record.model_dump_json().encode())

"""A run on disk: its record, its checkpoint and its finished profile."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from torchtzmg.data.writing import write_atomically
from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory
from torchtzmg.policies.profiles import Profile
from torchtzmg.tracking.archive import read_archive, write_archive
from torchtzmg.tracking.stored_profiles import finished_profile, from_format_1

FORMAT_VERSION = 2
_FREE_TO_CHANGE = ("device",)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def weights(self) -> Path:
        return self.path / "profile.safetensors"

    @contextmanager
    def opened(self, record: dict[str, Any], resume: bool) -> Iterator[None]:
        """Hold the folder against other processes. A new run needs an unused one; a resumed run, an equal record."""
        self.check_available(resume)
        created = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is training in {self.path}. Wait for it, or stop it.") from None
        fresh = False
        try:
            self.check_available(resume)
            if fresh := not self.in_use():
                self.write_json("run.json", {"format_version": FORMAT_VERSION, **record})
            else:
                self._check_unchanged(json.loads(json.dumps(record)))
                self._migrate(record)
                for left_over in self.path.glob(".*.partial"):  # by a process that was killed while writing
                    left_over.unlink()
            yield
        except InputError:
            if fresh and not self.checkpoint.exists():  # a corrected command should find the name free
                for entry in [*self.path.glob("events.out.tfevents.*"), self.path / "run.json"]:
                    entry.unlink(missing_ok=True)
                lock.release()  # Windows cannot remove a file that is open
                with suppress(OSError):
                    (self.path / ".lock").unlink()
                if created and not any(self.path.iterdir()):
                    self.path.rmdir()
            raise
        finally:
            lock.release()

    def check_available(self, resume: bool) -> None:
        if self.path.is_file() or (self.in_use() and not resume):
            raise InputError(
                f"{self.path} already exists and is never overwritten. Choose another --out, or pass --resume."
            )

    @property
    def finished_in_older_format(self) -> bool:
        return self.weights.exists() and self.record()["format_version"] < FORMAT_VERSION

    def in_use(self) -> bool:
        return self.path.is_dir() and any(
            entry.name not in (".lock", ".run.json.partial") for entry in self.path.iterdir()
        )

    def _check_unchanged(self, record: dict[str, Any]) -> None:
        stored = self.record()
        if stored["logs"] != record["logs"]:
            raise InputError(f"The logs differ from those that {self.path} began with. Use those, or start a new run.")
        before, now = ({**each["config"], **each["code"]} for each in (stored, record))
        changed = [
            f"{k} was {before[k]}, now {v}"
            for k, v in now.items()
            if before.get(k, v) != v and k not in _FREE_TO_CHANGE
        ]
        if changed:
            raise InputError(f"Cannot resume {self.path} with changed settings: {'; '.join(changed)}.")

    def _migrate(self, record: dict[str, Any]) -> None:
        """Format 1's checkpoints are of other networks, so an unfinished run starts again. A finished one is kept."""
        if self.record()["format_version"] == FORMAT_VERSION or self.weights.exists():
            return
        if self.checkpoint.exists():
            self.checkpoint.replace(self.path / "checkpoint-format-1.safetensors")
        self.write_json("run.json", {"format_version": FORMAT_VERSION, **record})

    def record(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run folder: it has no run.json.")
        record = self.read_json("run.json")
        if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.path} has format version {record.get('format_version')}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade torchtzmg."
            )
        return record

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.path / name} is damaged: {error}") from None

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=1).encode())

    def save_profile(self, stored: dict[str, Any], trained_on: Mapping[str, np.ndarray]) -> None:
        write_archive(self.weights, {"profile": stored, "trained_on": dict(trained_on)})

    def stored_profile(self) -> dict[str, Any]:
        """In today's format."""
        version = self.record()["format_version"]
        if not self.weights.exists():
            raise InputError(f"{self.path} has not finished training. Repeat its train command with --resume.")
        content = read_archive(self.weights)
        return content | {"profile": from_format_1(content["profile"])} if version == 1 else content

    def load_profile(self, policy_network: Factory | None = None) -> Profile:
        return finished_profile(self.stored_profile(), policy_network)


def unused_folder(stem: str) -> Path:
    """`runs/<stem>`, numbered if that is taken."""
    path, number = Path("runs", stem), 1
    while path.is_file() or RunFolder(path).in_use():
        number += 1
        path = Path("runs", f"{stem}-{number}")
    return path

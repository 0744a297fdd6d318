"""Makes a fixture of a recorder's journal: the same lines after a header, with nothing of the machine."""

from __future__ import annotations

import bz2
import json
import re
from pathlib import Path
from typing import Any

HOST, USER = "node", "user"
UUID = re.compile(r"(?<=GPU-|MIG-)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Scrubber:
    """Replaces the names of one machine. `paths` maps each of its directories to one that any might have."""

    def __init__(self, host: str, paths: dict[str, str]):
        self.host, self.paths = host, paths
        longest_first = sorted(paths, key=len, reverse=True)
        self.path = re.compile(rf"(?<![\w/.-])({'|'.join(map(re.escape, longest_first))})(?![\w.-])")
        self.uuids: dict[str, str] = {}

    def text(self, text: str) -> str:
        return UUID.sub(self.uuid, self.path.sub(lambda match: self.paths[match[0]], text))

    def prose(self, text: str) -> str:
        """A host's name may also be a function's, so it is looked for only in sentences."""
        return re.sub(rf"\b{re.escape(self.host)}\b", HOST, self.text(text))

    def uuid(self, match: re.Match[str]) -> str:
        return self.uuids.setdefault(match[0], f"00000000-0000-0000-0000-{len(self.uuids):012x}")

    def value(self, value: Any, key: str = "") -> Any:
        """Also drops nulls, which a reader takes for the same as nothing."""
        if isinstance(value, dict):
            return {name: self.value(each, name) for name, each in value.items() if each is not None}
        if isinstance(value, list):
            return [self.value(each, key) for each in value]
        if not isinstance(value, str):
            return value
        if key in ("Recorder", "recorder") or key in ("Host", "host") and value == self.host:
            return HOST
        if key in ("CPUCgroup", "MemoryCgroup"):
            return "/job"
        if key == "user":
            return USER
        return self.prose(value) if key in ("what", "why", "remedy", "Output") else self.text(value)


def scrub_manifest(manifest: dict[str, Any], is_simulated: bool) -> None:
    """Keeps of the machine only what a finding may depend on, which is its CPUs, memory and cards."""
    manifest.update(simulated=is_simulated, job=None)
    manifest["hardware"].update(os=None, kernel="", cpu_model=None, free_disk_bytes=None, ports=None)
    for card in manifest["hardware"]["accelerators"] or []:
        card.update(pci_address=None, nearest_nic=None, fabric=None)
    context = manifest["context"] or {}
    manifest["context"] = {key: value for key, value in context.items() if not key.startswith("git")}


def source_lines(entries: list[dict[str, Any]], jobs: list[Path]) -> dict[str, str]:
    """Gives the text of each line of the jobs that is in a stack or a setting, since a job may be edited later."""
    places: set[tuple[str, int]] = set()
    for entry in entries:
        for row in entry.get("Tick", {}).get("Samples", {}).get("Stacks") or []:
            places.update(zip(row["Files"], row["Lines"]))
        for group in entry.get("Look", {}).get("Stacks") or []:
            places.update((frame["file"], frame["line"]) for frame in group["frames"] or [])
    for key, value in (entries[-1]["End"]["Manifest"].get("context") or {}).items():
        if key.endswith(".line"):
            line, _, file = value.split(" ", 2)
            places.add((file, int(line)))
    texts = {str(job): job.read_text().splitlines() for job in jobs}
    return {
        f"{Path(file).name}:{line}": texts[file][line - 1].strip()
        for file, line in sorted(places)
        if 0 < line <= len(texts.get(file, []))
    }


def pack(header: dict[str, Any], entries: list[dict[str, Any]], scrubber: Scrubber) -> bytes:
    lines = (json.dumps(scrubber.value(each), separators=(",", ":")) + "\n" for each in [header, *entries])
    return bz2.compress("".join(lines).encode())

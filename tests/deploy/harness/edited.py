"""Real builds of tests/edited, with pieces of its text replaced.

Cargo would check the whole workspace for each. So these call rustc, with the libraries of the workspace's own build.
"""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness.tools import DEBUG, ROOT, environment, run

CRATE = ROOT / "tests/edited"


class Replace(NamedTuple):
    """Replaces every match of the text `old` in a file of src/, which is made if `old` is empty."""

    file: str
    old: str
    new: str

    def apply(self, sources: Path) -> None:
        path = sources / self.file
        text = path.read_text() if path.exists() else ""
        if self.old not in text:
            raise ValueError(f"{self.file} does not have {self.old!r}")
        path.write_text(text.replace(self.old, self.new) if self.old else text + self.new)


class Move(NamedTuple):
    file: str
    to: str

    def apply(self, sources: Path) -> None:
        (sources / self.to).parent.mkdir(exist_ok=True)
        (sources / self.file).rename(sources / self.to)


class _Toolkit(NamedTuple):
    flags: list[str]
    build_script: Path


@cache
def _toolkit() -> _Toolkit:
    built = run("cargo", "build", "--workspace", "--locked", "--bin=edited", "--message-format=json")
    messages = [json.loads(line) for line in built.splitlines()]
    needed = {name.replace("-", "_") for name in tomllib.loads((CRATE / "Cargo.toml").read_text())["dependencies"]}
    flags = [f"-Ldependency={DEBUG / 'deps'}"]
    flags += [f"-L{path}" for message in messages for path in message.get("linked_paths", [])]
    artifacts = [message for message in messages if message["reason"] == "compiler-artifact"]
    for artifact in artifacts:
        if (name := artifact["target"]["name"]) in needed and artifact["filenames"][0].endswith(".rlib"):
            flags.append(f"--extern={name}={artifact['filenames'][0]}")
    own = [artifact for artifact in artifacts if Path(artifact["manifest_path"]).parent == CRATE]
    (script,) = [artifact["filenames"][0] for artifact in own if artifact["target"]["kind"] == ["custom-build"]]
    return _Toolkit(flags, Path(script))


def build(folder: Path, changes: Sequence[Replace | Move] = ()) -> Path:
    """Copies the crate into `folder`, changes and builds it, and gives the program."""
    toolkit = _toolkit()
    crate = Path(shutil.copytree(CRATE, folder / "crate"))
    for change in changes:
        change.apply(crate / "src")
    (fingerprint,) = re.findall(r"FOLDBOOK_SOURCES=(\w+)", run(toolkit.build_script, cwd=crate))
    program = folder / "market"
    rustc = [os.environ.get("RUSTC", "rustc"), "--edition=2024", "-Cstrip=symbols", "--cap-lints=allow"]
    env = environment() | {"FOLDBOOK_SOURCES": fingerprint}
    run(*rustc, *toolkit.flags, str(crate / "src/main.rs"), "-o", program, env=env)
    return program

"""A folder for `sam deploy` whose functions are programs that lie elsewhere, such as debug builds."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.template import read, resources


def build_of(folder: Path, template: Path, command_for: Callable[[str], Sequence[str | Path]]) -> Path:
    """`command_for` gives the command line for the name of a crate in functions/."""
    shutil.copy(template, folder / "template.yaml")
    functions = resources("AWS::Serverless::Function", read(template))
    for crate in {function["Properties"]["CodeUri"] for function in functions.values()}:
        bootstrap = folder / crate / "bootstrap"
        bootstrap.parent.mkdir(parents=True)
        bootstrap.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command_for(Path(crate).name)))}\n")
        bootstrap.chmod(0o755)
    return folder

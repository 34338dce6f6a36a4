"""Prints the manifest of an empty crate that depends on all that this workspace takes from the registry.

Cargo unites the features of a workspace's members. So another workspace that holds this crate, and this repository's
lockfile, builds each dependency exactly as the repository does, and can reuse that build.
"""

import json
import subprocess
from collections import defaultdict
from pathlib import Path


def main() -> None:
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    features: dict[tuple[str, str], set[str]] = defaultdict(set)
    for package in metadata["packages"]:
        for dependency in package["dependencies"]:
            if dependency["source"] and not dependency["optional"] and dependency["kind"] is None:
                default = ["default"] if dependency["uses_default_features"] else []
                features[dependency["name"], dependency["req"]].update(dependency["features"], default)

    print('[package]\nname = "same-features"\nedition = "2024"\n[dependencies]')
    for (name, version), wanted in sorted(features.items()):
        listed = json.dumps(sorted(wanted - {"default"}))
        uses_default = json.dumps("default" in wanted)
        print(f'{name} = {{ version = "{version}", default-features = {uses_default}, features = {listed} }}')


if __name__ == "__main__":
    main()

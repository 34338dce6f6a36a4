"""What `sam build` leaves in .aws-sam/build."""

import platform
import re
import subprocess
import tomllib
import zipfile

import pytest

from harness.template import TEMPLATE, resources
from harness.tools import BUILD, ROOT, run

# Amazon Linux 2023's. A symbol of a later one keeps a function from starting at all.
GLIBC_OF_RUNTIME = {"provided.al2023": (2, 34)}
CRATES = sorted({function["Properties"]["CodeUri"] for function in resources("AWS::Serverless::Function").values()})


def dependencies(crate):
    manifest = f"{crate}/Cargo.toml"
    tree = run("cargo", "tree", "--locked", "--manifest-path", manifest, "--edges", "normal", "--prefix", "none")
    return {line.split()[0] for line in tree.splitlines() if line}


@pytest.mark.parametrize("crate", CRATES)
def test_no_function_holds_the_embedded_database(crate):
    embedded = {"dynoxide-rs", "libsqlite3-sys"}
    assert embedded <= dependencies("tools/foldbook"), "the embedded database has other names now"
    assert not embedded & dependencies(crate)


@pytest.mark.parametrize("function", resources("AWS::Serverless::Function"))
def test_no_function_needs_a_later_glibc_than_the_runtime_has(function, capsys):
    needs = run("readelf", "--version-info", BUILD / function / "bootstrap")
    names = set(re.findall(r"Name: GLIBC_(\S+)", needs))
    assert all(name[0].isdigit() for name in names), f"{names} has a feature that no version number names"
    highest = max(tuple(map(int, name.split("."))) for name in names)
    with capsys.disabled():
        print(f" {function}: glibc {'.'.join(map(str, highest))} ", end="")
    assert highest[:2] <= GLIBC_OF_RUNTIME[TEMPLATE["Globals"]["Function"]["Runtime"]]


def test_the_command_function_zips_to_under_6_mb(tmp_path, capsys):
    package = tmp_path / "command.zip"
    with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (BUILD / "CommandFunction").iterdir():
            archive.write(file, file.name)
    size = package.stat().st_size
    with capsys.disabled():
        print(f" command function: {size:,} bytes zipped ", end="")
    assert size < 6_000_000


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs x86_64 Linux")
def test_a_local_run_without_an_endpoint_refuses_to_start():
    # With no runtime API in its environment, the function can get no work even if it does start.
    env = {"AWS_SAM_LOCAL": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    done = subprocess.run([BUILD / "CommandFunction/bootstrap"], env=env, capture_output=True, text=True, timeout=30)
    assert done.returncode != 0
    assert "AWS_ENDPOINT_URL" in done.stderr


def test_the_release_profile_keeps_cargo_lambda_from_aborting_on_panic():
    assert tomllib.loads((ROOT / "Cargo.toml").read_text())["profile"]["release"]["panic"] == "unwind"

"""openapi-python-client makes a whole client from the document, and the client works."""

import json
import os
import re
from pathlib import Path

from harness.http import Api
from harness.tools import ROOT, environment, run

TOOLS = ROOT / ".tools/openapi-client/bin"


def test_a_generated_client_runs_the_readmes_scenario(url, tmp_path):
    document = Api(url).get("/openapi.json")
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    # The generator formats its output with the ruff that it finds on the path.
    env = environment() | {"PATH": f"{TOOLS}{os.pathsep}{os.defpath}", "PYTHONPATH": str(tmp_path)}
    run(
        *(TOOLS / "openapi-python-client", "generate", "--path", tmp_path / "openapi.json"),
        *("--meta", "none", "--output-path", tmp_path / "ledger_client", "--fail-on-warning"),
        env=env,
    )

    operations = {each["operationId"] for path in document["paths"].values() for each in path.values()}
    modules = {file.stem for file in (tmp_path / "ledger_client/api/default").glob("[!_]*.py")}
    assert modules == {name.replace("-", "_") for name in operations}
    run(TOOLS / "python", Path(__file__).with_name("client_scenario.py"), url, env=env)


def test_commands_and_tagged_reads_and_no_other_routes_describe_their_preconditions(url):
    valid = {"If-Match": ["*", '"3"', '"9", "3"', 'W/"3","abc"'], "If-None-Match": ["*"]}
    invalid = {"If-Match": ['"3" "4"', '*, "3"'], "If-None-Match": ['"3"']}
    for path, methods in Api(url).get("/openapi.json")["paths"].items():
        [(method, operation)] = methods.items()
        headers = {each["name"]: each["schema"] for each in operation["parameters"] if each["name"] in valid}
        is_tagged = method == "get" and (path.startswith("/views/") or path.endswith("{id}"))
        assert ("304" in operation["responses"]) == is_tagged, path
        if is_tagged:
            assert headers.keys() == {"If-None-Match"}, path
            continue
        is_command = method == "post" and "{id}" in path
        assert headers.keys() == (valid.keys() if is_command else set()), path
        # A stream whose id follows from a key may have been made under that id before.
        may_exist = operation["operationId"].endswith("-on-new-stream")
        assert ("412" in operation["responses"]) == (is_command or may_exist), path
        for name, schema in headers.items():
            assert [value for value in valid[name] + invalid[name] if re.search(schema["pattern"], value)] == valid[
                name
            ]

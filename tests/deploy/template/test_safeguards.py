"""Settings that matter on AWS and that no emulator here acts on."""

import json
import re

import pytest

from harness.template import TEMPLATE, resources
from harness.tools import ROOT

RESOURCES = TEMPLATE["Resources"]
FUNCTIONS = resources("AWS::Serverless::Function")
ALARMS = resources("AWS::CloudWatch::Alarm")


@pytest.mark.parametrize("name", ["EventsTable", "StateTable", "KeysTable", "KmsKey", "Bucket"])
def test_what_cannot_be_rebuilt_outlives_the_stack(name):
    assert RESOURCES[name]["DeletionPolicy"] == RESOURCES[name]["UpdateReplacePolicy"] == "Retain"


def test_only_what_can_be_rebuilt_is_deleted_with_its_data():
    kinds = ["DynamoDB::Table", "KMS::Key", "Logs::LogGroup", "S3::Bucket", "SQS::Queue"]
    deleted = {
        name
        for kind in kinds
        for name, resource in resources(f"AWS::{kind}").items()
        if not resource["DeletionPolicy"].startswith("Retain") or resource["UpdateReplacePolicy"] != "Retain"
    }
    # These queues only point at work that waits in the state table.
    assert deleted == {"ViewsTable", "WorkQueue", "JobsQueue", "JobsDeadLetters"}


@pytest.mark.parametrize("name", ["EventsTable", "StateTable", "KeysTable"])
def test_what_cannot_be_rebuilt_can_be_restored(name):
    assert RESOURCES[name]["Properties"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"] is True


def test_one_table_makes_the_managed_key_before_any_other_begins():
    tables = resources("AWS::DynamoDB::Table")
    assert all(table["Properties"]["SSESpecification"] == {"SSEEnabled": True} for table in tables.values())
    assert {name for name, table in tables.items() if table.get("DependsOn") != "ViewsTable"} == {"ViewsTable"}


def test_no_two_functions_share_a_role():
    assert len({function["Properties"]["Role"]["Fn::GetAtt"] for function in FUNCTIONS.values()}) == len(FUNCTIONS)


def test_no_function_that_serves_and_none_of_its_access_changes_before_the_check():
    waiting = {name for name, resource in RESOURCES.items() if resource.get("DependsOn") == "DeployCheck"}
    assert waiting == {*FUNCTIONS, *resources("AWS::IAM::ManagedPolicy")} - {"CheckFunction"}
    roles = resources("AWS::IAM::Role")
    assert {name for name, role in roles.items() if "ManagedPolicyArns" not in role["Properties"]} == {"CheckRole"}


def test_the_functions_run_exactly_the_crates_in_the_functions_folder():
    crates = {f"functions/{manifest.parent.name}" for manifest in ROOT.glob("functions/*/Cargo.toml")}
    assert {function["Properties"]["CodeUri"] for function in FUNCTIONS.values()} == crates


def test_every_mapping_reports_partial_failures_and_every_queue_outwaits_its_function():
    mappings = [
        (function["Properties"]["Timeout"], event["Properties"])
        for function in FUNCTIONS.values()
        for event in function["Properties"].get("Events", {}).values()
        if event["Type"] in ("SQS", "DynamoDB")
    ]
    assert mappings
    for timeout, mapping in mappings:
        assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        if "Queue" in mapping:
            queue = RESOURCES[mapping["Queue"]["Fn::GetAtt"].removesuffix(".Arn")]
            assert queue["Properties"]["VisibilityTimeout"] >= 6 * timeout


def test_no_queue_can_take_all_of_the_accounts_concurrency():
    events = [event for function in FUNCTIONS.values() for event in function["Properties"].get("Events", {}).values()]
    caps = [event["Properties"].get("ScalingConfig") for event in events if event["Type"] == "SQS"]
    counted_by_doctor = ["InboxConcurrency", "JobConcurrency", "WorkerConcurrency"]
    assert caps == [{"MaximumConcurrency": {"Ref": name}} for name in counted_by_doctor]


def test_the_stack_names_the_format_that_its_code_migrates_to():
    source = (ROOT / "shared/foldbook/src/migrate/list.rs").read_text()
    assert TEMPLATE["Outputs"]["StoreFormat"]["Value"] == re.findall(r"to_format_(\d+)::MIGRATION", source)[-1]


def test_the_dashboard_is_json():
    assert json.loads(RESOURCES["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"])["widgets"]


def test_every_alarm_notifies_and_is_explained():
    explained = re.findall(r"^\| `(\w+Alarm)`", (ROOT / "docs/alarms.md").read_text(), re.MULTILINE)
    assert sorted(explained) == sorted(ALARMS)
    assert all(alarm["Properties"]["AlarmActions"] == [{"Ref": "AlarmTopic"}] for alarm in ALARMS.values())


def test_every_parameter_and_output_is_explained():
    manual = (ROOT / "docs/deploying.md").read_text()
    assert [name for name in [*TEMPLATE["Parameters"], *TEMPLATE["Outputs"]] if f"`{name}`" not in manual] == []


def test_no_page_shows_a_deploy_whose_parameters_the_next_one_can_undo():
    pages = [ROOT / "README.md", ROOT / "shared/cli/src/scaffold/files/README.md", *(ROOT / "docs").glob("*.md")]
    unsaved = re.compile(r"(?<!`)sam deploy .*--(guided|parameter-overrides)")
    assert [page.name for page in pages if unsaved.search(page.read_text())] == []

"""Which bucket a stack uses, and who may do what in it."""

import json
import re

import pytest

from harness.template import FUNCTION_ROLES, TEMPLATE, Resolved, spelled

EVERYONE = {role.removesuffix("Role") for role in FUNCTION_ROLES}
# The parameters, and the name and the ARN of the bucket that is then in use.
BUCKETS = [
    pytest.param({}, "${Bucket}", "${Bucket.Arn}", id="own"),
    pytest.param({"RestoredBucket": "copy"}, "copy", "arn:${AWS::Partition}:s3:::copy", id="restored"),
]
ACTIONS = ["GetObject", "PutObject", "DeleteObject", "DeleteObjectVersion"]
# Any action that is not listed here is open to no role.
OBJECTS = {
    "archive/a": {"GetObject": EVERYONE, "PutObject": {"Archiver"}},
    "aws/lambda/a": {"GetObject": {"Maintenance"}, "PutObject": {"Relay"}, "DeleteObject": {"Maintenance"}},
    "erased/subjects/a": {"GetObject": {"Maintenance"}, "PutObject": {"Command", "Maintenance"}},
    "erased/tenants/a": {"GetObject": {"Maintenance"}, "PutObject": {"Maintenance"}},
    "events/a": {},
    "store/a": {"GetObject": EVERYONE, "PutObject": {"Maintenance"}},
}


@pytest.mark.parametrize(("parameters", "name", "arn"), BUCKETS)
def test_the_functions_the_output_and_failed_batches_follow_the_bucket_in_use(parameters, name, arn):
    stack = Resolved(**parameters)
    assert spelled(stack.variable("FOLDBOOK_BUCKET")) == spelled(stack.output("Bucket")) == name
    mapping = stack.properties("RelayFunction")["Events"]["Commits"]["Properties"]
    assert spelled(mapping["DestinationConfig"]["OnFailure"]["Destination"]) == arn
    assert stack.allowed("s3:ListBucket", arn) == EVERYONE


@pytest.mark.parametrize("key", OBJECTS)
@pytest.mark.parametrize(("parameters", "name", "arn"), BUCKETS)
def test_who_may_read_write_and_delete(parameters, name, arn, key):
    stack = Resolved(**parameters)
    found = {action: roles for action in ACTIONS if (roles := stack.allowed(f"s3:{action}", f"{arn}/{key}"))}
    assert found == OBJECTS[key]


@pytest.mark.parametrize(("parameters", "name", "arn"), BUCKETS)
def test_only_maintenance_touches_event_files(parameters, name, arn):
    stack = Resolved(**parameters, EventFiles="true")
    found = {action: stack.allowed(f"s3:{action}", f"{arn}/events/a") for action in ACTIONS}
    assert found == {**dict.fromkeys(ACTIONS, frozenset({"Maintenance"})), "DeleteObjectVersion": set()}


def test_beside_a_restored_bucket_the_stacks_own_stays_and_only_its_policy_names_it():
    stack = Resolved(RestoredBucket="copy")
    own = re.compile(r'\$\{Bucket[.}]|"Ref": "Bucket"|"Bucket\.')
    naming = {name for name in TEMPLATE["Resources"] if own.search(json.dumps(stack.properties(name)))}
    assert naming == {"BucketPolicy"}
    assert stack.properties("Bucket") == Resolved().properties("Bucket")


def test_a_change_of_bucket_is_checked():
    assert Resolved(RestoredBucket="copy").properties("DeployCheck")["RestoredBucket"] == "copy"


@pytest.mark.parametrize("value", ["*", "arn:aws:s3:::copy", "s3://copy", "copy/archive"])
def test_what_is_no_name_of_a_bucket_is_refused(value):
    with pytest.raises(ValueError, match="does not allow"):
        Resolved(RestoredBucket=value)

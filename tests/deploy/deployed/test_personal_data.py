"""Erasure and archive, through KMS and S3 under the functions' own roles."""

import gzip
import json
import time
from contextlib import suppress

HOLDER = {"name": "Ada Lovelace", "email": "ada@example.com"}


def commits(stack, stream):
    return sorted((item for item in stack.items("EventsTable") if item["s"]["S"] == stream), key=version)


def version(item):
    return int(item["v"]["N"])


def archived(stack, stream):
    s3, bucket = stack.account.client("s3"), stack.outputs["Bucket"]
    names = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket, Prefix="archive/").get("Contents", [])]
    objects = [s3.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names if f"/{stream}/" in name]
    return "".join(gzip.decompress(each).decode() for each in objects)


def age(stack, stream, days):
    """Backdates the stream's arrival mark, which the archiver counts from and the hash leaves out."""
    arrival = {"N": str(int((time.time() - days * 86_400) * 1000))}
    for item in commits(stack, stream):
        stack.account.client("dynamodb").put_item(TableName=stack.outputs["EventsTable"], Item=item | {"m": arrival})


def test_a_holder_is_stored_sealed_and_can_be_forgotten(stack, api):
    api.post("/accounts/private/open", {"currency": "EUR", "holder": HOLDER})
    api.post("/accounts/private/deposit", {"amount": 5})
    api.get("/views/account-summary?prefix=private&min_version=2")
    assert api.get("/accounts/private")["state"]["holder"] == HOLDER
    assert "$sealed" in repr(commits(stack, "account-private"))
    stored = [stack.items(table) for table in ("EventsTable", "StateTable", "ViewsTable", "KeysTable")]
    assert "Lovelace" not in repr([stored, stack.logs()])

    api.post("/subjects/account-private/forget")
    answers = [api.get(f"/accounts/private{rest}") for rest in ("", "?version=1", "/events")]
    assert "Lovelace" not in json.dumps(answers)
    assert answers[0]["state"]["balance"] == 5


def test_archived_commits_are_still_read_and_still_erasable(stack, api):
    api.post("/accounts/old/open", {"currency": "EUR", "holder": HOLDER})
    for amount in (1, 2, 4):
        api.post("/accounts/old/deposit", {"amount": amount})
    api.get("/views/account-summary?prefix=old&min_version=4")
    history = api.get("/accounts/old/events")

    stack.invoke("ArchiverFunction", {"task": "archive", "older_than_days": 1})
    assert len(commits(stack, "account-old")) == 4, "young commits were archived"
    age(stack, "account-old", days=2)
    stack.invoke("ArchiverFunction", {"task": "archive", "older_than_days": 1})

    assert [version(item) for item in commits(stack, "account-old")] == [4]
    lines = archived(stack, "account-old")
    assert [json.loads(line)["version"] for line in lines.splitlines()] == [1, 2, 3]
    assert "Lovelace" not in lines
    assert api.get("/accounts/old/events") == history
    assert "Lovelace" in json.dumps(history)

    api.post("/accounts/old/reverse-deposit", {"deposit_version": 2, "reason": "found in the archive"})
    assert api.get("/views/account-summary?prefix=old&min_version=5")["items"][0]["data"]["balance"] == 6
    api.post("/subjects/account-old/forget")
    assert "Lovelace" not in json.dumps(api.get("/accounts/old/events"))


def test_the_same_task_under_the_maintenance_role_removes_nothing(stack, api):
    api.post("/accounts/kept/open", {"currency": "EUR"})
    api.post("/accounts/kept/deposit", {"amount": 1})
    age(stack, "account-kept", days=2)
    with suppress(RuntimeError):
        stack.invoke("MaintenanceFunction", {"task": "archive", "older_than_days": 1})
    assert len(commits(stack, "account-kept")) == 2
    stack.invoke("ArchiverFunction", {"task": "archive", "older_than_days": 1})
    assert len(commits(stack, "account-kept")) == 1

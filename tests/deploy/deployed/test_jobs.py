"""Work that maintenance spreads over the jobs queue, or picks up from the bucket."""

import json

from harness.tools import ROOT
from harness.waiting import until

ACCOUNTS = {f"many{number}": number for number in range(1, 13)}


def test_a_rebuild_fans_out_and_restores_a_damaged_view(stack, api):
    for account, amount in ACCOUNTS.items():
        api.post(f"/accounts/{account}/open", {"currency": "EUR"})
        api.post(f"/accounts/{account}/deposit", {"amount": amount})
    for account in ACCOUNTS:
        api.get(f"/views/account-summary?prefix={account}&min_version=2")
    dynamodb, lambdas = stack.account.client("dynamodb"), stack.account.client("lambda")
    for item in stack.items("ViewsTable"):
        if "account-summary" in item["pk"]["S"] and "many" in item["pk"]["S"]:
            dynamodb.delete_item(TableName=stack.outputs["ViewsTable"], Key={"pk": item["pk"], "sk": item["sk"]})

    def balances():
        answers = {account: api.send("GET", f"/views/account-summary/{account}") for account in ACCOUNTS}
        return {account: answer.body["data"]["balance"] for account, answer in answers.items() if answer.status == 200}

    # With the workers held back, the job can only be waiting in the queue.
    lambdas.update_event_source_mapping(UUID=stack.ids["MaintenanceFunctionJobs"], Enabled=False)
    try:
        assert not stack.invoke("MaintenanceFunction", {"task": "rebuild", "view": "account-summary"})["finished"]
        queue = stack.account.client("sqs").get_queue_attributes(
            QueueUrl=stack.outputs["JobsQueueUrl"], AttributeNames=["ApproximateNumberOfMessages"]
        )
        assert int(queue["Attributes"]["ApproximateNumberOfMessages"]) > 1
        assert balances() == {}
    finally:
        lambdas.update_event_source_mapping(UUID=stack.ids["MaintenanceFunctionJobs"], Enabled=True)
    until("the rebuilt view", balances, ACCOUNTS.__eq__)


def test_a_batch_that_the_relay_gave_up_on_is_replayed_from_the_bucket(stack, api, subscriber):
    s3, lambdas, bucket = stack.account.client("s3"), stack.account.client("lambda"), stack.outputs["Bucket"]
    record = json.loads((ROOT / "events/relay-insert.json").read_text().replace("account-7", "account-missed"))
    lambdas.update_event_source_mapping(UUID=stack.ids["RelayFunctionCommits"], Enabled=False)
    try:
        api.post("/accounts/missed/open", {"currency": "EUR"})
        api.post("/accounts/missed/deposit", {"amount": 8})
        assert subscriber.received("account-missed") == []
        s3.put_object(Bucket=bucket, Key="aws/lambda/batch", Body=json.dumps({"payload": json.dumps(record)}))
        stack.invoke("MaintenanceFunction", {"task": "tick"})
        assert subscriber.wait_for("account-missed", 1)[0]["data"]["balance"] == 8
        assert "Contents" not in s3.list_objects_v2(Bucket=bucket, Prefix="aws/lambda/")
    finally:
        lambdas.update_event_source_mapping(UUID=stack.ids["RelayFunctionCommits"], Enabled=True)

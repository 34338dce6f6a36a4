"""Every file in events/ through `sam local invoke`, in the order of docs/sam-local.md."""

import json
import re

from harness.tools import ROOT, run

SAM_LOCAL = ROOT / "scripts/sam-local"
STORY = re.findall(r"^\| `([\w-]+)\.json`", (ROOT / "docs/sam-local.md").read_text(), re.MULTILINE)


def invoke(env, sample):
    function = f"{sample.split('-')[0].title()}Function"
    return json.loads(run(SAM_LOCAL, "invoke", function, "--event", f"events/{sample}.json", env=env))


def test_the_story_names_every_sample():
    assert sorted(STORY) == sorted(file.stem for file in (ROOT / "events").glob("*.json"))


def test_only_the_inbox_samples_come_from_a_queue_that_the_worker_binary_takes_for_the_inbox():
    variables = json.loads((ROOT / "scripts/sam-local.env.json").read_text())["Parameters"]
    own_queues = {variables[f"FOLDBOOK_{queue}_QUEUE_URL"].split("/")[-1] for queue in ("WORK", "JOBS")}
    for sample in STORY:
        for record in json.loads((ROOT / f"events/{sample}.json").read_text()).get("Records", []):
            if record["eventSource"] == "aws:sqs":
                is_for_the_inbox = record["eventSourceARN"].split(":")[-1] not in own_queues
                assert is_for_the_inbox == sample.startswith("inbox-"), sample


def test_every_sample_gets_its_answer(local):
    answers = {sample: invoke(local, sample) for sample in STORY}

    def body(sample):
        answer = answers.pop(sample)
        assert answer.get("statusCode") == 200, (sample, answer)
        return json.loads(answer["body"])

    def outcome(sample):
        answer = body(sample)
        return answer["stream"], answer["version"], [event["type"] for event in answer["events"]]

    assert outcome("command-open") == ("account-42", 1, ["AccountOpened"])
    assert outcome("command-deposit") == ("account-42", 2, ["Deposited"])
    assert outcome("command-withdraw") == ("account-42", 3, ["Withdrew"])
    assert outcome("command-reverse-deposit") == ("account-42", 4, ["DepositReversed"])
    assert re.findall(r"account-\d+", json.dumps(body("command-batch"))) == ["account-43", "account-44"]
    assert outcome("command-transfer")[:2] == ("transfer-t1", 1)
    assert outcome("command-close") == ("account-44", 2, ["AccountClosed"])
    state = body("query-account")["state"]
    assert (state["balance"], state["holder"]["name"]) == (70, "Ada Lovelace")
    body("command-forget")
    history = body("query-events")["items"]
    teller = "iam:arn:aws:sts::123456789012:assumed-role/teller/branch-7"
    assert [event["actor"] for event in history] == [teller, "jwt:grace", teller]
    assert "checkout-981" in history[2].values()
    assert "Lovelace" not in json.dumps(history)
    for sample in ("inbox-payment", "inbox-payment-from-sns", "relay-insert", "worker-timer"):
        assert answers.pop(sample) == {"batchItemFailures": []}
    assert body("query-view")["data"]["balance"] == 100
    for sample in ("maintenance-reconcile", "maintenance-rebuild"):
        assert answers.pop(sample)["finished"] is True
    # The one job is the first fill of a new store's feed.
    assert answers.pop("maintenance-tick") == {"jobs": 1}
    assert answers.pop("archiver-archive") == {"commits": 0, "finished": True}
    assert not answers, "these answers are not checked"

    published = [json.loads(line)["data"] for line in run(SAM_LOCAL, "published", env=local).splitlines()]
    assert [each["balance"] for each in published if each["account"] == "7"] == [100]
    assert [each["balance"] for each in published if each["account"] == "42"][:5] == [100, 70, -30, 220, 260]

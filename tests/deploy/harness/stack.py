"""The built template, deployed to an emulated account by the real `sam deploy`."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from botocore.credentials import Credentials

from harness.ministack import Account, allowing
from harness.template import TEMPLATE, Resolved, resources
from harness.tools import BUILD, FOLDBOOK, environment, run
from harness.waiting import until


class Stack:
    def __init__(self, account: Account, name: str, build: Path = BUILD, /, **parameters: str) -> None:
        self.build = build
        self.program = FOLDBOOK
        self.account = account
        self.name = name
        self.parameters: dict[str, str] = {}
        self.deploy(**parameters)

    def deploy(self, **changed: str) -> None:
        """A parameter that no deploy has named keeps its value."""
        self.parameters |= changed
        overrides = [f"{name}={value}" for name, value in self.parameters.items()]
        run(
            *("sam", "deploy", "--template-file", self.build / "template.yaml", "--stack-name", self.name),
            *("--resolve-s3", "--capabilities", "CAPABILITY_IAM", "--no-confirm-changeset", "--no-progressbar"),
            *(["--parameter-overrides", *overrides] if overrides else []),
            env=environment(self.account.endpoint, self.account.region) | {"SAM_CLI_POLL_DELAY": "0.5"},
        )
        self.refresh()

    def status(self) -> str:
        return str(
            self.account.client("cloudformation").describe_stacks(StackName=self.name)["Stacks"][0]["StackStatus"]
        )

    def refresh(self) -> None:
        """Reads the stack again after an update or a rollback, and corrects what ministack has got wrong in it."""
        cloudformation = self.account.client("cloudformation")
        outputs = cloudformation.describe_stacks(StackName=self.name)["Stacks"][0]["Outputs"]
        made = cloudformation.list_stack_resources(StackName=self.name)["StackResourceSummaries"]
        self.outputs: dict[str, str] = {output["OutputKey"]: output["OutputValue"] for output in outputs}
        self.ids: dict[str, str] = {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in made}
        self.url = f"{self.account.endpoint}/_aws/execute-api/{self.ids['Api']}/$default"
        self._mend_topic()
        self._mend_mappings()
        self._mend_cors()
        self._mend_backups()
        self._mend_live()
        # The bucket's policy only refuses plain HTTP, which is all that this endpoint speaks.
        self.account.client("s3").delete_bucket_policy(Bucket=self.outputs["Bucket"])

    def _mend_topic(self) -> None:
        """Makes up for where ministack's SNS differs from AWS's. It grants nothing that AWS would not."""
        sns, iam, topic = self.account.client("sns"), self.account.client("iam"), self.outputs["TopicArn"]
        # Its CloudFormation drops FifoTopic, and lets anyone publish.
        fifo = json.dumps(TEMPLATE["Resources"]["Topic"]["Properties"]["FifoTopic"])
        sns.set_topic_attributes(TopicArn=topic, AttributeName="FifoTopic", AttributeValue=fifo)
        nobody = json.dumps({"Version": "2012-10-17", "Statement": []})
        sns.set_topic_attributes(TopicArn=topic, AttributeName="Policy", AttributeValue=nobody)
        # It checks PublishBatch as an action of its own, where AWS checks sns:Publish.
        for name, role in self.ids.items():
            if name.endswith("Role") and self.may(name, "sns:Publish", topic):
                iam.put_role_policy(
                    RoleName=role, PolicyName="publish-batch", PolicyDocument=allowing("sns:PublishBatch", topic)
                )

    def _mend_mappings(self) -> None:
        """ministack keeps a Number parameter as text, and then fails to compare it in its pollers."""
        lambdas = self.account.client("lambda")
        queues = ["InboxFunctionMessages", "MaintenanceFunctionJobs", "WorkerFunctionWork"]
        for uuid in filter(None, map(self.ids.get, queues)):
            if limit := lambdas.get_event_source_mapping(UUID=uuid).get("ScalingConfig", {}).get("MaximumConcurrency"):
                lambdas.update_event_source_mapping(UUID=uuid, ScalingConfig={"MaximumConcurrency": int(limit)})
        relay = lambdas.get_event_source_mapping(UUID=self.ids["RelayFunctionCommits"])
        numbers = ["BatchSize", "MaximumBatchingWindowInSeconds", "ParallelizationFactor"]
        lambdas.update_event_source_mapping(UUID=relay["UUID"], **{name: int(relay[name]) for name in numbers})

    def _mend_cors(self) -> None:
        """ministack's CloudFormation stores the template's CORS settings in a spelling that its gateway cannot read."""
        cors = Resolved(**self.parameters).properties("Api").get("CorsConfiguration")
        if cors:
            self.account.client("apigatewayv2").update_api(ApiId=self.ids["Api"], CorsConfiguration=cors)

    def _mend_backups(self) -> None:
        """ministack's CloudFormation drops point-in-time recovery."""
        for name, table in resources("AWS::DynamoDB::Table").items():
            asked = table["Properties"].get("PointInTimeRecoverySpecification", {})
            self.set_recovery(name, asked.get("PointInTimeRecoveryEnabled", False))

    def _mend_live(self) -> None:
        """ministack gives a WebSocket API a host name under localhost. Its path leads there with no lookup."""
        if "LiveApi" not in self.ids:
            return
        self.live_url = f"{self.account.endpoint}/_aws/execute-api/{self.ids['LiveApi']}/live"
        lambdas = self.account.client("lambda")
        for function in (self.ids["QueryFunction"], self.ids["WorkerFunction"]):
            variables = lambdas.get_function_configuration(FunctionName=function)["Environment"]["Variables"]
            if self.ids["LiveApi"] not in variables["FOLDBOOK_LIVE_URL"]:
                raise AssertionError(f"{function} is not told of the WebSocket API")
            mended = variables | {"FOLDBOOK_LIVE_URL": self.live_url}
            lambdas.update_function_configuration(FunctionName=function, Environment={"Variables": mended})

    def set_recovery(self, table: str, is_on: bool) -> None:
        self.account.client("dynamodb").update_continuous_backups(
            TableName=self.ids[table], PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": is_on}
        )

    def foldbook(self, *arguments: str, through: str | None = None) -> subprocess.CompletedProcess[str]:
        """Runs an operator's command on this stack, maybe through a proxy."""
        command: list[str | Path] = [self.program, *arguments, "--stack", self.name]
        env = environment(through or self.account.endpoint, self.account.region)
        return subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=300)

    def faults(self, check: str, through: str | None = None) -> list[dict[str, str]]:
        """The cause and the mend of each failure of one of `doctor`'s checks of settings."""
        done = self.foldbook("doctor", "--json", "--skip", "append,view,topic,queue,key,bucket,roles", through=through)
        found = [each for each in json.loads(done.stdout or "{}").get("findings", []) if each["check"] == check]
        if not found:
            raise AssertionError(f"doctor did not make the check {check}: {done.stdout}{done.stderr}")
        return [each["fault"] for each in found if each["fault"]]

    def may(self, role: str, action: str, resource: str) -> bool:
        """Whether the role with this logical id is allowed the action."""
        iam = self.account.client("iam")
        arn = iam.get_role(RoleName=self.ids[role])["Role"]["Arn"]
        answer = iam.simulate_principal_policy(PolicySourceArn=arn, ActionNames=[action], ResourceArns=[resource])
        return bool(answer["EvaluationResults"][0]["EvalDecision"] == "allowed")

    @contextmanager
    def without(self, function: str) -> Iterator[None]:
        """Keeps a function from running."""
        lambdas = self.account.client("lambda")
        lambdas.put_function_concurrency(FunctionName=self.ids[function], ReservedConcurrentExecutions=0)
        try:
            yield
        finally:
            lambdas.delete_function_concurrency(FunctionName=self.ids[function])

    def caller(self, user: str) -> Credentials:
        """A new IAM user who may call this stack's API and do nothing else."""
        return self.account.user(user, "execute-api:Invoke", self.outputs["ApiArn"] + "/*")

    def invoke(self, function: str, payload: Any) -> Any:
        answer = self.account.client("lambda").invoke(FunctionName=self.ids[function], Payload=json.dumps(payload))
        body = json.load(answer["Payload"])
        if "FunctionError" in answer:
            raise RuntimeError(f"{function} failed: {body}")
        return body

    def run_job(self, task: dict[str, str]) -> str:
        """Starts a rebuild or a reconcile on Lambda, and gives its id once no job is left."""
        job = str(self.invoke("MaintenanceFunction", task)["job"])
        until(f"job {job}", lambda: self.invoke("MaintenanceFunction", {"task": "tick"}), lambda tick: not tick["jobs"])
        return job

    def items(self, table: str) -> list[dict[str, Any]]:
        pages = self.account.client("dynamodb").get_paginator("scan").paginate(TableName=self.outputs[table])
        return [item for page in pages for item in page["Items"]]

    def logs(self) -> list[str]:
        reader = self.account.client("logs").get_paginator("filter_log_events")
        pages = reader.paginate(logGroupName=self.outputs["FunctionLogGroup"])
        return [line for page in pages for event in page["events"] for line in event["message"].splitlines()]

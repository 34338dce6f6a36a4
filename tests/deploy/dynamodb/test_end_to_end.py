"""A few topics of the Rust end-to-end tests on a DynamoDB that they did not start, as users run them."""

import os
import re
import subprocess
from pathlib import Path

from harness.ministack import ministack
from harness.tools import ROOT

# Between them they have paused clocks, counts of the items read, transactions, streams, indexes and stored fixtures.
TOPICS = [
    "writing::commands::",
    "writing::batches::",
    "aws_limits::a_transaction",
    "messaging::lanes::a_near_timer",
    "history::long_reads::a_feed_page_reads",
    "stored_format::",
    "emulator::a_second_user",
]
# It repeats one migration for each of its calls, which takes longer than all the others together.
SKIPPED = "wherever_a_migration_is_killed"
COUNTS = re.compile(r"FOLDBOOK_TEST_DYNAMODB: (\d+) tests used that DynamoDB, and (\d+) needed the embedded database")


def test_topics_pass_on_ministack_and_the_run_counts_each_database(tmp_path: Path) -> None:
    with ministack(tmp_path, checks_callers=False) as account:
        done = subprocess.run(
            ["cargo", "test", "--workspace", "--locked", "--test", "e2e", "--", *TOPICS, f"--skip={SKIPPED}"],
            cwd=ROOT,
            env={**os.environ, "FOLDBOOK_TEST_DYNAMODB": account.endpoint},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    assert done.returncode == 0, done.stdout
    for topic in TOPICS:
        assert f"test {topic}" in done.stdout, f"{topic} names no test"
    counts = COUNTS.search(done.stdout)
    assert counts and int(counts[1]) > 0 and int(counts[2]) > 0, done.stdout

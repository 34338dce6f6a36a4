//! Which function attempts what, and in which order.

use super::{findings::Check, functions::Function};
use foldbook::audit::{Attempt, Way};

/// One attempt, and the functions that make it.
pub(super) struct Step {
    pub check: Check,
    pub attempt: Attempt,
    pub by: &'static [Function],
    /// An attempt of an earlier round that some function must have succeeded in.
    pub after: Option<Attempt>,
    /// What they are to do, as in "publish".
    pub deed: &'static str,
    /// What its role must have for that, or must lack.
    pub needs: &'static str,
}

use Function::{Archiver, Command, Inbox, Maintenance, Query, Relay, Worker};

const ALL: &[Function] = &Function::ALL;
const WRITERS: &[Function] = &[Command, Relay, Inbox, Worker, Maintenance];
const CONSUMERS: &[Function] = &[Relay, Worker, Maintenance];

const fn step(check: Check, attempt: Attempt, by: &'static [Function], deed: &'static str) -> Step {
    Step { check, attempt, by, after: None, deed, needs: "" }
}

impl Step {
    const fn needs(self, needs: &'static str) -> Self {
        Self { needs, ..self }
    }

    const fn after(self, earlier: Attempt) -> Self {
        Self { after: Some(earlier), ..self }
    }
}

/// It writes nothing, and shows which code each function runs.
pub(super) const GREETING: &[Step] = &[step(Check::Read, Attempt::Read, ALL, "read the tables")
    .needs("dynamodb:Query and GetItem on the events, state and keys tables")];

pub(super) const WRITING: &[Step] = &[
    step(Check::Append, Attempt::Append, &[Command], "append").needs("dynamodb:PutItem on the events table"),
    step(Check::View, Attempt::WriteView, &[Relay], "write a row").needs("dynamodb:PutItem on the views table"),
    step(Check::Bucket, Attempt::WriteBucket, &[Archiver], "write to the archive").needs("s3:PutObject on archive/*"),
    step(Check::Key, Attempt::MakeKey, WRITERS, "make a data key")
        .needs("kms:GenerateDataKey on an enabled key, and dynamodb:PutItem and DeleteItem on the keys table"),
    step(Check::Topic, Attempt::Publish, CONSUMERS, "publish").needs("sns:Publish on the topic"),
    step(Check::Queue, Attempt::CallWorker, CONSUMERS, "call a worker").needs("sqs:SendMessage on the work queue"),
    step(Check::Queue, Attempt::CallJob, &[Maintenance], "queue a job").needs("sqs:SendMessage on the jobs queue"),
];

pub(super) const FOLLOWING: &[Step] = &[
    step(Check::Conflict, Attempt::Conflict, WRITERS, "lose a second append of that version")
        .after(Attempt::Append)
        .needs("dynamodb:PutItem on the events table"),
    step(Check::Transaction, Attempt::Transaction, WRITERS, "check conditions in a transaction")
        .needs("dynamodb:ConditionCheckItem on the events, keys and state tables"),
    step(Check::State, Attempt::Receive, &[Command, Inbox], "record a message")
        .needs("dynamodb:PutItem on the state table"),
    step(Check::State, Attempt::Consume, CONSUMERS, "save positions and rows, and find due work")
        .needs("all of the template's ConsumePolicy"),
    step(Check::State, Attempt::Archive, &[Archiver], "find old commits, and index them")
        .needs("dynamodb:Scan on the events table, and PutItem on the state table"),
    step(Check::Bucket, Attempt::KeepBatch, &[Relay], "keep a failed batch").needs("s3:PutObject on the bucket"),
    step(Check::Bucket, Attempt::ReplayBatch, &[Maintenance], "replay a failed batch")
        .needs("s3:ListBucket, and GetObject and DeleteObject on aws/lambda/*"),
    step(Check::Roles, Attempt::DenyChange, ALL, "be denied changing a commit")
        .needs("no dynamodb:UpdateItem and no BatchWriteItem on the events table"),
    step(Check::View, Attempt::ReadView, &[Command, Query], "read that row")
        .after(Attempt::WriteView)
        .needs("dynamodb:GetItem and Query on the views table and its index listed"),
    step(Check::Key, Attempt::OpenKey, ALL, "unwrap a data key")
        .after(Attempt::MakeKey)
        .needs("kms:Decrypt on the key"),
    step(Check::Bucket, Attempt::ReadBucket, ALL, "read from the archive")
        .after(Attempt::WriteBucket)
        .needs("s3:GetObject on archive/*"),
    step(Check::Roles, Attempt::DenyAppend, &[Query, Archiver], "be denied an append")
        .needs("no dynamodb:PutItem on the events table"),
    step(
        Check::Roles,
        Attempt::DenyDelete,
        &[Command, Query, Relay, Inbox, Worker, Maintenance],
        "be denied deleting a commit",
    )
    .needs("no dynamodb:DeleteItem on the events table"),
];

pub(super) const CLEARING: &[Step] = &[step(Check::Cleanup, Attempt::Delete, &[Archiver], "delete the probe")
    .needs("dynamodb:DeleteItem on the events table")];

/// A trigger that must bring the probe to its function.
pub(super) struct Journey {
    pub check: Check,
    pub way: Way,
    /// The attempt that sends it off. With none, the doctor does.
    pub start: Option<Attempt>,
    pub to: Function,
    pub through: &'static str,
}

pub(super) const JOURNEYS: [Journey; 4] = [
    Journey {
        check: Check::Relay,
        way: Way::Stream,
        start: Some(Attempt::Append),
        to: Relay,
        through: "the table's stream",
    },
    Journey {
        check: Check::Queue,
        way: Way::WorkQueue,
        start: Some(Attempt::CallWorker),
        to: Worker,
        through: "the work queue",
    },
    Journey {
        check: Check::Queue,
        way: Way::JobsQueue,
        start: Some(Attempt::CallJob),
        to: Maintenance,
        through: "the jobs queue",
    },
    Journey { check: Check::Queue, way: Way::InboxQueue, start: None, to: Inbox, through: "the inbox queue" },
];

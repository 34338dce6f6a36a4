//! Stand-ins for the AWS services that Foldbook uses, reached through the real SDK clients.

mod clock;
mod dynamodb;
mod emulator;
mod erasure;
mod folder;
mod forward;
mod half_made;
mod holder;
mod kms;
mod layout;
mod loopback;
mod master_key;
mod private;
mod reply;
mod s3;
mod secret;
mod services;
mod shards;
mod sns;
mod sockets;
mod sqs;
mod tables;

pub(crate) use clock::Clock;
pub use emulator::{Emulator, sdk_config};
pub use folder::Folder;
pub use forward::Forward;
pub(crate) use layout::CHECKPOINT;
pub use layout::PUBLISHED;
pub(crate) use loopback::refuse_foreign_but;
pub use loopback::{listen, refuse_foreign};
pub(crate) use private::{create_folder, write_whole};
pub(crate) use secret::Secret;
pub use shards::{Checkpoint, ShardReader};
pub use sockets::{LIVE_PATH, Socket, Sockets};
pub use tables::create_missing_tables;

/// What the local tables' names start with: `foldbook-events`, `-state`, `-views` and `-keys`.
pub const TABLE_PREFIX: &str = "foldbook";
/// The local bucket.
pub const BUCKET: &str = "foldbook";
/// The local topic.
pub const TOPIC: &str = "arn:aws:sns:local:000000000000:foldbook.fifo";
/// The local work queue. While no `dev` reads it, its work waits for the next one.
pub const WORK_QUEUE: &str = "http://127.0.0.1:1/000000000000/work";
/// Where live notices are posted. It is never dialled.
const LIVE_URL: &str = "http://127.0.0.1:1";
/// The local KMS key.
pub const KMS_KEY: &str = "local";

/// The names of a local stack whose tables start with `table_prefix`. It has no jobs queue, so
/// rebuilds run in the process that asks for them.
pub fn resources(table_prefix: &str) -> foldbook::Resources {
    let mut resources = foldbook::Resources::default();
    resources.events_table = format!("{table_prefix}-events");
    resources.state_table = format!("{table_prefix}-state");
    resources.views_table = format!("{table_prefix}-views");
    resources.keys_table = format!("{table_prefix}-keys");
    resources.topic_arn = TOPIC.into();
    resources.work_queue_url = WORK_QUEUE.into();
    resources.live_url = Some(LIVE_URL.into());
    resources.bucket = BUCKET.into();
    resources.kms_key = KMS_KEY.into();
    resources.feed_partitions = 1;
    resources
}

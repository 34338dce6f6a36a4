//! A FIFO topic whose one subscriber is a file.

use super::{
    private,
    reply::{Reply, disk_failure, element, error_element, xml},
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};
use tokio::time::Instant;

const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(5 * 60);
const MAX_ENTRIES: usize = 10;
const MAX_BATCH_BYTES: usize = 256 * 1024;

pub(super) struct Topic {
    file: PathBuf,
    recent: Mutex<Recent>,
}

/// The deduplication ids of the last five minutes.
#[derive(Default)]
struct Recent {
    ids: BTreeSet<String>,
    by_age: VecDeque<(Instant, String)>,
}

struct Entry<'a> {
    id: &'a str,
    message: &'a str,
    deduplication_id: &'a str,
}

/// An error's code and message.
type Rejection = (&'static str, String);

impl Topic {
    pub(super) fn new(folder: &Path) -> Self {
        Self { file: folder.join(super::PUBLISHED), recent: Mutex::default() }
    }

    pub(super) fn answer(&self, body: &[u8]) -> Reply {
        let form: BTreeMap<String, String> = form_urlencoded::parse(body).into_owned().collect();
        match entries(&form).and_then(|entries| self.publish(&entries)) {
            Ok(members) => xml(
                200,
                format!(
                    "<PublishBatchResponse><PublishBatchResult><Successful>{members}</Successful><Failed/>\
                     </PublishBatchResult></PublishBatchResponse>"
                ),
            ),
            Err((code, message)) => xml(
                if code == "InternalError" { 500 } else { 400 },
                format!("<ErrorResponse>{}</ErrorResponse>", error_element(code, &message)),
            ),
        }
    }

    fn publish(&self, entries: &[Entry]) -> Result<String, Rejection> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        while let Some((_, id)) = recent.by_age.pop_front_if(|(sent, _)| now - *sent >= DEDUPLICATION_WINDOW) {
            recent.ids.remove(&id);
        }
        let mut members = String::new();
        for entry in entries {
            if !recent.ids.contains(entry.deduplication_id) {
                self.append(entry.message).map_err(|error| ("InternalError", disk_failure(&self.file, &error)))?;
                recent.ids.insert(entry.deduplication_id.to_owned());
                recent.by_age.push_back((now, entry.deduplication_id.to_owned()));
            }
            let id = element("Id", entry.id);
            let message_id = element("MessageId", entry.deduplication_id);
            members += &format!("<member>{id}{message_id}</member>");
        }
        Ok(members)
    }

    fn append(&self, message: &str) -> io::Result<()> {
        // In JSON a raw line break can only be white space.
        let line = message.replace(['\r', '\n'], " ") + "\n";
        let mut file = private::file().read(true).write(true).create(true).truncate(false).open(&self.file)?;
        // A full disk or a crash can leave half a line. It was never acknowledged, so it is sent again.
        let end = end_of_last_line(&mut file)?;
        if end < file.metadata()?.len() {
            file.set_len(end)?;
        }
        file.seek(SeekFrom::Start(end))?;
        file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(end)))
    }
}

/// The offset just after the file's last line break, or 0.
fn end_of_last_line(file: &mut File) -> io::Result<u64> {
    let mut block = [0; 512];
    let mut end = file.metadata()?.len();
    while end > 0 {
        let start = file.seek(SeekFrom::Start(end.saturating_sub(block.len() as u64)))?;
        let block = &mut block[..(end - start) as usize];
        file.read_exact(block)?;
        if let Some(index) = block.iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Reads a `PublishBatch` request, and refuses what SNS refuses.
fn entries(form: &BTreeMap<String, String>) -> Result<Vec<Entry<'_>>, Rejection> {
    if form.get("Action").is_none_or(|action| action != "PublishBatch") {
        return Err(("InvalidAction", "of SNS, only PublishBatch is emulated".into()));
    }
    let mut entries = Vec::new();
    for number in 1.. {
        let field = |name: &str| form.get(&format!("PublishBatchRequestEntries.member.{number}.{name}"));
        let Some(id) = field("Id") else { break };
        let fifo_id = |name: &str| {
            field(name)
                .filter(|id| (1..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic()))
                .ok_or(("InvalidParameter", format!("{name} must be 1 to 128 ASCII characters with no space")))
        };
        fifo_id("MessageGroupId")?;
        let message = field("Message").ok_or(("InvalidParameter", "an entry has no Message".to_owned()))?;
        entries.push(Entry { id, message, deduplication_id: fifo_id("MessageDeduplicationId")? });
    }
    let counted = |name: &str| name.ends_with(".Message") || name.contains(".MessageAttributes.");
    let bytes: usize = form.iter().filter(|(name, _)| counted(name)).map(|(_, value)| value.len()).sum();
    match entries.len() {
        0 => Err(("EmptyBatchRequest", "the batch has no entries".into())),
        count if count > MAX_ENTRIES => Err(("TooManyEntriesInBatchRequest", format!("{count} entries are over 10"))),
        _ if bytes > MAX_BATCH_BYTES => Err(("BatchRequestTooLong", format!("{bytes} bytes are over 256 KiB"))),
        _ => Ok(entries),
    }
}

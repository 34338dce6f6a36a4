//! Buckets as folders, addressed in path style.

use super::{
    layout::BUCKETS,
    private::{self, DRAFT, write_whole},
    reply::{Reply, disk_failure, element, error_element, reply, xml},
};
use axum::{body::Bytes, http::Request};
use percent_encoding::percent_decode_str;
use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

const MAX_KEYS: usize = 1000;
/// Ends each object's file name, so that the keys `a` and `a/b` can both exist.
const SUFFIX: &str = "=";
/// The longest name that common file systems take.
const MAX_NAME: usize = 255;
/// Ends the name of a folder that stands for the start of a segment which is too long for one name.
const CONTINUED: &str = "+";
/// How much of such a segment each name holds. Escaping can make three characters of a byte.
const PIECE_BYTES: usize = 80;

pub(super) struct Buckets {
    root: Mutex<PathBuf>,
}

impl Buckets {
    pub(super) fn new(folder: &Path) -> Self {
        Self { root: Mutex::new(folder.join(BUCKETS)) }
    }

    pub(super) fn answer(&self, request: &Request<Bytes>) -> Reply {
        // One call at a time makes a conditional put atomic.
        let root = self.root.lock().unwrap_or_else(PoisonError::into_inner);
        let path = percent_decode_str(request.uri().path().trim_start_matches('/')).decode_utf8_lossy();
        let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
        let bucket = root.join(segment_path(bucket, MAX_NAME));
        let file = bucket.join(object_path(key));
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes()).into_owned().collect();
        let has = |header: &str| request.headers().contains_key(header);
        let partial = has("range") || has("x-amz-decoded-content-length") || query.contains_key("delimiter");
        let answer = match (request.method().as_str(), key.is_empty()) {
            _ if partial => Ok(error(501, "NotImplemented", "ranges, chunked bodies and delimiters are not emulated")),
            ("GET", true) => list(&bucket, &query),
            ("GET", false) => fs::read(&file).map(|object| reply(200, "application/octet-stream", object)),
            ("PUT", false) if has("if-none-match") && file.exists() => {
                Ok(error(412, "PreconditionFailed", "the object exists"))
            }
            ("PUT", false) => private::create_folder(file.parent().unwrap_or(&bucket))
                .and_then(|()| write_whole(&file, request.body()))
                .map(|()| xml(200, String::new())),
            ("DELETE", false) => match fs::remove_file(&file) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
                _ => Ok(xml(204, String::new())),
            },
            _ => Ok(error(501, "NotImplemented", "of S3, only Put, Get, Delete and listing are emulated")),
        };
        answer.unwrap_or_else(|cause| match cause.kind() {
            ErrorKind::NotFound => error(404, "NoSuchKey", "the key does not exist"),
            _ => error(500, "InternalError", &disk_failure(&file, &cause)),
        })
    }
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    xml(status, error_element(code, message))
}

/// Where an object lies in its bucket's folder.
fn object_path(key: &str) -> String {
    let mut segments = key.split('/');
    let last = segments.next_back().unwrap_or_default();
    let folders: String = segments.map(|segment| segment_path(segment, MAX_NAME) + "/").collect();
    folders + &segment_path(last, MAX_NAME - SUFFIX.len() - DRAFT.len()) + SUFFIX
}

/// One segment of a key as a name of at most `room` bytes, or else as nested names.
fn segment_path(segment: &str, room: usize) -> String {
    let whole = file_name(segment.as_bytes());
    if whole.len() <= room {
        return whole;
    }
    segment.as_bytes().chunks(PIECE_BYTES).map(file_name).collect::<Vec<_>>().join(&format!("{CONTINUED}/"))
}

/// Bytes of a key as a file name. It cannot leave its folder, and names that differ in letter
/// case stay apart on file systems that ignore case.
fn file_name(bytes: &[u8]) -> String {
    if bytes.is_empty() {
        return "%".into();
    }
    let escape = |(index, byte): (usize, u8)| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
        b'.' if index > 0 => ".".into(),
        _ => format!("%{byte:02X}"),
    };
    bytes.iter().copied().enumerate().map(escape).collect()
}

/// The key, or the start of the keys, that a path in a bucket's folder stands for.
fn key_of(path: &str) -> String {
    let joined = path.replace(&format!("{CONTINUED}/"), "");
    let segment = |name| if name == "%" { "".into() } else { percent_decode_str(name).decode_utf8_lossy() };
    joined.split('/').map(segment).collect::<Vec<_>>().join("/")
}

fn list(bucket: &Path, query: &BTreeMap<String, String>) -> io::Result<Reply> {
    let parameter = |name: &str| query.get(name).map(String::as_str);
    let after = parameter("continuation-token").or(parameter("start-after")).unwrap_or("");
    let limit = parameter("max-keys").and_then(|text| text.parse().ok()).unwrap_or(MAX_KEYS).min(MAX_KEYS);
    let mut sizes = BTreeMap::new();
    if bucket.exists() {
        walk(bucket, "", parameter("prefix").unwrap_or(""), &mut sizes)?;
    }
    let mut rest = sizes.iter().filter(|(key, _)| key.as_str() > after);
    let page: Vec<_> = rest.by_ref().take(limit).collect();
    let next = rest.next().and(page.last()).map(|(key, _)| element("NextContinuationToken", key));
    let mut body = format!("<KeyCount>{}</KeyCount><IsTruncated>{}</IsTruncated>", page.len(), next.is_some());
    body.extend(next);
    // No older version is kept here, so each object is its own only version.
    let (root, entry) = if query.contains_key("versions") {
        ("ListVersionsResult", "Version")
    } else {
        ("ListBucketResult", "Contents")
    };
    body.extend(
        page.iter().map(|(key, size)| format!("<{entry}>{}<Size>{size}</Size></{entry}>", element("Key", key))),
    );
    Ok(xml(200, format!("<{root}>{body}</{root}>")))
}

/// Collects the sizes of the objects that match `prefix` under `folder`, whose path in the bucket is `above`.
fn walk(folder: &Path, above: &str, prefix: &str, sizes: &mut BTreeMap<String, u64>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            let below = format!("{above}{name}/");
            let start = key_of(&below);
            // A piece of a segment can end inside a character, so it cannot be compared.
            if name.ends_with(CONTINUED) || start.starts_with(prefix) || prefix.starts_with(&start) {
                walk(&entry.path(), &below, prefix, sizes)?;
            }
        } else if let Some(name) = name.strip_suffix(SUFFIX) {
            let key = key_of(&format!("{above}{name}"));
            if key.starts_with(prefix) {
                sizes.insert(key, entry.metadata()?.len());
            }
        }
    }
    Ok(())
}

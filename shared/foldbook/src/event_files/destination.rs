//! Where event files go: a bucket's prefix here, or a folder in the command line.

use super::names::OWN_PREFIX;
use crate::{aws::Aws, error::Error, handles::Handles};

const NAMES_A_PAGE: usize = 1000;

/// Folders of files.
pub trait Destination: Sync {
    /// The names of the files in a folder, which need not exist.
    fn list(&self, folder: &str) -> impl Future<Output = Result<Vec<String>, Error>> + Send;
    /// The whole of a file.
    fn read(&self, folder: &str, name: &str) -> impl Future<Output = Result<Vec<u8>, Error>> + Send;
    /// Makes a file appear whole, unless one has its name. Says whether it did.
    fn create(&self, folder: &str, name: &str, bytes: &[u8]) -> impl Future<Output = Result<bool, Error>> + Send;
    /// A file that is gone already is no failure.
    fn delete(&self, folder: &str, name: &str) -> impl Future<Output = Result<(), Error>> + Send;

    /// Whether it belongs to the store, so that no other's files can be meant to stay there.
    fn is_the_stores_own(&self) -> bool {
        false
    }
}

/// A place in S3.
pub struct BucketPrefix {
    aws: Aws,
    /// Empty, or it ends in a slash.
    prefix: String,
    is_own: bool,
}

impl BucketPrefix {
    pub(super) fn own(handles: &Handles) -> Self {
        Self { aws: Aws::clone(&handles.aws), prefix: OWN_PREFIX.into(), is_own: true }
    }

    pub(super) fn named(handles: &Handles, bucket: &str, prefix: &str) -> Result<Self, Error> {
        let prefix: String = prefix.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
        if bucket != handles.aws.resources.bucket {
            return Ok(Self { aws: handles.aws.on_bucket(bucket), prefix, is_own: false });
        }
        if prefix != OWN_PREFIX {
            let reason = "only there does remove-tenant find them";
            return Err(Error::Invalid(format!(
                "in the stack's own bucket, give s3://{bucket}/{OWN_PREFIX}: {reason}"
            )));
        }
        Ok(Self::own(handles))
    }

    fn key(&self, folder: &str, name: &str) -> String {
        format!("{}{folder}/{name}", self.prefix)
    }
}

impl Destination for BucketPrefix {
    async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let start = self.key(folder, "");
        let mut keys = Vec::<String>::new();
        loop {
            let page = self.aws.list_objects_after(&start, keys.last().cloned(), NAMES_A_PAGE).await?;
            if page.is_empty() {
                return Ok(keys.iter().filter_map(|key| key.strip_prefix(&start)).map(Into::into).collect());
            }
            keys.extend(page);
        }
    }

    async fn read(&self, folder: &str, name: &str) -> Result<Vec<u8>, Error> {
        let gone = || Error::Unavailable(format!("another run has deleted {folder}/{name}"));
        self.aws.get_object(&self.key(folder, name)).await?.ok_or_else(gone)
    }

    async fn create(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<bool, Error> {
        Ok(self.aws.create_object(&self.key(folder, name), bytes).await?)
    }

    async fn delete(&self, folder: &str, name: &str) -> Result<(), Error> {
        Ok(self.aws.delete_object(&self.key(folder, name)).await?)
    }

    fn is_the_stores_own(&self) -> bool {
        self.is_own
    }
}

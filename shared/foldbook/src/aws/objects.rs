//! The objects in the deployment's bucket.

use super::{concurrency::all_of, handle::Aws};
use crate::{
    encoding::json_text,
    failure::{Failure, Result},
};
use aws_sdk_s3::{error::SdkError, primitives::ByteStream};
use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

impl Aws {
    pub(crate) async fn get_object(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let request = self.s3().get_object().bucket(self.bucket()).key(name);
        let fetch = || async {
            let body = request.clone().send().await?.body.collect().await;
            body.map(|body| body.to_vec()).map_err(SdkError::timeout_error)
        };
        match self.call("GetObject", fetch).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(failed) if failed.answer.as_ref().is_some_and(|answer| answer.is_no_such_key()) => Ok(None),
            Err(failed) => Err(failed.into()),
        }
    }

    pub(crate) async fn put_object(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let request = || self.s3().put_object().bucket(self.bucket()).key(name);
        self.call("PutObject", || request().body(ByteStream::from(bytes.to_vec())).send()).await?;
        Ok(())
    }

    /// Puts an object unless one has its name, and says whether it did.
    pub(crate) async fn create_object(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let request = || self.s3().put_object().bucket(self.bucket()).key(name).if_none_match("*");
        match self.call("PutObject", || request().body(ByteStream::from(bytes.to_vec())).send()).await {
            Ok(_) => Ok(true),
            Err(failed) => match failed.answer.as_ref().and_then(|answer| answer.meta().code()) {
                Some("PreconditionFailed" | "ConditionalRequestConflict") => Ok(false),
                _ => Err(failed.into()),
            },
        }
    }

    pub(crate) async fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let unread = |error| Failure::inner(format!("the object {name} does not read: {error}"));
        self.get_object(name).await?.map(|bytes| serde_json::from_slice(&bytes).map_err(unread)).transpose()
    }

    pub(crate) async fn put_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.put_object(name, json_text(value)?.as_bytes()).await
    }

    pub(crate) async fn delete_object(&self, name: &str) -> Result<()> {
        let request = self.s3().delete_object().bucket(self.bucket()).key(name);
        self.call("DeleteObject", || request.clone().send()).await?;
        Ok(())
    }

    /// Deletes every version of the objects that start with `prefix`, and says how many those were.
    pub(crate) async fn delete_objects_for_good(&self, prefix: &str) -> Result<u64> {
        let bucket = self.bucket();
        let mut deleted = 0;
        loop {
            let request = self.s3().list_object_versions().bucket(bucket).prefix(prefix);
            let listed = self.call("ListObjectVersions", || request.clone().send()).await?;
            let markers = listed.delete_markers().iter().map(|marker| (marker.key.clone(), marker.version_id.clone()));
            let versions = listed.versions().iter().map(|version| (version.key.clone(), version.version_id.clone()));
            let mut deletes = Vec::new();
            for (name, version) in versions.chain(markers) {
                let request = self.s3().delete_object().bucket(bucket).set_key(name).set_version_id(version);
                deletes.push(async move { Ok(self.call("DeleteObject", || request.clone().send()).await?) }.boxed());
            }
            match all_of(deletes).await?.len() {
                0 => return Ok(deleted),
                count => deleted += count as u64,
            }
        }
    }

    /// The names of up to `limit` (at most 1,000) objects that start with `prefix`.
    pub(crate) async fn list_objects(&self, prefix: &str, limit: usize) -> Result<Vec<String>> {
        self.list_objects_after(prefix, None, limit).await
    }

    /// The same from after a name, in order.
    pub(crate) async fn list_objects_after(
        &self,
        prefix: &str,
        after: Option<String>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let request = self.s3().list_objects_v2().bucket(self.bucket()).prefix(prefix);
        let request = request.set_start_after(after).max_keys(limit.min(1000) as i32);
        let listed = self.call("ListObjectsV2", || request.clone().send()).await?;
        Ok(listed.contents.unwrap_or_default().into_iter().filter_map(|object| object.key).collect())
    }
}

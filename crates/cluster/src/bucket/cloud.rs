//! A prefix in a cloud's bucket.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStoreExt};
use tokio::runtime::Handle;
use wire::platform::{Bucket, LISTED_AT_ONCE, MAX_OBJECT_BYTES, Platform, Task};

use super::failure::explain;
use super::limits;
use super::stores::Store;
use super::transport::AnswerLimit;

pub struct CloudBucket {
    store: Arc<dyn Store>,
    /// Empty, or ends with a slash.
    prefix: String,
    background: Handle,
}

impl CloudBucket {
    pub fn new(platform: &Platform, store: Box<dyn Store>, prefix: &str) -> Self {
        let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}/") };
        Self { store: store.into(), prefix, background: platform.background.clone() }
    }

    fn path(&self, name: &str) -> io::Result<Path> {
        limits::check_name(name)?;
        Path::parse(format!("{}{name}", self.prefix)).map_err(explain)
    }
}

#[async_trait]
impl Bucket for CloudBucket {
    async fn put(&self, name: &str, parts: Vec<Bytes>) -> io::Result<()> {
        limits::check_parts(&parts)?;
        let (store, path) = (self.store.clone(), self.path(name)?);
        // S3's signature hashes the whole object in one go, which would hold up a worker's connections.
        let upload = async move { store.objects().put(&path, parts.into_iter().collect()).await };
        Task::spawn_on(&self.background, upload).join().await.map(drop).map_err(explain)
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let (path, length) = (self.path(name)?, range.as_ref().map(limits::length).transpose()?);
        if length == Some(0) {
            return Ok(Bytes::new());
        }
        let mut options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
        options.extensions.insert(AnswerLimit(length.unwrap_or(MAX_OBJECT_BYTES)));
        let answer = match self.store.objects().get_opts(&path, options).await.map_err(explain) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(limits::missing(name)),
            other => other?,
        };
        let range = range.unwrap_or(answer.range.clone());
        let bytes = answer.bytes().await.map_err(explain)?;
        // A store cuts a range off at the object's end.
        if bytes.len() != limits::length(&range)? {
            return Err(limits::too_short(name, &range));
        }
        Ok(bytes)
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let start = limits::start_of_names(folder)?;
        let prefix = Some(format!("{}{start}", self.prefix)).filter(|it| !it.is_empty());
        let mut options = PaginatedListOptions {
            offset: (after > start.as_str()).then(|| format!("{}{after}", self.prefix)),
            max_keys: Some(self.store.page_size()),
            ..PaginatedListOptions::default()
        };
        let mut names = Vec::new();
        // One page is the rule. But a store may send a short one, which the caller would take for the last.
        loop {
            let page = self.store.pages().list_paginated(prefix.as_deref(), options.clone());
            let page = page.await.map_err(explain)?;
            let listed =
                page.result.objects.iter().filter_map(|it| it.location.as_ref().strip_prefix(&self.prefix));
            let wanted = listed.filter(|it| it.starts_with(&start) && *it > after && limits::is_name(it));
            names.extend(wanted.map(String::from));
            let next = page.page_token.filter(|it| !it.is_empty());
            if names.len() >= LISTED_AT_ONCE || next.is_none() {
                break;
            }
            if next == options.page_token {
                return Err(io::Error::other("it sends the same page of a listing again and again"));
            }
            options.page_token = next;
        }
        names.sort_unstable();
        names.truncate(LISTED_AT_ONCE);
        Ok(names)
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        match self.store.delete(&self.path(name)?).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}

//! The object store that `--storage` names, and the requests that are made of it.

use std::{fs, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, future::select_ok, stream};
use hushnet_base::{AreaId, Error, ErrorKind};
use hushnet_store::{OsFileSystem, SmallFile, names};
use object_store::{
    ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    local::LocalFileSystem,
    path::{Path, PathPart},
    prefix::PrefixStore,
};
use tokio::time::timeout;

use crate::{
    kubernetes::explain,
    names::{AREAS, AWAKE},
};

/// The environment variables that are passed to the S3 client.
const ENVIRONMENT_KEYS: [(&str, Key); 11] = [
    ("AWS_ACCESS_KEY_ID", Key::AccessKeyId),
    ("AWS_SECRET_ACCESS_KEY", Key::SecretAccessKey),
    ("AWS_SESSION_TOKEN", Key::Token),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", Key::WebIdentityTokenFile),
    ("AWS_ROLE_ARN", Key::RoleArn),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", Key::ContainerCredentialsFullUri),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Key::ContainerAuthorizationTokenFile),
    ("AWS_DEFAULT_REGION", Key::DefaultRegion),
    ("AWS_REGION", Key::Region),
    ("AWS_ENDPOINT_URL", Key::Endpoint),
    ("AWS_ENDPOINT_URL_S3", Key::S3Endpoint),
];
/// One of these pairs must be set. Otherwise the S3 client would query the instance metadata service.
const CREDENTIALS: [[&str; 2]; 3] = [
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
];
/// How long a small request may take before a second copy of it is sent.
const HEDGE_AFTER: Duration = Duration::from_secs(1);
/// The content of an object that the store has refused to delete. Listings leave out objects of
/// this size, which no journal, control or report has.
pub(crate) const TOMBSTONE: &[u8] = &[0];
/// How many objects are put or fetched at once.
pub(crate) const CONCURRENT_REQUESTS: usize = 16;
/// The timeout of one request. It allows for the largest object, a journal with the largest
/// snapshot.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Opens an object store. `place` is `s3://BUCKET/PREFIX` or a folder. `variable` looks up an
/// environment variable.
///
/// In a folder, the areas that release 0.1.0 stored under unescaped names are renamed.
pub fn open_store(place: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Bucket, Error> {
    let unusable = |kind, cause: &dyn std::fmt::Display| {
        Error::new(kind, format!("cannot use {place}: {cause}"))
    };
    let Some(rest) = place.strip_prefix("s3://") else {
        if place.contains("://") {
            return Err(unusable(
                ErrorKind::Invalid,
                &"write s3://BUCKET/PREFIX, or name a folder",
            ));
        }
        fs::create_dir_all(place).map_err(|cause| unusable(ErrorKind::Storage, &cause))?;
        let folder = LocalFileSystem::new_with_prefix(place)
            .map_err(|cause| unusable(ErrorKind::Storage, &cause))?;
        for parent in [AREAS, AWAKE] {
            names::migrate(&OsFileSystem, &std::path::Path::new(place).join(parent))?;
        }
        return Ok(Bucket { store: Arc::new(folder.with_fsync(true)), escapes_names: true });
    };
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    if !CREDENTIALS.iter().any(|names| names.iter().all(|name| variable(name).is_some())) {
        let pairs = CREDENTIALS.map(|names| names.join(" and ")).join(", or ");
        return Err(unusable(ErrorKind::Invalid, &format!("set {pairs}")));
    }
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let endpoint = variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL"));
    let endpoint = endpoint.unwrap_or_else(|| "https://".to_owned());
    let plain = endpoint.starts_with("http://");
    if bucket.is_empty() || !(plain || endpoint.starts_with("https://")) {
        return Err(unusable(
            ErrorKind::Invalid,
            &"it needs a bucket, and any AWS_ENDPOINT_URL needs its scheme",
        ));
    }
    hushnet_transport::install_crypto_provider();
    let options = ClientOptions::new()
        .with_allow_http(plain)
        .with_no_system_certificates(plain)
        .with_timeout(TIMEOUT);
    let retry = RetryConfig { max_retries: 1, ..RetryConfig::default() };
    let builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_client_options(options)
        .with_retry(retry);
    let set = ENVIRONMENT_KEYS.into_iter().filter_map(|(name, key)| Some((key, variable(name)?)));
    let bucket = set.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build();
    let bucket = bucket.map_err(|cause| unusable(ErrorKind::Invalid, &cause))?;
    Ok(Bucket { store: Arc::new(PrefixStore::new(bucket, prefix)), escapes_names: false })
}

/// An S3 bucket, or a folder that stands in for one.
#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    /// Whether area names are escaped. A file system may ignore case and reserve names, but S3 does
    /// neither.
    escapes_names: bool,
}

fn unreachable(cause: object_store::Error) -> Error {
    Error::new(ErrorKind::Unreachable, format!("cannot use the storage: {}", explain(&cause)))
}

/// The error for an object whose content is wrong.
pub(crate) fn damaged(path: &Path, cause: String) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot use {path}: {cause}"))
}

impl Bucket {
    /// The folder of an area within a top-level folder.
    pub(crate) fn folder(&self, parent: &str, area: &AreaId) -> Path {
        let name = if self.escapes_names { names::escape(area) } else { area.to_string() };
        // A conversion with `From` would escape the percent signs again.
        Path::from(parent).join(PathPart::parse(&name).expect("an area's name is a path segment"))
    }

    /// The area whose folder holds an object.
    pub(crate) fn area_of(&self, object: &Path) -> Option<AreaId> {
        let name = object.parts().nth(1)?;
        if self.escapes_names { names::unescape(name.as_ref()) } else { name.as_ref().parse().ok() }
    }

    pub(crate) async fn count_folders(&self, parent: &str) -> Result<usize, Error> {
        let listing = self.store.list_with_delimiter(Some(&parent.into())).await;
        Ok(listing.map_err(unreachable)?.common_prefixes.len())
    }

    pub(crate) async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>, Error> {
        let is_live = |object: &ObjectMeta| object.size != TOMBSTONE.len() as u64;
        let all: Vec<_> =
            hedged(0, || self.store.list(Some(folder)).try_collect()).await.map_err(unreachable)?;
        Ok(all.into_iter().filter(is_live).collect())
    }

    /// The names in a folder that `parse` understands, in ascending order.
    pub(crate) async fn list_parsed<T: Ord>(
        &self,
        folder: &Path,
        parse: fn(&Path) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let objects = self.list(folder).await?;
        let mut names: Vec<_> =
            objects.iter().filter_map(|object| parse(&object.location)).collect();
        names.sort();
        Ok(names)
    }

    pub(crate) async fn get(&self, path: &Path) -> Result<Vec<u8>, Error> {
        let object = hedged(0, || self.store.get(path)).await.map_err(unreachable)?;
        object.bytes().await.map(Vec::from).map_err(unreachable)
    }

    /// Like [`get`](Self::get), for an object that may be missing.
    pub(crate) async fn get_if_present(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        let read = async { hedged(0, || self.store.get(path)).await?.bytes().await };
        match read.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(|bytes| Some(bytes.into())).map_err(unreachable),
        }
    }

    pub(crate) async fn get_small<T: SmallFile>(&self, path: &Path) -> Result<T, Error> {
        T::from_file(&self.get(path).await?).map_err(|cause| damaged(path, cause))
    }

    pub(crate) async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Error> {
        let payload = PutPayload::from(bytes);
        let put = hedged(payload.content_length(), || self.store.put(path, payload.clone()));
        put.await.map(drop).map_err(unreachable)
    }

    /// Puts an object, unless one of that name exists.
    pub(crate) async fn put_if_absent(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Error> {
        match self.store.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(cause) => Err(unreachable(cause)),
        }
    }

    /// Deletes objects. If the store refuses, they are overwritten with [`TOMBSTONE`].
    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<(), Error> {
        let Some(first) = paths.first() else { return Ok(()) };
        let Err(cause) = hedged(0, || self.try_delete(paths.clone())).await else { return Ok(()) };
        tracing::warn!(
            "cannot delete {first} from the storage, so it stays as an object of one byte: {}",
            explain(&cause)
        );
        let overwrite = |path| async move { self.put(&path, TOMBSTONE.to_vec()).await };
        stream::iter(paths).map(overwrite).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    async fn try_delete(&self, paths: Vec<Path>) -> object_store::Result<()> {
        let mut outcomes = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}

/// Makes a request that sends `bytes` bytes. If it is slow, makes it once more, and takes whichever
/// succeeds first. A single stuck connection then costs a second, and not the whole timeout.
async fn hedged<T, F: Future<Output = object_store::Result<T>>>(
    bytes: usize,
    request: impl Fn() -> F,
) -> object_store::Result<T> {
    let mut first = pin!(request());
    // A microsecond for each byte allows for an upload at 1 MB/s.
    match timeout(HEDGE_AFTER + Duration::from_micros(bytes as u64), &mut first).await {
        Ok(outcome) => outcome,
        Err(_) => select_ok([first, pin!(request())]).await.map(|(value, _)| value),
    }
}

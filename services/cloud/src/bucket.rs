//! The object store that `--storage` names, and the requests that are made of it.

use std::{fs, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use hushnet_base::{AreaId, Error, ErrorKind};
use hushnet_store::{OsFileSystem, SmallFile, names};
use object_store::{
    ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    local::LocalFileSystem,
    path::{Path, PathPart},
    prefix::PrefixStore,
};

use crate::{
    kubernetes::explain,
    names::{AREAS, AWAKE},
};

/// The environment variables that are passed to the S3 client.
const ENVIRONMENT_KEYS: [(&str, Key); 7] = [
    ("AWS_ACCESS_KEY_ID", Key::AccessKeyId),
    ("AWS_SECRET_ACCESS_KEY", Key::SecretAccessKey),
    ("AWS_SESSION_TOKEN", Key::Token),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", Key::WebIdentityTokenFile),
    ("AWS_ROLE_ARN", Key::RoleArn),
    ("AWS_REGION", Key::Region),
    ("AWS_ENDPOINT_URL", Key::Endpoint),
];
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
    let has = |names: [&str; 2]| names.iter().all(|name| variable(name).is_some());
    if !has(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
        && !has(["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"])
    {
        return Err(unusable(
            ErrorKind::Invalid,
            &"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let endpoint = variable("AWS_ENDPOINT_URL").unwrap_or_else(|| "https://".to_owned());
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
        self.store.list(Some(folder)).try_collect().await.map_err(unreachable)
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
        let object = self.store.get(path).await.map_err(unreachable)?;
        object.bytes().await.map(Vec::from).map_err(unreachable)
    }

    /// Like [`get`](Self::get), for an object that may be missing.
    pub(crate) async fn get_if_present(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        let read = async { self.store.get(path).await?.bytes().await };
        match read.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(|bytes| Some(bytes.into())).map_err(unreachable),
        }
    }

    pub(crate) async fn get_small<T: SmallFile>(&self, path: &Path) -> Result<T, Error> {
        T::from_file(&self.get(path).await?).map_err(|cause| damaged(path, cause))
    }

    pub(crate) async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Error> {
        self.store.put(path, bytes.into()).await.map(drop).map_err(unreachable)
    }

    /// Puts an object, unless one of that name exists.
    pub(crate) async fn put_if_absent(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Error> {
        match self.store.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(cause) => Err(unreachable(cause)),
        }
    }

    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<(), Error> {
        if paths.is_empty() {
            return Ok(());
        }
        let mut outcomes = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(unreachable(cause)),
            }
        }
        Ok(())
    }
}

//! Opens the object store that `--storage` names.

use std::{fs, sync::Arc, time::Duration};

use hushnet_sync::client::{Error, ErrorKind};
use object_store::{
    ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    local::LocalFileSystem,
    prefix::PrefixStore,
};

/// The variables that are passed on to the client.
const VARIABLES: [(&str, Key); 7] = [
    ("AWS_ACCESS_KEY_ID", Key::AccessKeyId),
    ("AWS_SECRET_ACCESS_KEY", Key::SecretAccessKey),
    ("AWS_SESSION_TOKEN", Key::Token),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", Key::WebIdentityTokenFile),
    ("AWS_ROLE_ARN", Key::RoleArn),
    ("AWS_REGION", Key::Region),
    ("AWS_ENDPOINT_URL", Key::Endpoint),
];
/// The longest object is a journal with the largest snapshot.
const TIMEOUT: Duration = Duration::from_secs(20);

/// `place` is `s3://BUCKET/PREFIX` or a folder. `variable` looks up the environment.
pub fn open_store(
    place: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Arc<dyn ObjectStore>, Error> {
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
        return Ok(Arc::new(folder.with_fsync(true)));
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
    hushnet_transport::choose_cryptography();
    let options = ClientOptions::new()
        .with_allow_http(plain)
        .with_no_system_certificates(plain)
        .with_timeout(TIMEOUT);
    let retry = RetryConfig { max_retries: 1, ..RetryConfig::default() };
    let builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_client_options(options)
        .with_retry(retry);
    let set = VARIABLES.into_iter().filter_map(|(name, key)| Some((key, variable(name)?)));
    let bucket = set.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build();
    Ok(Arc::new(PrefixStore::new(
        bucket.map_err(|cause| unusable(ErrorKind::Invalid, &cause))?,
        prefix,
    )))
}

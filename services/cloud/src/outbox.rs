//! The reports that the backend has not acknowledged, as objects that all hosts share.

use futures_util::{StreamExt, TryStreamExt, stream};
use hushnet_base::Error;
use hushnet_proto::Report;
use hushnet_store::{SmallFile, check_outbox_room, is_report_id};
use object_store::path::Path;

use crate::{
    bucket::{Bucket, CONCURRENT_REQUESTS, TOMBSTONE, damaged},
    names::REPORTS,
};

fn path_of(id: &str) -> Option<Path> {
    is_report_id(id).then(|| Path::from(REPORTS).join(id))
}

pub(crate) async fn ids(bucket: &Bucket) -> Result<Vec<String>, Error> {
    let id_of = |path: &Path| path.filename().filter(|it| is_report_id(it)).map(str::to_owned);
    bucket.list_parsed(&REPORTS.into(), id_of).await
}

pub(crate) async fn read(bucket: &Bucket, id: &str) -> Result<Option<Report>, Error> {
    let Some(path) = path_of(id) else { return Ok(None) };
    let file = bucket.get_if_present(&path).await?.filter(|file| file != TOMBSTONE);
    file.map(|file| Report::from_file(&file).map_err(|cause| damaged(&path, cause))).transpose()
}

pub(crate) async fn add(bucket: &Bucket, reports: Vec<Report>) -> Result<(), Error> {
    check_outbox_room(ids(bucket).await?.len())?;
    let put = |report: Report| async move {
        bucket.put(&Path::from(REPORTS).join(report.id.as_str()), report.to_file()).await
    };
    stream::iter(reports).map(put).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
}

pub(crate) async fn remove(bucket: &Bucket, ids: Vec<String>) -> Result<(), Error> {
    bucket.delete(ids.iter().filter_map(|id| path_of(id)).collect()).await
}

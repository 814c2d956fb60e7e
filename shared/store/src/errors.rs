//! Errors that name a file, and whose kind says whether another try may succeed.

use std::{fmt::Display, io, path::Path};

use hushnet_base::{Error, ErrorKind};

fn describe(kind: ErrorKind, verb: &str, path: &Path, cause: impl Display) -> Error {
    Error::new(kind, format!("cannot {verb} {}: {cause}", path.display()))
}

/// A failure that needs an operator, such as a damaged file.
pub(crate) fn failure<C: Display>(verb: &str, path: &Path) -> impl FnOnce(C) -> Error {
    move |cause| describe(ErrorKind::Storage, verb, path, cause)
}

/// A failed write. It is always worth retrying, because the caller still has the data.
pub(crate) fn write_failure(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| describe(ErrorKind::Unreachable, verb, path, cause)
}

/// A failed read. It is worth retrying, unless the cause is permanent.
pub(crate) fn read_failure(path: &Path) -> impl FnOnce(io::Error) -> Error {
    use io::ErrorKind::{InvalidFilename, IsADirectory, PermissionDenied};
    move |cause| {
        let is_permanent =
            matches!(cause.kind(), InvalidFilename | IsADirectory | PermissionDenied);
        let kind = if is_permanent { ErrorKind::Storage } else { ErrorKind::Unreachable };
        describe(kind, "read", path, cause)
    }
}

//! Each owner holds a lock on an empty file beside the database. The operating system releases it
//! when the process ends, however it ends, so no lease is needed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::durable::error::Error;

pub(super) struct OwnerLock {
    path: PathBuf,
    _file: File,
}

impl OwnerLock {
    #[clippy::msrv = "1.89"]
    pub(super) fn take(database: &Path, owner: i64) -> Result<Self, Error> {
        let path = lock_path(database, owner);
        let file = File::create_new(&path).map_err(|error| describe(&path, &error))?;
        // Whoever serves the queue next must open it, and may be another user. It holds nothing.
        #[cfg(unix)]
        let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
        file.lock().map_err(|error| describe(&path, &error))?;
        Ok(Self { path, _file: file })
    }
}

impl Drop for OwnerLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[clippy::msrv = "1.89"]
pub(super) fn has_died(database: &Path, owner: i64) -> Result<bool, Error> {
    let path = lock_path(database, owner);
    match File::open(&path) {
        // A shared lock, so that two who look at once do not take each other for the owner.
        Ok(file) if file.try_lock_shared().is_ok() => {
            let _ = fs::remove_file(path);
            Ok(true)
        }
        Ok(_) => Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(describe(&path, &error)),
    }
}

fn lock_path(database: &Path, owner: i64) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(format!("-owner-{owner:016x}"));
    path.into()
}

fn describe(path: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!("the lock file {}: {error}", path.display()))
}

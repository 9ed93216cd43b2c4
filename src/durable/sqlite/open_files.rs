//! Which database files are open, whether they are still in place, and which were open when this
//! process was forked.
//!
//! SQLite keeps one record of its locks for each file in a process. A child inherits the record but
//! not the locks, so even a new connection there would hold none. Another process could then delete
//! the write-ahead log under it, and with it the tasks that the child has stored.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::durable::error::Error;
use crate::sys::fork::PerProcess;

static FILES: PerProcess<Files> = PerProcess::new();

#[derive(Default)]
struct Files {
    /// One entry for each connection of this process.
    own: Mutex<Vec<PathBuf>>,
    inherited: Vec<PathBuf>,
}

fn files() -> &'static Files {
    FILES.get_or_inherit(|parent| {
        let mut files = Files::default();
        if let Some(parent) = parent {
            files.inherited.clone_from(&parent.inherited);
            // A lock that was held at the fork is never released.
            if let Ok(open) = parent.own.try_lock() {
                files.inherited.extend_from_slice(&open);
            }
        }
        files
    })
}

fn own() -> MutexGuard<'static, Vec<PathBuf>> {
    files().own.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn is_inherited(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| files().inherited.contains(&path))
}

pub(super) fn gone() -> Error {
    Error::Refused("its file has been deleted, moved or replaced since the store was opened".into())
}

/// A file that counts as open until this is dropped.
pub(super) struct OpenFile {
    /// It is canonical.
    path: PathBuf,
    /// The database and its write-ahead log, each with what `identity` gave at the start.
    parts: [(PathBuf, Option<(u64, u64)>); 2],
}

impl OpenFile {
    /// The connection must have read from the file, which opens the log.
    pub(super) fn new(path: &Path) -> std::io::Result<Self> {
        let path = path.canonicalize()?;
        own().push(path.clone());
        let mut log = path.clone().into_os_string();
        log.push("-wal");
        let parts = [path.clone(), log.into()].map(|part| (part.clone(), identity(&part)));
        Ok(Self { path, parts })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.parts.iter().all(|(part, first)| first.is_none() || identity(part) == *first)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut own = own();
        if let Some(index) = own.iter().position(|path| *path == self.path) {
            own.swap_remove(index);
        }
    }
}

/// It must not open the file, because closing it would release all of this process's locks on it.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody delete or move a file that SQLite has open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}

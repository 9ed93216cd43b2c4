//! Which database files were open when this process was forked.
//!
//! SQLite keeps one record of its locks for each file in a process. A child inherits the record but
//! not the locks, so even a new connection there would hold none. Another process could then delete
//! the write-ahead log under it, and with it the tasks that the child has stored.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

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

/// The canonical path of a file that counts as open until this is dropped.
pub(super) struct OpenFile(PathBuf);

impl OpenFile {
    pub(super) fn new(path: &Path) -> std::io::Result<Self> {
        let path = path.canonicalize()?;
        own().push(path.clone());
        Ok(Self(path))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut own = own();
        if let Some(index) = own.iter().position(|path| *path == self.0) {
            own.swap_remove(index);
        }
    }
}

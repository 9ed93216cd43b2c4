//! Unsent mail on disk. Each has a file, so that rescues on several threads need no lock.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;
use std::{fs, io};

pub struct Mail {
    /// The name of its file. Older mail sorts first.
    file: PathBuf,
    pub to: String,
}

impl Mail {
    pub fn new(to: String) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        Self { file: format!("{now}-{serial:010}.mail").into(), to }
    }
}

pub struct Outbox {
    folder: PathBuf,
}

impl Outbox {
    pub fn open(folder: impl Into<PathBuf>) -> io::Result<Self> {
        let folder = folder.into();
        fs::create_dir_all(&folder)?;
        Ok(Self { folder })
    }

    /// What earlier runs left, oldest first. Each stays on disk until it is removed.
    pub fn load(&self) -> io::Result<Vec<Mail>> {
        let mut mails = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let file = PathBuf::from(entry?.file_name());
            if file.extension().is_some_and(|extension| extension == "mail") {
                mails.push(Mail { to: fs::read_to_string(self.folder.join(&file))?, file });
            }
        }
        mails.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(mails)
    }

    pub fn store(&self, mail: &Mail) -> io::Result<()> {
        let path = self.folder.join(&mail.file);
        if path.exists() {
            return Ok(());
        }
        // Renamed into place, so that `load` never finds half a mail.
        let draft = path.with_extension("draft");
        fs::write(&draft, &mail.to)?;
        fs::rename(draft, path)
    }

    pub fn remove(&self, mail: &Mail) -> io::Result<()> {
        match fs::remove_file(self.folder.join(&mail.file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

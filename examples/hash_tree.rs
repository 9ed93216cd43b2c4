//! Prints the SHA-256 of each file under a folder, with a progress bar. Ctrl-C stops it at once,
//! even in the middle of a huge file.
//!
//! ```text
//! cargo run --release --example hash_tree -- /usr/lib > sums.txt
//! ```

use std::env;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pool_factory::{Lifecycle, Phase, PoolFactory, ShutdownOptions, task};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let root = env::args_os().nth(1).ok_or("usage: hash_tree FOLDER")?;

    // Tasks stop by themselves. These limits are for a read that hangs, as on a dead network share.
    let brief = ShutdownOptions::new().grace(Duration::from_secs(1)).cancel_wait(Duration::ZERO);
    let _lifecycle = Lifecycle::builder().shutdown(brief).install()?;
    // Ctrl-C waits for this, so that the output ends with a whole line and the bar is cleared.
    let _printing = Lifecycle::hold(Phase::Cleanup, "printing")?;

    let (files, mut errors) = list(root.as_ref());
    let (total, mut hashed) = (files.len(), 0);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files, {eta} left")?;
    let bar = ProgressBar::new(total as u64).with_style(style);

    let results = PoolFactory::get("cpu").map(files, |path| (hash(&path), path));
    for result in bar.wrap_iter(results) {
        if Lifecycle::is_stopping() {
            break;
        }
        match result? {
            (Ok(sum), path) => {
                bar.suspend(|| writeln!(io::stdout(), "{sum}  {}", path.display()))?;
                hashed += 1;
            }
            (Err(error), path) => {
                bar.suspend(|| eprintln!("{}: {error}", path.display()));
                errors += 1;
            }
        }
    }
    bar.finish_and_clear();
    eprintln!("hashed {hashed} of {total} files");
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The files in the order of their names, and how many entries could not be read.
fn list(root: &Path) -> (Vec<PathBuf>, usize) {
    let (mut files, mut errors) = (Vec::new(), 0);
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    for entry in entries.take_while(|_| !Lifecycle::is_stopping()) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => {
                eprintln!("{error}");
                errors += 1;
            }
        }
    }
    (files, errors)
}

fn hash(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut block) = (File::open(path)?, Sha256::new(), [0; 32 * 1024]);
    // Nobody wants the sum after Ctrl-C, so this stops when the drain begins, not at its deadline.
    while !task::is_draining() {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => hasher.update(&block[..length]),
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

//! Prints the SHA-256 of each file under a folder, with a progress bar. The first error, or Ctrl-C,
//! stops it at once, even in the middle of a huge file.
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
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pool_factory::{Lifecycle, Phase, PoolFactory, ShutdownOptions, task};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let root = env::args_os().nth(1).ok_or("usage: hash_tree FOLDER")?;

    // Tasks stop by themselves. These limits are for a read that hangs, as on a dead network share.
    let brief = ShutdownOptions::new().grace(Duration::from_secs(1)).cancel_wait(Duration::ZERO);
    let _lifecycle = Lifecycle::builder().shutdown(brief).install()?;
    // Ctrl-C waits for this, so that the output ends with a whole line and the bar is cleared.
    let _printing = Lifecycle::hold(Phase::Cleanup, "printing")?;

    let files = list(root.as_ref())?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files, {eta} left")?;
    let bar = ProgressBar::new(files.len() as u64).with_style(style);
    let outcome = print_sums(&files, &bar);
    let printed = bar.position();
    bar.finish_and_clear();
    eprintln!("hashed {printed} of {} files", files.len());
    // After Ctrl-C the process ends with that signal, which says enough.
    if Lifecycle::is_stopping() { Ok(()) } else { outcome }
}

/// The files in the order of their names.
fn list(root: &Path) -> Result<Vec<PathBuf>, walkdir::Error> {
    let mut files = Vec::new();
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    for entry in entries.take_while(|_| !Lifecycle::is_stopping()) {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// The tasks borrow the paths and the first error, so nothing is cloned or put in an `Arc`.
fn print_sums(files: &[PathBuf], bar: &ProgressBar) -> Result<(), Box<dyn Error>> {
    let first_error = OnceLock::new();
    let ended = PoolFactory::get("cpu").scope(|scope| {
        let fail = |what: &Path, error: io::Error| {
            first_error.get_or_init(|| format!("{}: {error}", what.display()));
            scope.cancel();
        };
        let submit = |path| scope.submit(move || hash(path).map_err(|error| fail(path, error)));
        let sums: Vec<_> =
            files.iter().map(PathBuf::as_path).map(submit).map_while(Result::ok).collect();

        for (sum, path) in sums.into_iter().zip(files) {
            let Ok(Ok(sum)) = sum.join() else { break };
            match bar.suspend(|| writeln!(io::stdout(), "{sum}  {}", path.display())) {
                Ok(()) => bar.inc(1),
                Err(error) => return fail("the output".as_ref(), error),
            }
        }
    });
    // The scope only knows that it was cancelled, and not why.
    first_error.into_inner().map_or_else(|| Ok(ended?), |error| Err(error.into()))
}

fn hash(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut block) = (File::open(path)?, Sha256::new(), [0; 32 * 1024]);
    // Nobody wants the sum after Ctrl-C, so this stops when the drain begins, not at its deadline.
    while !task::is_cancelled() && !task::is_draining() {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => hasher.update(&block[..length]),
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

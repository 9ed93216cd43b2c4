//! The examples, built and run as a user would.

use std::fs::{self, File};
use std::path::Path;

use libc::SIGINT;
use tempfile::tempdir;

use crate::programs::End::{Code, Signal};
use crate::programs::cargo::example;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

const SUM_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const SUM_OF_NOTHING: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
const SUM_OF_A_MILLION_A: &str = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";

#[test]
fn hash_tree_prints_each_files_sum_in_the_order_of_the_names() {
    let folder = tempdir().unwrap();
    let files = [
        ("a", "a".repeat(1_000_000), SUM_OF_A_MILLION_A),
        ("b/inner", "abc".into(), SUM_OF_ABC),
        ("c d", String::new(), SUM_OF_NOTHING),
    ];
    fs::create_dir(folder.path().join("b")).unwrap();
    let expected = files.map(|(name, content, sum)| {
        let path = folder.path().join(name);
        fs::write(&path, content).unwrap();
        format!("{sum}  {}", path.display())
    });
    let run = example("hash_tree").args([text(folder.path())]).run();
    assert_eq!((run.end, &run.stdout[..]), (Code(0), &expected[..]), "{run:#?}");
}

#[test]
fn hash_tree_fails_on_a_folder_that_is_not_there() {
    let missing = tempdir().unwrap().path().join("missing");
    let run = example("hash_tree").args([text(&missing)]).run();
    assert_eq!(run.expect_stderr(&[text(&missing)]).end, Code(1));
}

/// Files that no test has the time to hash. They are holes, which take no room on the disk.
fn add_huge_files(folder: &Path) {
    for index in 0..40 {
        File::create(folder.join(format!("huge{index}"))).unwrap().set_len(64 << 30).unwrap();
    }
}

#[test]
fn hash_tree_stops_at_the_first_error_in_the_middle_of_huge_files() {
    let (folder, bad) = (tempdir().unwrap(), "b".repeat(250));
    fs::write(folder.path().join(&bad), "abc").unwrap();
    add_huge_files(folder.path());
    // Through this folder's name, that one file's path is too long to open, even for root.
    let padding = (libc::PATH_MAX as usize - 100 - text(folder.path()).len()) / 2;
    let root = format!("{}{}", text(folder.path()), "/.".repeat(padding));

    let run = example("hash_tree").args([&*root]).run();
    assert_eq!((run.end, run.stdout.len()), (Code(1), 0), "{run:#?}");
    run.expect_stderr(&["hashed 0 of 41 files", &bad, "too long"]);
}

#[test]
fn hash_tree_stops_on_ctrl_c_in_the_middle_of_huge_files() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("a"), "abc").unwrap();
    add_huge_files(folder.path());
    // With this grace, the program ends only if its tasks stop by themselves.
    let hasher =
        example("hash_tree").env("POOL_FACTORY_GRACE", "1h").env("POOL_FACTORY_BUDGET", "2h");
    let mut run = hasher.args([text(folder.path())]).start();
    run.line_after(SUM_OF_ABC);
    run.signal(SIGINT);

    let run = run.finish();
    assert_eq!((run.end, run.stdout.len()), (Signal(SIGINT), 1), "{run:#?}");
    assert_eq!(run.stderr, "hashed 1 of 41 files\n");
}

#[cfg(feature = "serde")]
mod config_file {
    use super::*;

    const FILE: &str = include_str!("../../examples/config_file/shop.toml");

    /// The exit, stdout and stderr of the example on a file with this content.
    fn run_on(content: &str) -> (crate::programs::End, Vec<String>, String) {
        let folder = tempdir().unwrap();
        let path = folder.path().join("shop.toml");
        fs::write(&path, content).unwrap();
        let run = example("config_file").args([text(&path)]).run();
        (run.end, run.stdout, run.stderr)
    }

    #[test]
    fn it_makes_the_pools_of_its_file_also_as_windows_saves_it() {
        for content in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
            let (end, stdout, stderr) = run_on(&content);
            assert_eq!(end, Code(0), "{stderr}");
            assert_eq!(stdout[0], "mail: up to 4 threads and 10000 queued tasks");
            assert_eq!(stdout[1], "thumbnails: up to 2 threads and 100 queued tasks");
            assert!(stdout[2].starts_with("a typo makes no pool"), "{stdout:?}");
            assert_eq!(stdout[3], "sent: Welcome to Corner Books");
        }
    }

    #[test]
    fn it_names_a_misspelt_key_and_its_line() {
        let (end, _, stderr) = run_on(&FILE.replace("max_threads", "max_thread"));
        assert!(end == Code(1) && stderr.contains("`max_thread`") && stderr.contains("line 8"));
    }
}

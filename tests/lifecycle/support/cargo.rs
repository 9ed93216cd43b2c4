//! Has cargo build the programs that tests run, so that they are never missing or stale.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Program;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// An example, built with this test's features and profile so that it shares their artifacts.
pub fn example(name: &str) -> Program {
    let features = [
        ("default", cfg!(feature = "default")),
        ("cli", cfg!(feature = "cli")),
        ("cron", cfg!(feature = "cron")),
        ("postgres", cfg!(feature = "postgres")),
        ("rayon", cfg!(feature = "rayon")),
        ("threadpool", cfg!(feature = "threadpool")),
        ("serde", cfg!(feature = "serde")),
        ("sqlite", cfg!(feature = "sqlite")),
        ("tokio", cfg!(feature = "tokio")),
        ("tracing", cfg!(feature = "tracing")),
        ("zookeeper", cfg!(feature = "zookeeper")),
        ("zookeeper-tls", cfg!(feature = "zookeeper-tls")),
    ];
    let features: Vec<_> = features.iter().filter_map(|&(name, on)| on.then_some(name)).collect();
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let options = ["--example", name, "--profile", profile, "--features", &features.join(",")];
    Program::new(build(Path::new(ROOT), &options))
}

/// Builds `programs/`, as a package of its own since a test cannot choose its panic `strategy`, and
/// gives the path of `panics`. The plugin lies beside it.
pub fn programs(strategy: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("programs-{strategy}"));
    let source = |file| Path::new(ROOT).join("tests/lifecycle/programs").join(file);
    let (panics, plugin) = (source("panics.rs"), source("plugin.rs"));
    let manifest = format!(
        r#"
        package = {{ name = "programs", edition = "2024" }}
        bin = [{{ name = "panics", path = {panics:?} }}]
        lib = {{ name = "plugin", path = {plugin:?}, crate-type = ["cdylib"] }}
        dependencies.pool-factory = {{ path = {ROOT:?}, default-features = false }}
        profile.dev = {{ panic = {strategy:?}, debug = false, incremental = false }}
        [workspace]
        "#
    );
    fs::create_dir_all(&package).unwrap();
    // Tests in other threads and processes share the folder.
    let turn = fs::File::create(package.join("turn")).unwrap();
    #[expect(
        clippy::incompatible_msrv,
        reason = "only the library has to build on the oldest Rust"
    )]
    turn.lock().unwrap();
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(ROOT).join("Cargo.lock"), package.join("Cargo.lock")).unwrap();
    build(&package, &["--target-dir", "target"])
}

fn build(package: &Path, options: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(package).args(["build", "--offline", "--no-default-features"]);
    cargo.arg("--message-format=json-render-diagnostics").args(options);
    // Cargo sets these for a test, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&*name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = String::from_utf8(output.stdout).unwrap();
    let (_, path) = messages.rsplit_once(r#""executable":""#).unwrap();
    path.split('"').next().unwrap().into()
}

//! Runs the current test again as a child process.

use std::process::{self, Command};
use std::{env, io, thread};

use crate::process::Process;

const ARGUMENTS: &str = "DISCOVERY_TEST_CHILD";

/// The arguments given to [`child`], if this is that process.
pub fn as_child<const N: usize>() -> Option<[String; N]> {
    let arguments = env::var(ARGUMENTS).ok()?;
    Some(arguments.split(' ').map(String::from).collect::<Vec<_>>().try_into().unwrap())
}

/// Runs the current test in a child process, and waits until that says that it is ready.
pub fn child(arguments: &[&str]) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(ARGUMENTS, arguments.join(" ")).stderr(process::Stdio::null());
    let child = Process::spawn(&mut command);
    child.expect("ready");
    child
}

/// Tells the parent that this child is ready, and waits for a line from it.
pub fn ready() {
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
}

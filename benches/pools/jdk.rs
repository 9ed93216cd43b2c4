//! The JDK's `ThreadPoolExecutor`, in a process of its own that takes its turns with the others.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use crate::options::options;
use crate::race::{Contender, contender};

/// It exits when this process does, at the end of its input.
static JAVA: LazyLock<Option<Mutex<Child>>> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/pools/Jdk.java");
    let java =
        Command::new("java").arg(source).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    java.inspect_err(|error| println!("the JDK is left out: `java`: {error}")).ok().map(Mutex::new)
});

/// Adds the JDK to `field`, running one of the commands of `Jdk.java`.
pub fn and(mut field: Vec<Contender>, command: String) -> Vec<Contender> {
    // The niced producer could not reach a pool in another process.
    if !options().niced {
        let mut warm_ups = 5;
        field.push(contender("JDK", move || {
            // It starts only now, so that its compiler disturbs no other contender.
            let Some(java) = &*JAVA else { return Vec::new() };
            let java = &mut *java.lock().unwrap();
            let runs = 0..=std::mem::take(&mut warm_ups);
            vec![runs.fold(0.0, |_, _| ask(java, &command))]
        }));
    }
    field
}

fn ask(java: &mut Child, command: &str) -> f64 {
    writeln!(java.stdin.as_mut().unwrap(), "{command}").unwrap();
    let mut answer = String::new();
    BufReader::new(java.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    answer.trim().parse().expect("Jdk.java needs a JDK of version 17 or later")
}

//! How a process ends. Each test runs real child processes, and checks what they said, in what
//! order, and the status that they left.

#![cfg(unix)]

mod budget;
mod examples;
mod exits;
mod fork;
mod hooks;
mod listeners;
mod loops;
mod losses;
mod notices;
mod panics;
mod signals;
mod support;

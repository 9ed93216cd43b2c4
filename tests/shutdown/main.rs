//! The drain, its deadline and its report. `lifecycle` has signals and the end of the process.

#[path = "../support/mod.rs"]
mod support;

mod deadline;
mod drain;
mod every_backend;
mod follow_ups;
mod on_time;
mod report;
mod task_options;
mod true_reports;

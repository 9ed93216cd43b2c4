//! The process's logger and recorder. All tests share them, so each looks at its own pool's name.

use std::sync::{LazyLock, Mutex, Once};

use log::{Level, LevelFilter, Metadata, Record};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

static LINES: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = (record.level(), record.args().to_string());
        LINES.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

/// Also keeps the warnings of lost work, which many tests cause, off stderr.
pub fn capture_log() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(LevelFilter::Warn);
    });
}

/// What is logged about one pool from now on.
pub struct Log(String);

impl Log {
    pub fn of(pool: &str) -> Self {
        capture_log();
        Self(format!("pool \"{pool}\""))
    }

    pub fn at(&self, level: Level) -> Vec<String> {
        let lines = LINES.lock().unwrap();
        let ours = lines.iter().filter(|line| line.0 == level && line.1.contains(&self.0));
        ours.map(|line| line.1.clone()).collect()
    }
}

/// The first call installs the recorder.
pub fn exporter() -> &'static PrometheusHandle {
    static EXPORTER: LazyLock<PrometheusHandle> =
        LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());
    &EXPORTER
}

/// One pool's series, as Prometheus would scrape them.
pub struct Metrics {
    label: String,
    exporter: &'static PrometheusHandle,
}

impl Metrics {
    pub fn of(pool: &str) -> Self {
        Self { label: format!("pool=\"{pool}\""), exporter: exporter() }
    }

    pub fn lines(&self) -> Vec<String> {
        let scrape = self.exporter.render();
        scrape.lines().filter(|line| line.contains(&self.label)).map(String::from).collect()
    }

    /// The value of `pool_factory_<name>`.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.value(&format!("pool_factory_{name}{{{}}} ", self.label))
    }

    pub fn by_reason(&self, name: &str, reason: &str) -> Option<f64> {
        self.value(&format!("pool_factory_{name}{{{},reason=\"{reason}\"}} ", self.label))
    }

    fn value(&self, series: &str) -> Option<f64> {
        self.lines().iter().find_map(|line| line.strip_prefix(series)?.parse().ok())
    }
}

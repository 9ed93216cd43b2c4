//! The metrics that `docs/durable.md` and the alert rules name, against a real scrape.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use pool_factory::durable::Store;

use crate::fixture::*;

static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("pool_factory_durable_")).collect()
}

on! { [sqlite, postgres]
    fn the_backlog_its_age_and_the_dead_letters_are_published_though_nobody_serves(db: &Db) {
        let name = format!("{:?}", db.kind);
        let store = Store::open(&db.address).unwrap();
        db.app().run(&format!(
            "INSERT INTO pool_factory_inbox (queue, created, payload) VALUES ('{name}', 0, '1');
             INSERT INTO pool_factory_tasks (queue, priority, state, due, payload)
             VALUES ('{name}', 0, 5, 0, '2'), ('{name}', 0, 0, 9000000000000, '3')"
        ));
        LazyLock::force(&RECORDER);
        let _queue = store.queue::<u32>(&name).unwrap();
        let gauge = |metric: &str| -> Option<f64> {
            let series = format!("pool_factory_durable_{metric}{{queue=\"{name}\"}} ");
            RECORDER.render().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
        };
        let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        eventually("the age is published", || gauge("oldest_due_seconds").is_some_and(|age| (age - since_1970).abs() < 60.0));
        assert_eq!(["waiting", "running", "dead"].map(gauge), [2.0, 0.0, 1.0].map(Some));

        eventually("the errors are published", || RECORDER.render().contains("durable_errors_total"));
        let scrape = RECORDER.render();
        assert_eq!(names(include_str!("../../docs/durable.md")), names(&scrape));
        for rules in [include_str!("../../docs/alerts.yml"), include_str!("../../docs/alerts.test.yml")] {
            assert!(!names(rules).is_empty() && names(rules).is_subset(&names(&scrape)));
        }
    }
}

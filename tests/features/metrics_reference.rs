//! The metrics that `docs/operations.md` and the alert rules name, against a real scrape.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use pool_factory::{OnShutdown, Overflow, PoolConfig, Registry};

use crate::support::observers::Metrics;
use crate::support::*;

const PAGE: &str = include_str!("../../docs/operations.md");
const RULES: &str = include_str!("../../docs/alerts.yml");
const RULE_TESTS: &str = include_str!("../../docs/alerts.test.yml");

/// The series of a pool that has run a task and shut down.
static SCRAPE: LazyLock<String> = LazyLock::new(|| {
    let (metrics, registry) = (Metrics::of("scraped"), Registry::new());
    registry.get("scraped").execute(|| ()).unwrap();
    registry.shutdown_all();
    eventually("the drain was published", || metrics.get("drain_seconds_count").is_some());
    eventually("the gauges were too", || metrics.get("oldest_queued_seconds").is_some());
    metrics.lines().join("\n")
});

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("pool_factory_"));
    // The suite `durable` checks its own.
    let names = names.filter(|name| !name.starts_with("pool_factory_durable_"));
    names.map(|name| name.trim_end_matches("_count").trim_end_matches("_sum")).collect()
}

/// Each metric that `text` selects by `reason`, with each value that it gives for it.
fn reasons(text: &str) -> BTreeSet<(&str, &str)> {
    let selectors = text.lines().filter_map(|line| {
        let (metric, labels) = line.split_at(line.find("_total{")? + "_total".len());
        let values = labels.split_once("reason")?.1.split('"').nth(1)?;
        Some((names(metric).pop_first()?, values))
    });
    selectors.flat_map(|(name, values)| values.split('|').map(move |value| (name, value))).collect()
}

#[test]
fn the_page_names_every_metric_and_no_other() {
    assert_eq!(names(PAGE), names(&SCRAPE));
}

#[test]
fn the_page_lists_every_reason_under_its_counter() {
    let rows = PAGE.lines().filter_map(|row| match row.split('|').collect::<Vec<_>>()[..] {
        [_, reason, counter @ (" rejected " | " dropped "), _, _] => {
            Some(format!("pool_factory_tasks_{}_total {}", counter.trim(), reason.trim()))
        }
        _ => None,
    });
    let scraped = reasons(&SCRAPE).into_iter().map(|(name, reason)| format!("{name} `{reason}`"));
    let scraped = BTreeSet::from_iter(scraped);
    assert!(!scraped.is_empty());
    assert_eq!(BTreeSet::from_iter(rows), scraped);
}

#[test]
fn the_rules_and_their_tests_use_only_series_that_exist() {
    for text in [RULES, RULE_TESTS] {
        let (used, selected) = (names(text), reasons(text));
        assert!(!used.is_empty() && used.is_subset(&names(&SCRAPE)), "{used:?}");
        assert!(!selected.is_empty() && selected.is_subset(&reasons(&SCRAPE)), "{selected:?}");
    }
}

#[test]
fn each_way_to_be_dropped_has_its_reason() {
    with_registry(|registry| {
        let (metrics, discarding) = (Metrics::of("lossy"), Registry::new());
        let config = PoolConfig::new().threads(1).queue_capacity(6).overflow(Overflow::DropOldest);
        let pool = pool_with(registry, "lossy", config.clone());
        drop(pool.track(async {}).unwrap());
        let _blocker = occupy(&pool, 1);
        (0..2).for_each(|_| drop(pool.schedule(HOUR, || ()).unwrap()));
        pool.execute_batch([|| (); 7]).unwrap();
        registry.shutdown_all_with(options(0, 0));

        let pool = pool_with(&discarding, "lossy", config.on_shutdown(OnShutdown::Discard));
        (0..5).for_each(|_| drop(pool.schedule(HOUR, || ()).unwrap()));
        discarding.shutdown_all();

        let dropped = |reason| metrics.by_reason("tasks_dropped_total", reason);
        eventually("the last loss was published", || dropped("discard") == Some(5.0));
        let reasons = ["runtime", "not_due", "overflow", "deadline"];
        assert_eq!(reasons.map(dropped), [1.0, 2.0, 3.0, 4.0].map(Some));
        // All but the timers, and the blocker that was abandoned.
        eventually("the lost ones were published", || metrics.get("tasks_lost_total") == Some(9.0));
    });
}

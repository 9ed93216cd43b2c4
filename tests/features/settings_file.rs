//! Pools from a configuration file.

use std::time::Duration;

use pool_factory::{Error, OnShutdown, Overflow, PoolConfig, Registry, Settings};

use crate::support::*;

fn settings(text: &str) -> Settings {
    toml::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

/// The message alone, without the quoted line of the file.
fn complaint(text: &str) -> String {
    toml::from_str::<Settings>(text).unwrap_err().message().to_owned()
}

#[track_caller]
fn assert_reads_as(keys: &str, expected: PoolConfig) {
    let read = settings(&format!("[pools.io]\nkind = 'elastic'\n{keys}"));
    assert_eq!(format!("{:?}", read.pools["io"]), format!("{expected:?}"), "{keys}");
}

fn limits(registry: &Registry) -> Vec<(String, u64, u64)> {
    let pools = registry.snapshot().pools.into_iter();
    pools.map(|pool| (pool.name, pool.max_threads, pool.queue_capacity)).collect()
}

#[test]
fn each_key_means_what_its_method_does() {
    let new = PoolConfig::new;
    assert_reads_as("", new());
    assert_reads_as("threads = 3", new().threads(3));
    assert_reads_as("min_threads = 1\nmax_threads = 8", new().min_threads(1).max_threads(8));
    assert_reads_as("keep_alive = '10s'", new().keep_alive(ms(10_000)));
    assert_reads_as("stack_size = 1_048_576", new().stack_size(1 << 20));
    assert_reads_as("queue_capacity = 0", new().queue_capacity(0));
    assert_reads_as("on_shutdown = 'discard'", new().on_shutdown(OnShutdown::Discard));
    assert_reads_as("warn_after = '2m'", new().warn_after(ms(120_000)));
    for (text, overflow) in [
        ("block", Overflow::Block),
        ("reject", Overflow::Reject),
        ("caller_runs", Overflow::CallerRuns),
        ("CallerRuns", Overflow::CallerRuns),
        ("drop-oldest", Overflow::DropOldest),
    ] {
        assert_reads_as(&format!("overflow = '{text}'"), new().overflow(overflow));
    }
}

#[test]
fn durations_are_read_as_people_type_them() {
    for (text, millis) in [
        ("500ms", 500),
        ("1.5s", 1_500),
        ("1m 30s", 90_000),
        (" 10 seconds ", 10_000),
        ("10S", 10_000),
        ("5M", 300_000),
        ("0", 0),
    ] {
        let expected = PoolConfig::new().keep_alive(Duration::from_millis(millis));
        assert_reads_as(&format!("keep_alive = '{text}'"), expected);
    }
}

#[test]
fn a_duration_without_a_unit_is_refused_with_an_example() {
    for value in ["10", "'10'", "1.5"] {
        let message = complaint(&format!("pools.io.keep_alive = {value}"));
        assert!(message.contains("ms") || message.contains("10s"), "{value}: {message}");
    }
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    for (text, named) in [
        ("pools.io.max_thread = 4", "`max_thread`"),
        ("strcit = true", "`strcit`"),
        ("pools.io.overflow = 'wait'", "`wait`"),
        ("pools.io.kind = 'rayon'", "`rayon`"),
        ("pools.io.threads = -1", "-1"),
        ("pools.io = { threads = 2, max_threads = 4 }", "`max_threads`"),
    ] {
        let message = complaint(text);
        assert!(message.contains(named), "{text}: {message}");
    }
}

#[test]
fn applying_makes_the_pools_and_then_turns_strict() {
    with_registry(|registry| {
        let file = "strict = true\npools.mail = { max_threads = 4, queue_capacity = 9 }";
        registry.apply(&settings(file)).unwrap();
        assert_eq!(limits(registry), [("mail".into(), 4, 9)]);
        registry.apply(&settings("")).unwrap();
        assert!(matches!(registry.try_get("mial"), Err(Error::NotConfigured(_))));
    });
}

#[cfg(feature = "rayon")]
#[test]
fn a_pool_without_a_kind_gets_that_of_its_name() {
    with_registry(|registry| {
        let file =
            "[pools]\ncpu.threads = 3\nio.threads = 3\nmath = { kind = 'compute', threads = 1 }";
        registry.apply(&settings(file)).unwrap();
        let threads = |name| registry.get(name).install(|| registry.get(name).stats().threads).ok();
        assert_eq!(["cpu", "io", "math"].map(threads), [Some(3), None, Some(1)]);
    });
}

#[test]
fn a_reload_changes_live_pools_or_with_one_bad_entry_nothing() {
    with_registry(|registry| {
        registry.apply(&settings("pools.b = { threads = 1, queue_capacity = 5 }")).unwrap();
        let _blocker = occupy(&registry.get("b"), 1);
        for (bad, named) in
            [("b.max_threads = 0", "max_threads"), ("b.stack_size = 99999", "stack_size")]
        {
            let file = settings(&format!("strict = true\n[pools]\na.threads = 1\n{bad}"));
            let error = registry.apply(&file).unwrap_err().to_string();
            assert!(error.contains("\"b\"") && error.contains(named), "{error}");
            assert_eq!(limits(registry), [("b".into(), 1, 5)]);
        }
        registry.apply(&settings("pools.b = { threads = 2, queue_capacity = 6 }")).unwrap();
        assert_eq!(limits(registry), [("b".into(), 2, 6)]);
        assert!(registry.try_get("other").is_ok(), "a refused file turned strict mode on");
    });
}

/// Reads `json` through the `config` crate, with one environment variable on top.
fn through_config(json: &str, variable: (&str, &str)) -> Result<Settings, config::ConfigError> {
    let variables = [(variable.0.to_owned(), variable.1.to_owned())].into();
    config::Config::builder()
        .add_source(config::File::from_str(json, config::FileFormat::Json))
        .add_source(config::Environment::with_prefix("APP").separator("__").source(Some(variables)))
        .build()?
        .try_deserialize()
}

#[test]
fn an_environment_variable_overrides_a_plain_name() {
    with_registry(|registry| {
        let file = r#"{"pools": {"image_resize": {"max_threads": 2, "queue_capacity": 9}}}"#;
        let variable = ("APP__POOLS__IMAGE_RESIZE__MAX_THREADS", "8");
        registry.apply(&through_config(file, variable).unwrap()).unwrap();
        assert_eq!(limits(registry), [("image_resize".into(), 8, 9)]);
    });
}

#[test]
fn an_override_that_would_make_a_second_pool_is_an_error_that_names_both() {
    use figment::providers::{Format, Json};

    for name in ["imageResize", "image-resize", "Image Resize"] {
        for spelled in ["imageresize", "image_resize"] {
            let file = format!(r#"{{"pools": {{"{name}": {{"max_threads": 2}}}}}}"#);
            let variable = format!("APP__POOLS__{}__MAX_THREADS", spelled.to_uppercase());
            let figment = figment::Figment::from(Json::string(&file))
                .merge((format!("pools.{spelled}.max_threads"), 8));
            for error in [
                through_config(&file, (&variable, "8")).unwrap_err().to_string(),
                figment.extract::<Settings>().unwrap_err().to_string(),
            ] {
                assert!(
                    [name, spelled, "second pool"].iter().all(|it| error.contains(it)),
                    "{error}"
                );
            }
        }
    }
    assert_eq!(settings("[pools]\nshard-1-11 = {}\nshard-11-1 = {}").pools.len(), 2);
}

#[test]
fn a_file_cannot_add_a_look_alike_of_a_pool_from_the_code() {
    with_registry(|registry| {
        registry.configure("imageResize", PoolConfig::new()).unwrap();
        let error = registry.apply(&settings("pools.imageresize.threads = 8")).unwrap_err();
        assert!(error.to_string().contains("\"imageResize\""), "{error}");
        assert_eq!(registry.pools().len(), 1);
    });
}

#[test]
fn a_pool_that_json_lists_twice_is_an_error() {
    let file = r#"{"pools": {"mail": {"threads": 1}, "mail": {"queue_capacity": 5}}}"#;
    let error = serde_json::from_str::<Settings>(file).unwrap_err().to_string();
    assert!(error.contains("\"mail\" is listed twice"), "{error}");
}

#[test]
fn a_count_that_is_no_whole_number_is_never_rounded_or_guessed() {
    for value in ["2.6", "-0.4", "true", "\"yes\"", "\"2.6\"", "\"1,000\""] {
        let file = format!(r#"{{"pools": {{"mail": {{"max_threads": {value}}}}}}}"#);
        let error = through_config(&file, ("UNRELATED", "")).unwrap_err().to_string();
        assert!(error.contains(value) && error.contains("whole number"), "{value}: {error}");
    }
}

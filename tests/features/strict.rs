//! Strict mode: a typo makes no pool.

use pool_factory::{Error, PoolConfig, RejectReason};

use crate::support::*;

#[test]
fn a_name_that_was_not_configured_is_refused_and_makes_no_pool() {
    with_registry(|registry| {
        registry.strict(true);
        for name in ["mial", "cpu"] {
            let error = registry.try_get(name).unwrap_err();
            assert!(matches!(error, Error::NotConfigured(_)) && error.to_string().contains(name));
            let rejected = registry.get(name).execute(|| ()).unwrap_err();
            assert_eq!(rejected.reason(), RejectReason::NotConfigured);
        }
        assert!(registry.pools().is_empty());
    });
}

#[test]
fn a_name_works_once_it_is_configured_or_adopted() {
    each_backend(|registry, backend| {
        registry.strict(true);
        assert!(registry.get("work").execute(|| ()).is_err());
        backend.pool(registry, 1);
        assert_eq!(registry.get("work").submit(|| 7).unwrap().join().unwrap(), 7);
    });
}

#[test]
fn pools_that_exist_are_left_alone_and_the_mode_can_be_turned_off() {
    with_registry(|registry| {
        registry.get("early");
        registry.strict(true);
        assert!(registry.try_get("early").is_ok() && registry.try_get("late").is_err());
        registry.strict(false);
        assert!(registry.try_get("late").is_ok());
    });
}

#[test]
fn a_pool_that_was_shut_down_does_not_come_back_with_default_settings() {
    with_registry(|registry| {
        registry.strict(true);
        registry.configure("mail", PoolConfig::new()).unwrap();
        registry.get("mail");
        registry.shutdown("mail").unwrap();
        assert!(matches!(registry.try_get("mail"), Err(Error::NotConfigured(_))));
    });
}

//! The client's view of a service: a local list of addresses, and its changes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use event_listener::Listener;

use super::session::Session;
use super::watcher::AddressList;
use super::{Address, Error, ensure_not_forked, random};
use crate::sync::after;

/// The addresses of one service, kept current in the background.
///
/// Reading takes no lock and no round trip. While ZooKeeper is out of reach the last list stays.
/// Clones share the list and the round-robin position; the watch ends with the last of them, and
/// does not need the [`Discovery`](super::Discovery) that made it.
///
/// ```no_run
/// use std::net::TcpStream;
/// use pool_factory::discovery::Discovery;
///
/// let pay = Discovery::connect("127.0.0.1:2181")?.watch("pay")?;
/// let stream = TcpStream::connect(pay.pick().ok_or("no instance of pay is up")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ServiceCache(Arc<Subscription>);

/// Keeps a list watched, and its session open.
struct Subscription {
    list: Arc<AddressList>,
    session: Arc<Session>,
    next_index: AtomicUsize,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if ensure_not_forked().is_ok() {
            self.session.state().watchers.remove(&self.list);
        }
    }
}

impl ServiceCache {
    /// Starts to keep `list` current, and waits for its first read.
    pub(super) fn start(
        session: Arc<Session>,
        list: AddressList,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let list = Arc::new(list);
        session.state().watchers.add(&list);
        // Short-lived clients would otherwise all call the first address.
        let next_index = AtomicUsize::new(random() as usize);
        let cache = Self(Arc::new(Subscription { list, session, next_index }));
        let first_read = cache.wait_for(timeout, || cache.0.list.first_read.get().cloned());
        let late = || Err(Error::timeout(format_args!("watch {:?}", cache.service()), timeout));
        cache.0.session.state().finish(first_read.unwrap_or_else(late))?;
        Ok(cache)
    }

    /// The service's name.
    pub fn service(&self) -> &str {
        &self.0.list.service
    }

    /// The current addresses, sorted and without repeats.
    pub fn addresses(&self) -> Arc<[Address]> {
        Arc::clone(&self.0.list.addresses.load())
    }

    /// The next address in turn, or `None` if the service has no instance.
    pub fn pick(&self) -> Option<Address> {
        let addresses = self.0.list.addresses.load();
        let index =
            self.0.next_index.fetch_add(1, Ordering::Relaxed).checked_rem(addresses.len())?;
        Some(addresses[index].clone())
    }

    /// Waits until `condition` holds for the addresses, and returns whether it did in time.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # let pay = pool_factory::discovery::Discovery::connect("127.0.0.1:2181")?.watch("pay")?;
    /// let ready = pay.wait_until(Duration::from_secs(30), |addresses| addresses.len() >= 2);
    /// # Ok::<(), pool_factory::discovery::Error>(())
    /// ```
    pub fn wait_until(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&[Address]) -> bool,
    ) -> bool {
        self.wait_for(timeout, || condition(&self.addresses()).then_some(())).is_some()
    }

    /// Follows the list's changes, starting with the list as it is now.
    pub fn changes(&self) -> Changes {
        Changes { cache: self.clone(), seen: None }
    }

    fn wait_for<T>(&self, timeout: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
        let until = after(timeout);
        loop {
            let changed = self.0.list.changed.listen();
            if let Some(found) = check() {
                return Some(found);
            }
            match until {
                Some(until) => changed.wait_deadline(until)?,
                None => changed.wait(),
            }
        }
    }
}

impl fmt::Debug for ServiceCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceCache")
            .field("service", &self.service())
            .field("addresses", &self.addresses())
            .finish()
    }
}

/// Gives a service's current addresses, and then a new list each time that they change. A slow
/// reader skips to the newest list, and delays nobody.
///
/// As an [`Iterator`] it blocks, and never ends.
///
/// ```no_run
/// # let pay = pool_factory::discovery::Discovery::connect("127.0.0.1:2181")?.watch("pay")?;
/// std::thread::spawn(move || {
///     for addresses in pay.changes() {
///         println!("pay is at {addresses:?}");
///     }
/// });
/// # Ok::<(), pool_factory::discovery::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "changes are only seen by reading them"]
pub struct Changes {
    cache: ServiceCache,
    seen: Option<Arc<[Address]>>,
}

impl Changes {
    /// The next list, or `None` if there was none within `timeout`.
    pub fn next_timeout(&mut self, timeout: Duration) -> Option<Arc<[Address]>> {
        self.seen = Some(self.cache.wait_for(timeout, || self.unseen())?);
        self.seen.clone()
    }

    /// The next list, awaited on any runtime. Dropping the future loses nothing.
    pub async fn next_async(&mut self) -> Arc<[Address]> {
        loop {
            let changed = self.cache.0.list.changed.listen();
            match self.unseen() {
                Some(addresses) => return Arc::clone(self.seen.insert(addresses)),
                None => changed.await,
            }
        }
    }

    fn unseen(&self) -> Option<Arc<[Address]>> {
        Some(self.cache.addresses()).filter(|addresses| self.seen.as_ref() != Some(addresses))
    }
}

impl Iterator for Changes {
    type Item = Arc<[Address]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_timeout(Duration::MAX)
    }
}

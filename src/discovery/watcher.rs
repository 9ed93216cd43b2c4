//! Watches the directories of services, and publishes their addresses for the caches to read.
//!
//! One recursive watch reports most changes at once. But since the fix for CVE-2024-23944, a server
//! drops the events of nodes that we may not read, and it never reports a change of ACL. So each
//! watcher also checks its directory at intervals, and lists it again if its children have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use async_io::Timer;
use event_listener::Event;
use futures::future::{FutureExt, join_all};
use zookeeper_client::{
    self as zk, AddWatchMode, Client, EventType, PersistentWatcher, WatchedEvent,
};

use super::log_thread::WarningLimit;
use super::{Address, Error, Layout, RETRY, unless};
use crate::sync::Mutex;

/// How often a directory is checked. It is well below the default linger.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One service's addresses, as last read.
pub(super) struct AddressList {
    pub service: String,
    directory: String,
    layout: Layout,
    /// Sorted, without repeats. Only the session's thread stores to it.
    pub addresses: ArcSwap<Arc<[Address]>>,
    /// How the first read went.
    pub first_read: OnceLock<Result<(), Error>>,
    /// Notified after `addresses` or `first_read` has changed.
    pub changed: Event,
    warnings: WarningLimit,
}

impl AddressList {
    pub fn new(service: &str, directory: String, layout: Layout) -> Self {
        Self {
            service: service.to_owned(),
            directory,
            layout,
            addresses: ArcSwap::default(),
            first_read: OnceLock::new(),
            changed: Event::new(),
            warnings: WarningLimit::default(),
        }
    }

    async fn keep_current(self: Arc<Self>, client: &Client) {
        loop {
            let watcher = Watcher { list: &self, client, nodes: BTreeMap::new(), listed_at: None };
            let Err(reason) = watcher.run().await;
            let reason = format!("{reason} in {:?}", self.directory);
            let error = Error::refused(format_args!("watch {:?}", self.service), reason);
            if self.first_read.set(Err(error.clone())).is_ok() {
                self.changed.notify(usize::MAX);
            } else {
                self.warnings.warn(format_args!("{error}; keeping the last list and trying again"));
            }
            Timer::after(RETRY).await;
        }
    }
}

/// The lists that some cache still reads.
#[derive(Default)]
pub(super) struct Watchers {
    /// The key is the list's address in memory. A running watcher holds an `Arc`, so that address
    /// cannot be reused before the watcher has been dropped.
    lists: Mutex<BTreeMap<usize, Arc<AddressList>>>,
    /// Notified after `lists` has changed.
    changed: Event,
}

impl Watchers {
    pub fn add(&self, list: &Arc<AddressList>) {
        self.lists.lock().insert(Arc::as_ptr(list).addr(), Arc::clone(list));
        self.changed.notify(1);
    }

    pub fn remove(&self, list: &Arc<AddressList>) {
        self.lists.lock().remove(&Arc::as_ptr(list).addr());
        self.changed.notify(1);
    }

    /// Keeps every list current for as long as this connection lasts.
    pub async fn run(&self, client: &Client) {
        let mut running = BTreeMap::new();
        loop {
            let mut changed = self.changed.listen();
            let lists = self.lists.lock().clone();
            running.retain(|key, _| lists.contains_key(key));
            for (key, list) in lists {
                running.entry(key).or_insert_with(|| list.keep_current(client).boxed_local());
            }
            poll_fn(|cx| {
                running.retain(|_, watcher| watcher.poll_unpin(cx).is_pending());
                changed.poll_unpin(cx)
            })
            .await;
        }
    }
}

/// Keeps one list current on one connection.
struct Watcher<'a> {
    list: &'a AddressList,
    client: &'a Client,
    /// The nodes by name. One that is disabled or unusable has no address.
    nodes: BTreeMap<String, Option<Address>>,
    /// The directory's `pzxid` (the last change of its children) when it was listed, or 0 if it did
    /// not exist. `None` once an event has changed `nodes`.
    listed_at: Option<i64>,
}

impl Watcher<'_> {
    async fn run(mut self) -> Result<Infallible, zk::Error> {
        // The watch comes before the listing, so that no change falls between them. It can be set
        // on a directory that does not exist yet.
        let mode = AddWatchMode::PersistentRecursive;
        let mut watch = self.client.watch(&self.list.directory, mode).await?;
        self.list_directory().await?;
        loop {
            let mut check_is_due = Timer::after(CHECK_INTERVAL);
            while let Some(event) = unless(&mut check_is_due, watch.changed()).await {
                self.apply_events(event, &mut watch).await?;
            }
            // Unlike `exists`, this fails on every server version if we may not read the directory.
            let changed_at = match self.client.get_data(&self.list.directory).await {
                Err(zk::Error::NoNode) => 0,
                read => read?.1.pzxid,
            };
            if self.listed_at != Some(changed_at) {
                self.list_directory().await?;
            }
        }
    }

    /// Applies `first` and the events that have arrived behind it. A deletion needs no round trip.
    async fn apply_events(
        &mut self,
        first: WatchedEvent,
        watch: &mut PersistentWatcher,
    ) -> Result<(), zk::Error> {
        let had_addresses = self.addresses().next().is_some();
        let mut written = BTreeSet::new();
        let arrived = std::iter::from_fn(|| watch.changed().now_or_never());
        for event in std::iter::once(first).chain(arrived) {
            if let Some((directory, name)) = event.path.rsplit_once('/')
                && directory == self.list.directory
            {
                self.listed_at = None;
                if event.event_type == EventType::NodeDeleted {
                    written.remove(name);
                    self.nodes.remove(name);
                } else {
                    written.insert(name.to_owned());
                }
            }
        }
        self.read(written).await?;
        // A node that is being replaced is announced as deleted, then as created. That must not
        // leave callers without any address, however briefly.
        if self.list.layout.reuses_names() && had_addresses && self.addresses().next().is_none() {
            return self.list_directory().await;
        }
        self.publish();
        Ok(())
    }

    /// Forgets the nodes that have gone, reads those that are new, and publishes the result.
    async fn list_directory(&mut self) -> Result<(), zk::Error> {
        let (names, changed_at) = match self.client.get_children(&self.list.directory).await {
            Ok((names, stat)) => (names, stat.pzxid),
            Err(zk::Error::NoNode) => (Vec::new(), 0),
            Err(error) => return Err(error),
        };
        self.listed_at = Some(changed_at);
        let mut names = BTreeSet::from_iter(names);
        self.nodes.retain(|name, _| names.remove(name));
        self.read(names).await?;
        self.publish();
        Ok(())
    }

    async fn read(&mut self, names: BTreeSet<String>) -> Result<(), zk::Error> {
        let AddressList { directory, layout, warnings, .. } = self.list;
        let reads = names.iter().map(async |name| match layout.reads_data() {
            true => self.client.get_data(&format!("{directory}/{name}")).await.map(|read| read.0),
            false => Ok(Vec::new()),
        });
        let reads = join_all(reads).await;
        for (name, read) in names.into_iter().zip(reads) {
            let address = match read {
                Ok(data) => layout.address(&name, &data),
                Err(zk::Error::NoNode) => {
                    self.nodes.remove(&name);
                    continue;
                }
                Err(error @ (zk::Error::NoAuth | zk::Error::BadArguments(_))) => Err(error.into()),
                Err(error) => return Err(error),
            };
            if let Err(fault) = &address {
                let path = format!("{directory}/{name}");
                warnings.warn(format_args!("skipping the node {path:?}: {fault}"));
            }
            self.nodes.insert(name, address.unwrap_or_default());
        }
        Ok(())
    }

    fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.nodes.values().flatten()
    }

    fn publish(&self) {
        let distinct: BTreeSet<_> = self.addresses().collect();
        self.list.addresses.store(Arc::new(distinct.into_iter().cloned().collect()));
        let _ = self.list.first_read.set(Ok(()));
        self.list.changed.notify(usize::MAX);
    }
}

//! Follows services' directories, and publishes their addresses for the caches to read.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use async_io::Timer;
use event_listener::Event;
use futures::future::{FutureExt, join_all};
use log::Level;
use zookeeper_client::{self as zk, AddWatchMode, Client, EventType, PersistentWatcher};

use super::{Address, Error, Layout, RETRY};
use crate::contain::log;
use crate::sync::Mutex;

/// One service's addresses, as last read.
pub(super) struct Feed {
    pub service: String,
    directory: String,
    layout: Layout,
    /// Sorted, without repeats. Only the session's thread stores to it.
    pub addresses: ArcSwap<Arc<[Address]>>,
    /// How the first read went.
    pub first_read: OnceLock<Result<(), Error>>,
    /// Notified after either of the two above has changed.
    pub changed: Event,
}

impl Feed {
    pub fn new(service: &str, directory: String, layout: Layout) -> Self {
        Self {
            service: service.to_owned(),
            directory,
            layout,
            addresses: ArcSwap::default(),
            first_read: OnceLock::new(),
            changed: Event::new(),
        }
    }

    async fn run(self: Arc<Self>, client: &Client) {
        loop {
            let follower = Follower { feed: &self, client, nodes: BTreeMap::new() };
            let Err(no) = follower.follow().await;
            let error = Error::refused(format_args!("watch {:?}", self.service), no);
            if self.first_read.set(Err(error.clone())).is_ok() {
                self.changed.notify(usize::MAX);
            } else {
                log(Level::Warn, format_args!("{error}; keeping the last list and trying again"));
            }
            Timer::after(RETRY).await;
        }
    }
}

/// The feeds that some cache still reads.
#[derive(Default)]
pub(super) struct Feeds {
    /// By their place in memory, which a follower's `Arc` keeps from being reused.
    live: Mutex<BTreeMap<usize, Arc<Feed>>>,
    /// Notified after `live` has changed.
    changed: Event,
}

impl Feeds {
    pub fn add(&self, feed: &Arc<Feed>) {
        self.live.lock().insert(Arc::as_ptr(feed).addr(), Arc::clone(feed));
        self.changed.notify(1);
    }

    pub fn remove(&self, feed: &Arc<Feed>) {
        self.live.lock().remove(&Arc::as_ptr(feed).addr());
        self.changed.notify(1);
    }

    /// Follows every feed for as long as this connection lasts.
    pub async fn run(&self, client: &Client) {
        let mut followers = BTreeMap::new();
        loop {
            let mut changed = self.changed.listen();
            let live = self.live.lock().clone();
            followers.retain(|key, _| live.contains_key(key));
            for (key, feed) in live {
                followers.entry(key).or_insert_with(|| feed.run(client).boxed_local());
            }
            poll_fn(|cx| {
                followers.retain(|_, follower| follower.poll_unpin(cx).is_pending());
                changed.poll_unpin(cx)
            })
            .await;
        }
    }
}

/// Keeps one feed current on one connection.
struct Follower<'a> {
    feed: &'a Feed,
    client: &'a Client,
    /// The usable nodes, by name.
    nodes: BTreeMap<String, Address>,
}

impl Follower<'_> {
    async fn follow(mut self) -> Result<Infallible, zk::Error> {
        // The watch comes before the read, so that no change falls between them. It can be set
        // on a directory that does not exist yet.
        let mode = AddWatchMode::PersistentRecursive;
        let mut watch = self.client.watch(&self.feed.directory, mode).await?;
        self.read_all().await?;
        loop {
            self.publish();
            let had_nodes = !self.nodes.is_empty();
            let written = self.apply_deletions(&mut watch).await;
            self.read(written).await?;
            // A node that is being replaced is announced as deleted, then as created. That must
            // not leave callers with nowhere to go, however briefly.
            if self.feed.layout.reuses_names() && had_nodes && self.nodes.is_empty() {
                self.read_all().await?;
            }
        }
    }

    /// Waits for events and takes all that have arrived. A deletion needs no round trip; the
    /// names of the nodes that do are returned.
    async fn apply_deletions(&mut self, watch: &mut PersistentWatcher) -> BTreeSet<String> {
        let mut written = BTreeSet::new();
        let mut next = Some(watch.changed().await);
        while let Some(event) = next {
            if let Some((directory, name)) = event.path.rsplit_once('/')
                && directory == self.feed.directory
            {
                if event.event_type == EventType::NodeDeleted {
                    written.remove(name);
                    self.nodes.remove(name);
                } else {
                    written.insert(name.to_owned());
                }
            }
            next = watch.changed().now_or_never();
        }
        written
    }

    async fn read_all(&mut self) -> Result<(), zk::Error> {
        let names = match self.client.list_children(&self.feed.directory).await {
            Err(zk::Error::NoNode) => Vec::new(),
            listed => listed?,
        };
        self.nodes.clear();
        self.read(names.into_iter().collect()).await
    }

    async fn read(&mut self, names: BTreeSet<String>) -> Result<(), zk::Error> {
        let addresses = join_all(names.iter().map(|name| self.address(name))).await;
        for (name, address) in names.into_iter().zip(addresses) {
            match address? {
                Some(address) => self.nodes.insert(name, address),
                None => self.nodes.remove(&name),
            };
        }
        Ok(())
    }

    /// The address in the node called `name`, unless it is gone, disabled or of no use.
    async fn address(&self, name: &str) -> Result<Option<Address>, zk::Error> {
        let Feed { directory, layout, .. } = self.feed;
        let path = format!("{directory}/{name}");
        let address = if layout.reads_data() {
            match self.client.get_data(&path).await {
                Ok((data, _)) => layout.address(name, &data),
                Err(zk::Error::NoNode) => Ok(None),
                Err(no @ (zk::Error::NoAuth | zk::Error::BadArguments(_))) => Err(no.into()),
                Err(no) => return Err(no),
            }
        } else {
            layout.address(name, &[])
        };
        Ok(address.unwrap_or_else(|fault| {
            log(Level::Warn, format_args!("skipping the node {path:?}: {fault}"));
            None
        }))
    }

    fn publish(&self) {
        let distinct: BTreeSet<_> = self.nodes.values().collect();
        self.feed.addresses.store(Arc::new(distinct.into_iter().cloned().collect()));
        let _ = self.feed.first_read.set(Ok(()));
        self.feed.changed.notify(usize::MAX);
    }
}

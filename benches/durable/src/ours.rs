//! This crate, with its default settings.

use std::convert::Infallible;
use std::time::Duration;

use pool_factory::PoolFactory;
use pool_factory::durable::{Queue, Store};

use crate::harness::{Contestant, Fill, Mail, handle, handle_async, sleepers};

#[derive(Clone)]
pub struct Ours(Queue<Mail>);

impl Contestant for Ours {
    const HAS_KEYS: bool = true;

    async fn open(address: &str) -> Self {
        Self(Store::open(address).unwrap().queue("mail").unwrap())
    }

    async fn push(&self, mail: &Mail) {
        self.0.push_async(mail).await.unwrap();
    }

    fn push_blocking(&self, mail: &Mail, _: &tokio::runtime::Handle) {
        self.0.push(mail).unwrap();
    }

    async fn fill(&self, mails: Vec<Mail>, how: Fill) {
        let pushes = mails.iter().enumerate().map(|(index, mail)| match how {
            Fill::Ready => self.0.task(mail).push_async(),
            Fill::Delayed => self.0.task(mail).delay(Duration::from_secs(86_400)).push_async(),
            Fill::Keyed(keys) => self.0.task(mail).key(index % keys).push_async(),
        });
        futures::future::try_join_all(pushes).await.unwrap();
    }

    async fn serve(&self) {
        let handler = |mail| {
            handle(mail);
            Ok::<(), Infallible>(())
        };
        self.0.serve(&PoolFactory::get("mail"), handler).unwrap();
    }

    async fn serve_async(&self) {
        let queue = sleepers().map_or(self.0.clone(), |count| self.0.clone().concurrency(count));
        let handler = |mail, _| async {
            handle_async(mail).await;
            Ok::<(), Infallible>(())
        };
        queue.serve_async(&PoolFactory::get("mail"), handler).unwrap();
    }

    async fn push_unique(&self, mail: &Mail, key: usize) {
        self.0.task(mail).unique_key(key).push_async().await.unwrap();
    }
}

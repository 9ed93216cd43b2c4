//! Customers who never rest, behind a load balancer.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio::sync::watch;

use super::ledger::{Failure, Ledger, ReplicaId};
use crate::http::Api;

const PRODUCTS_PER_CLIENT: i64 = 10;

pub struct Client {
    pub number: i64,
    /// The replicas that get requests. With none, the client ends.
    pub balancer: watch::Receiver<BTreeMap<ReplicaId, Api>>,
    pub ledger: watch::Sender<Ledger>,
}

impl Client {
    pub async fn run(self) {
        for visit in 0.. {
            if self.balancer.borrow().is_empty() {
                return;
            }
            self.visit(visit).await;
        }
    }

    /// Ends at the first request that fails.
    async fn visit(&self, visit: u64) -> Option<()> {
        let email = &format!("{}-{visit}@example.com", self.number);
        let customer = self.ask(visit, |api| async move { api.sign_up(email).await }).await?;
        self.promise("mail", email, 0);

        // No other client edits this product, so its name only counts up.
        let product = self.number * PRODUCTS_PER_CLIENT + visit as i64 % PRODUCTS_PER_CLIENT;
        let name = &visit.to_string();
        self.ask(visit + 1, |api| async move { api.save_product(product, name).await }).await?;
        self.promise("search", product, visit);

        let cart = self.ask(visit, async |api| api.open_cart(customer, product).await).await?;
        if visit.is_multiple_of(3) {
            self.promise("reminders", email, 0);
        } else {
            self.ask(visit + 1, async |api| api.order(cart).await).await?;
            self.promise("webhooks", cart, 0);
        }
        Some(())
    }

    /// Sends a request to the replica whose turn it is, once.
    async fn ask<F>(&self, turn: u64, request: impl FnOnce(Api) -> F) -> Option<i64>
    where
        F: Future<Output = reqwest::Result<i64>>,
    {
        let replicas = self.balancer.borrow().clone();
        let (&replica, api) = replicas.iter().cycle().nth(turn as usize)?;
        let began = Instant::now();
        match request(api.clone()).await {
            Ok(id) => {
                self.ledger.send_modify(|ledger| *ledger.answers.entry(replica).or_default() += 1);
                Some(id)
            }
            Err(error) => {
                let failure = Failure { replica, time: began..Instant::now(), error };
                self.ledger.send_modify(|ledger| ledger.failures.push(failure));
                None
            }
        }
    }

    fn promise(&self, queue: &'static str, subject: impl ToString, version: u64) {
        self.ledger.send_modify(|ledger| ledger.promise((queue, subject.to_string()), version));
    }
}

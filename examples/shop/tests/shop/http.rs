//! Serving routes on loopback, and calling the shop and its mocks.

use std::net::SocketAddr;

use axum::Router;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::PATIENCE;

/// A shop or its mocks.
#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    client: Client,
}

impl Api {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, client: Client::builder().no_proxy().timeout(PATIENCE).build().unwrap() }
    }

    pub async fn serve(routes: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let api = Self::at(listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        api
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub async fn is_ready(&self) -> reqwest::Result<bool> {
        Ok(self.client.get(self.url() + "/ready").send().await?.status().is_success())
    }

    pub async fn sign_up(&self, email: &str) -> reqwest::Result<i64> {
        id(self.client.post(self.url() + "/customers").json(&json!({ "email": email }))).await
    }

    pub async fn save_product(&self, product: i64, name: &str) -> reqwest::Result<i64> {
        let request = self.client.put(format!("{}/products/{product}", self.url()));
        id(request.json(&json!({ "name": name }))).await
    }

    pub async fn open_cart(&self, customer: i64, product: i64) -> reqwest::Result<i64> {
        let cart = json!({ "customer": customer, "product": product });
        id(self.client.post(self.url() + "/carts").json(&cart)).await
    }

    pub async fn order(&self, cart: i64) -> reqwest::Result<i64> {
        id(self.client.post(format!("{}/carts/{cart}/order", self.url()))).await
    }

    /// Sets a mock's mode, with a path such as `mail/down`.
    pub async fn set_mode(&self, path: &str, retry_after: &str) {
        let request = self.client.put(format!("{}/{path}", self.url()));
        request.body(retry_after.to_owned()).send().await.unwrap().error_for_status().unwrap();
    }
}

async fn id(request: RequestBuilder) -> reqwest::Result<i64> {
    let answer: Value = request.send().await?.error_for_status()?.json().await?;
    Ok(answer["id"].as_i64().unwrap())
}

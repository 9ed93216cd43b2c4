//! The HTTP API. Each request stores its change and its task in one transaction, so there is never
//! one without the other.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use pool_factory::Lifecycle;
use pool_factory::durable::{self, Filter};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::error::ErrorKind;

use crate::Shop;
use crate::tasks::{Mail, Order};

pub fn router(shop: Arc<Shop>) -> Router {
    Router::new()
        .route("/ready", get(ready))
        .route("/customers", post(sign_up))
        .route("/products/{id}", put(save_product))
        .route("/carts", post(open_cart))
        .route("/carts/{id}/order", post(order))
        .with_state(shop)
}

async fn ready() -> StatusCode {
    if Lifecycle::is_stopping() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
}

#[derive(Deserialize)]
struct Customer {
    email: String,
}

async fn sign_up(
    State(shop): State<Arc<Shop>>,
    Json(customer): Json<Customer>,
) -> Result<Json<Value>, Failure> {
    let mut transaction = shop.database.begin().await?;
    let id: i64 = sqlx::query_scalar("INSERT INTO customers (email) VALUES ($1) RETURNING id")
        .bind(&customer.email)
        .fetch_one(&mut *transaction)
        .await?;

    let welcome = Mail { to: customer.email, text: "Welcome!".into() };
    let push = shop.queues.mail.task(&welcome).statement()?;
    sqlx::query(push.sql()).bind(push.parameter()).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(Json(json!({ "id": id })))
}

#[derive(Deserialize)]
struct Product {
    name: String,
}

async fn save_product(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<i64>,
    Json(product): Json<Product>,
) -> Result<Json<Value>, Failure> {
    let mut transaction = shop.database.begin().await?;
    sqlx::query("INSERT INTO products VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET name = $2")
        .bind(id)
        .bind(product.name)
        .execute(&mut *transaction)
        .await?;

    // A burst of edits is indexed once, and two replicas never index one product at the same time.
    let push = shop.queues.search.task(&id).unique_key(id).statement()?;
    sqlx::query(push.sql()).bind(push.parameter()).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(Json(json!({ "id": id })))
}

#[derive(Deserialize)]
struct Cart {
    customer: i64,
    product: i64,
}

async fn open_cart(
    State(shop): State<Arc<Shop>>,
    Json(cart): Json<Cart>,
) -> Result<Json<Value>, Failure> {
    let mut transaction = shop.database.begin().await?;
    let id: i64 =
        sqlx::query_scalar("INSERT INTO carts (customer, product) VALUES ($1, $2) RETURNING id")
            .bind(cart.customer)
            .bind(cart.product)
            .fetch_one(&mut *transaction)
            .await?;

    // The key is how `order` finds the reminder again.
    let push = shop.queues.reminders.task(&id).key(id).delay(shop.remind_after).statement()?;
    sqlx::query(push.sql()).bind(push.parameter()).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(Json(json!({ "id": id })))
}

async fn order(
    State(shop): State<Arc<Shop>>,
    Path(cart): Path<i64>,
) -> Result<Json<Value>, Failure> {
    let mut transaction = shop.database.begin().await?;
    let product = sqlx::query_scalar(
        "UPDATE carts SET is_ordered = true WHERE id = $1 AND NOT is_ordered RETURNING product",
    )
    .bind(cart)
    .fetch_one(&mut *transaction)
    .await?;

    let push = shop.queues.webhooks.task(&Order { cart, product }).statement()?;
    sqlx::query(push.sql()).bind(push.parameter()).execute(&mut *transaction).await?;
    transaction.commit().await?;

    // The order stands even if this fails. The reminder then finds that the cart is no longer open.
    if let Err(error) = shop.queues.reminders.cancel_async(&Filter::all().key(cart)).await {
        tracing::warn!(cart, %error, "the reminder was not cancelled");
    }
    Ok(Json(json!({ "id": cart })))
}

/// The answer to a request that was not carried out.
struct Failure(StatusCode, String);

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let kind = error.as_database_error().map(|error| error.kind());
        let (status, text) = match (&error, kind) {
            (sqlx::Error::RowNotFound, _) => (StatusCode::NOT_FOUND, "there is no such open cart"),
            (_, Some(ErrorKind::ForeignKeyViolation)) => {
                (StatusCode::NOT_FOUND, "there is no such customer or product")
            }
            (_, Some(ErrorKind::UniqueViolation)) => {
                (StatusCode::CONFLICT, "that address has signed up already")
            }
            _ => {
                tracing::error!(%error, "a request failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed")
            }
        };
        Self(status, text.into())
    }
}

/// `statement` touches no database, so it fails only for a task that cannot be stored.
impl From<durable::Error> for Failure {
    fn from(error: durable::Error) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

//! Stands in for the mail service, the search index and the warehouse. Each can be told to misbehave.

use std::collections::HashMap;
use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;

/// One of the services that the shop calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Mail,
    Search,
    Warehouse,
}

/// How a service answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// With 200.
    #[default]
    Up,
    /// With 503.
    Down,
    /// With 400.
    Refusing,
    /// Never.
    Hung,
    /// With 429, and the body of the request that set the mode as `Retry-After`.
    Busy,
}

/// A request that a service has received.
#[derive(Clone, Debug)]
pub struct Call {
    pub service: Service,
    /// The service has accepted the call only if this is `Up`.
    pub mode: Mode,
    pub idempotency_key: String,
    pub body: Value,
}

struct Mocks {
    /// Each service's mode, and its text for `Retry-After`.
    modes: Mutex<HashMap<Service, (Mode, String)>>,
    on_call: Box<dyn Fn(Call) + Send + Sync>,
}

/// `POST /{service}` calls a service, and `PUT /{service}/{mode}` sets its mode.
pub fn router(on_call: impl Fn(Call) + Send + Sync + 'static) -> Router {
    Router::new()
        .route("/{service}", post(answer))
        .route("/{service}/{mode}", put(set_mode))
        .with_state(Arc::new(Mocks { modes: Mutex::default(), on_call: Box::new(on_call) }))
}

async fn set_mode(
    State(mocks): State<Arc<Mocks>>,
    Path((service, mode)): Path<(Service, Mode)>,
    retry_after: String,
) {
    mocks.modes.lock().unwrap().insert(service, (mode, retry_after));
}

async fn answer(
    State(mocks): State<Arc<Mocks>>,
    Path(service): Path<Service>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let (mode, retry_after) = mocks.modes.lock().unwrap().entry(service).or_default().clone();
    let key = headers.get("Idempotency-Key").and_then(|key| key.to_str().ok()).unwrap_or_default();
    (mocks.on_call)(Call { service, mode, idempotency_key: key.into(), body });
    match mode {
        Mode::Up => StatusCode::OK.into_response(),
        Mode::Down => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Mode::Refusing => StatusCode::BAD_REQUEST.into_response(),
        Mode::Hung => pending().await,
        Mode::Busy => (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, retry_after)]).into_response(),
    }
}

//! Calls to the mail service, the search index and the warehouse, and what their answers mean for a task.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use pool_factory::durable::Attempt;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Response, StatusCode, Url};
use serde::Serialize;

/// `retry_after` counts no failure, so without a limit a service could put a task off for ever.
const MAX_AGE: Duration = Duration::from_secs(3 * 86_400);

/// `Retry-After: 0` must not start a busy loop.
const MIN_DELAY: Duration = Duration::from_secs(1);

pub struct Services {
    client: Client,
    base: Url,
}

impl Services {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let base = Url::parse(&format!("{url}/")).context("the services' URL is not valid")?;
        Ok(Self { client: Client::builder().build()?, base })
    }

    /// A task may run twice after a crash. The idempotency key lets the service see that.
    pub async fn post(
        &self,
        service: &str,
        body: &impl Serialize,
        attempt: &Attempt,
    ) -> anyhow::Result<()> {
        let request = self.client.post(self.base.join(service)?).json(body);
        let response = request.header("Idempotency-Key", attempt.idempotency_key()).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }

        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        match retry_after(&response) {
            Some(_) if attempt.age() > MAX_AGE => attempt.give_up(),
            Some(delay) => attempt.retry_after(delay.clamp(MIN_DELAY, MAX_AGE)),
            None if may_pass => {} // The queue's own delays apply.
            None => attempt.give_up(),
        }
        bail!("{service} answered {status}")
    }
}

/// The header holds either a number of seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

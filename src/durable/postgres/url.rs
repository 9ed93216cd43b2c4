//! Reading a `postgres://` URL as libpq does. No error repeats any of the URL's values.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, TargetSessionAttrs};

use super::ANSWER_TIMEOUT;
use super::errors::describe;
use super::tls::Tls;
use crate::durable::Error;

const SUPPORTED: [&str; 14] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "target_session_attrs",
    "user",
];

/// Where to connect, and how.
pub(super) struct Target {
    /// At least one, each with its port.
    pub(super) hosts: Vec<(Host, u16)>,
    /// All the settings but the hosts and their ports.
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// The limit for each login.
    pub(super) timeout: Duration,
}

pub(super) fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::invalid("address", reason)
}

pub(super) fn parse(url: &str) -> Result<Target, Error> {
    // tokio-postgres reads the part before the parameters. It does not know the stricter values of
    // `sslmode`, and it adds `host` and `port` to those before them where libpq replaces them.
    let (base, query) = split_query(url);
    let base: Config = base.parse().map_err(|error| invalid(describe(&error)))?;
    let params = parameters(query)?;
    let param = |name| params.get(name).map(String::as_str).filter(|value| !value.is_empty());

    let hosts = hosts(&base, param("host"), param("port"))?;
    let mut config = Config::new();
    if let Some(user) = param("user").or(base.get_user()).filter(|user| !user.is_empty()) {
        config.user(user);
    }
    if let Some(password) = param("password").map(str::as_bytes).or(base.get_password()) {
        config.password(password);
    }
    if let Some(name) = param("dbname").or(base.get_dbname()) {
        config.dbname(name);
    }
    if let Some(options) = param("options") {
        config.options(options);
    }
    config.application_name(param("application_name").unwrap_or("pool-factory"));
    config.target_session_attrs(match param("target_session_attrs") {
        None | Some("any") => TargetSessionAttrs::Any,
        Some("read-write") => TargetSessionAttrs::ReadWrite,
        Some(_) => return Err(invalid("target_session_attrs must be any or read-write")),
    });

    config.channel_binding(match param("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        None | Some("prefer") => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => return Err(invalid("channel_binding must be disable, prefer or require")),
    });

    let timeout = match param("connect_timeout").map(str::parse::<i32>) {
        None => ANSWER_TIMEOUT,
        Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds.unsigned_abs().into()),
        Some(_) => return Err(invalid("connect_timeout must be a number of seconds above 0")),
    };
    // Reports and migrations wait long for their answers, so TCP must notice a dead network.
    config.keepalives_idle(Duration::from_secs(5)).keepalives_interval(Duration::from_secs(1));
    config.keepalives_retries(5).tcp_user_timeout(Duration::from_secs(10));

    let is_tcp = hosts.iter().any(|(host, _)| matches!(host, Host::Tcp(_)));
    let (tls, mode) = Tls::new(param, is_tcp)?;
    config.ssl_mode(mode);
    Ok(Target { hosts, config, tls, timeout })
}

/// The hosts and ports in the parameters, or else those before them.
fn hosts(
    base: &Config,
    names: Option<&str>,
    ports: Option<&str>,
) -> Result<Vec<(Host, u16)>, Error> {
    let mut hosts = base.get_hosts().to_vec();
    hosts.retain(|host| *host != Host::Tcp(String::new()));
    if let Some(names) = names {
        // It tells a socket's folder from a name.
        let mut parsed = Config::new();
        for name in names.split(',') {
            parsed.host(name);
        }
        hosts = parsed.get_hosts().to_vec();
    }
    if hosts.is_empty() {
        return Err(invalid("it names no host; for a socket, add ?host=/var/run/postgresql"));
    }
    let ports = match ports {
        Some(ports) => ports.split(',').map(str::parse).collect(),
        None => Ok(base.get_ports().to_vec()),
    };
    let mut ports = ports.map_err(|_| invalid("port is not a port number"))?;
    if ports.len() <= 1 {
        ports = vec![ports.pop().unwrap_or(5432); hosts.len()];
    }
    if ports.len() != hosts.len() {
        return Err(invalid("it must have one port, or one for each host"));
    }
    Ok(hosts.into_iter().zip(ports).collect())
}

/// A `?` in the password does not begin the parameters.
fn split_query(url: &str) -> (&str, &str) {
    let authority = url.find("://").map_or(0, |scheme| scheme + 3);
    let path = url[authority..].find('/').map_or(url.len(), |slash| authority + slash);
    let host = url[..path].find('@').unwrap_or(0);
    match url[host..].find('?') {
        Some(mark) => (&url[..host + mark], &url[host + mark + 1..]),
        None => (url, ""),
    }
}

fn parameters(query: &str) -> Result<BTreeMap<String, String>, Error> {
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(invalid("a parameter is not UTF-8")),
    };
    let mut params = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or(invalid("a parameter has no ="))?;
        let name = decode(name)?;
        if !SUPPORTED.contains(&name.as_str()) {
            // It may be the rest of a password that has a `&` in it.
            let name = if params.contains_key("password") { "after the password" } else { &name };
            let known = SUPPORTED.join(", ");
            return Err(invalid(format!("the parameter {name} is not supported; use {known}")));
        }
        params.insert(name, decode(value)?);
    }
    Ok(params)
}

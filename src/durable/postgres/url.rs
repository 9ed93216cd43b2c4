//! Reading a `postgres://` URL as libpq does. No error repeats any of the URL's values.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use native_tls::{Certificate, TlsConnector};
use percent_encoding::percent_decode_str;
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::{ANSWER_TIMEOUT, describe};
use crate::durable::Error;

const SUPPORTED: [&str; 11] = [
    "application_name",
    "connect_timeout",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "sslmode",
    "sslrootcert",
    "target_session_attrs",
    "user",
];

/// Where to connect, and how.
pub(super) struct Target {
    pub(super) config: Config,
    pub(super) tls: MakeTlsConnector,
    /// The limit for trying all the hosts.
    pub(super) timeout: Duration,
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::invalid("address", reason)
}

pub(super) fn parse(url: &str) -> Result<Target, Error> {
    // tokio-postgres reads the part before the parameters. It does not know the stricter values of
    // `sslmode`, and it adds `host` and `port` to those before them where libpq replaces them.
    let (base, query) = split_query(url);
    let base: Config = base.parse().map_err(|error| invalid(describe(&error)))?;
    let params = parameters(query)?;
    let param = |name| params.get(name).map(String::as_str).filter(|value| !value.is_empty());

    let mut config = Config::new();
    match param("host") {
        Some(hosts) => hosts.split(',').for_each(|host| _ = config.host(host)),
        None => base.get_hosts().iter().for_each(|host| match host {
            Host::Tcp(name) if name.is_empty() => {}
            Host::Tcp(name) => _ = config.host(name),
            #[cfg(unix)]
            Host::Unix(folder) => _ = config.host_path(folder),
        }),
    }
    if config.get_hosts().is_empty() {
        return Err(invalid("it names no host; for a socket, add ?host=/var/run/postgresql"));
    }
    let ports = match param("port") {
        Some(ports) => ports.split(',').map(str::parse).collect(),
        None => Ok(base.get_ports().to_vec()),
    };
    for port in ports.map_err(|_| invalid("port is not a port number"))? {
        config.port(port);
    }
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

    let for_each_host = match param("connect_timeout").map(str::parse::<i32>) {
        None => ANSWER_TIMEOUT,
        Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds.unsigned_abs().into()),
        Some(_) => return Err(invalid("connect_timeout must be a number of seconds above 0")),
    };
    config.connect_timeout(for_each_host);
    // Reports and migrations wait long for their answers, so TCP must notice a dead network.
    config.keepalives_idle(Duration::from_secs(5)).keepalives_interval(Duration::from_secs(1));
    config.keepalives_retries(5).tcp_user_timeout(Duration::from_secs(10));
    let timeout = for_each_host.saturating_mul(config.get_hosts().len() as u32);

    // libpq ignores `sslmode` on a Unix socket.
    let is_tcp = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
    let (mode, tls) = encryption(param("sslmode"), param("sslrootcert"), is_tcp)?;
    config.ssl_mode(mode);
    Ok(Target { config, tls: MakeTlsConnector::new(tls), timeout })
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

fn encryption(
    mode: Option<&str>,
    roots: Option<&str>,
    is_tcp: bool,
) -> Result<(SslMode, TlsConnector), Error> {
    let uses_system_roots = roots == Some("system");
    let mode = mode.unwrap_or(if uses_system_roots { "verify-full" } else { "prefer" });
    if uses_system_roots && mode != "verify-full" {
        return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
    }
    let negotiation = match mode {
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            let known = "disable, prefer, require, verify-ca or verify-full";
            return Err(invalid(format!("sslmode must be {known}")));
        }
    };
    let negotiation = if is_tcp { negotiation } else { SslMode::Disable };

    let mut tls = TlsConnector::builder();
    tls.danger_accept_invalid_hostnames(mode != "verify-full");
    if negotiation != SslMode::Disable && !uses_system_roots {
        tls.disable_built_in_roots(true);
        // As in libpq, even the weaker modes check the chain if the file is there.
        match roots.map(PathBuf::from).or_else(default_roots).filter(|file| file.exists()) {
            Some(file) => {
                let unusable = |reason: String| invalid(format!("sslrootcert: {reason}"));
                let pem = fs::read(file).map_err(|error| unusable(error.to_string()))?;
                let roots = Certificate::stack_from_pem(&pem).unwrap_or_default();
                if roots.is_empty() {
                    return Err(unusable("the file holds no PEM certificate".into()));
                }
                for root in roots {
                    tls.add_root_certificate(root);
                }
            }
            None if mode.starts_with("verify") => {
                let advice = "set sslrootcert to a file that exists, or to system";
                return Err(invalid(format!("sslmode={mode} needs root certificates: {advice}")));
            }
            None => _ = tls.danger_accept_invalid_certs(true),
        }
    }
    Ok((negotiation, tls.build().map_err(invalid)?))
}

fn default_roots() -> Option<PathBuf> {
    let (variable, file) = match cfg!(windows) {
        true => ("APPDATA", "postgresql/root.crt"),
        false => ("HOME", ".postgresql/root.crt"),
    };
    Some(PathBuf::from(env::var_os(variable)?).join(file))
}

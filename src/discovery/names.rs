//! Checks the text that becomes a ZooKeeper path or a list of servers.

use super::{Address, Error};

const DEFAULT_PORT: u16 = 2181;
const MAX_NAME_BYTES: usize = 255;

/// Splits a connection string into its servers and its chroot.
pub(super) fn servers_and_chroot(text: &str) -> Result<(Vec<Address>, String), Error> {
    const WHAT: &str = "connection string";
    if let Some((_secret, rest)) = text.rsplit_once('@') {
        let reason = "pass credentials to `Builder::digest`";
        return Err(Error::invalid(WHAT, &format!("...@{rest}"), reason));
    }
    if text.contains("://") {
        return Err(Error::invalid(WHAT, text, "write host:port, without a scheme"));
    }
    let (servers, chroot) = text.split_once('/').unwrap_or((text, ""));
    if chroot.contains(',') {
        return Err(Error::invalid(WHAT, text, "the chroot comes once, after the last server"));
    }
    let servers = servers
        .split(',')
        .map(str::trim)
        .filter(|server| !server.is_empty())
        .map(server_address)
        .collect::<Result<Vec<_>, Error>>()?;
    if servers.is_empty() {
        return Err(Error::invalid(WHAT, text, "it names no server"));
    }
    Ok((servers, directory("chroot", chroot)?))
}

fn server_address(server: &str) -> Result<Address, Error> {
    let has_port = server.contains(':') && !server.ends_with(']');
    if has_port { server.parse() } else { Address::new(server, DEFAULT_PORT) }
}

/// Returns `text` with one slash before each name and none after the last. The top is `""`.
pub(super) fn directory(what: &'static str, text: &str) -> Result<String, Error> {
    text.trim()
        .split('/')
        .filter(|name| !name.is_empty())
        .map(|name| child("", name).map_err(|reason| Error::invalid(what, text, reason)))
        .collect()
}

/// The directory of `service`, which is always directly under `root`.
pub(super) fn service_directory(root: &str, service: &str) -> Result<String, Error> {
    child(root, service).map_err(|reason| Error::invalid("service name", service, reason))
}

fn child(parent: &str, name: &str) -> Result<String, String> {
    // The server checks UTF-16 units and refuses surrogates, so nothing past U+FFFF is allowed.
    let forbidden =
        |c: &char| c.is_control() || matches!(c, '/' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        Err(format!("a name is 1 to {MAX_NAME_BYTES} bytes long"))
    } else if name == "." || name == ".." {
        Err(format!("{name:?} is not a name"))
    } else if let Some(c) = name.chars().find(forbidden) {
        Err(format!("a name in ZooKeeper cannot contain {c:?}"))
    } else {
        Ok(format!("{parent}/{name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untidy_connection_strings_mean_the_same_as_tidy_ones() {
        for (text, servers, chroot) in [
            ("zk", "zk:2181", ""),
            ("a:1,b:2/", "a:1,b:2", ""),
            (" a:1 , B,\n[::1], /apps//prod/ \n", "a:1,b:2181,[::1]:2181", "/apps/prod"),
        ] {
            let servers = servers.split(',').map(|server| server.parse().unwrap()).collect();
            assert_eq!(servers_and_chroot(text), Ok((servers, chroot.into())));
        }
    }

    #[test]
    fn a_bad_connection_string_names_its_fault() {
        for (text, fault) in [
            (" ", "no server"),
            ("/prod", "no server"),
            ("a:1,b:x", "\"b:x\""),
            ("a:1;b:2", "\"a:1;b:2\""),
            ("zookeeper://a:1", "scheme"),
            ("a:1/prod,b:2/prod", "comes once"),
            ("a:1/prod/..", "not a name"),
        ] {
            let message = servers_and_chroot(text).unwrap_err().to_string();
            assert!(message.contains(fault), "{text:?}: {message}");
        }
    }

    #[test]
    fn credentials_in_a_connection_string_are_not_repeated() {
        let error = servers_and_chroot("zk://me:s3@c/ret@a:1").unwrap_err();
        assert_eq!(
            error.to_string(),
            "invalid connection string \"...@a:1\": pass credentials to `Builder::digest`"
        );
    }
}

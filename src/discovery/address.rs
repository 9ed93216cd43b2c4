//! A host and a port, in one canonical spelling.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;

use super::Error;

/// Where an instance of a service listens: an IPv4 address, an IPv6 address or a host name, and
/// a port.
///
/// Different spellings of one address compare equal. It is cheap to clone, and
/// [`TcpStream::connect`](std::net::TcpStream::connect) takes it as it is.
///
/// ```
/// use pool_factory::discovery::Address;
///
/// let address: Address = "[0:0:0:0:0:0:0:1]:8004".parse()?;
/// assert_eq!(address, Address::new("::1", 8004)?);
/// assert_eq!(address.to_string(), "[::1]:8004");
/// # Ok::<(), pool_factory::discovery::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Arc<str>,
    port: NonZeroU16,
}

impl Address {
    /// The address of `port` on `host`. An IPv6 address may come with or without brackets.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if `host` is neither an IP address nor a host name, or `port` is 0.
    pub fn new(host: &str, port: u16) -> Result<Self, Error> {
        let invalid = |reason| Error::invalid("address", &format!("{host}:{port}"), reason);
        Ok(Self {
            host: canonical_host(host.trim()).map_err(invalid)?.into(),
            port: NonZeroU16::new(port).ok_or_else(|| invalid("the port is 0"))?,
        })
    }

    /// The host name in lower case, or the IP address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port, which is never 0.
    pub fn port(&self) -> u16 {
        self.port.get()
    }

    /// Reads text that is known to end in a port. Java writes `host + ":" + port`, which leaves
    /// an IPv6 address without its brackets.
    pub(super) fn split_at_last_colon(text: &str) -> Result<Self, Error> {
        let invalid = |reason| Error::invalid("address", text, reason);
        let (host, port) = text.rsplit_once(':').ok_or_else(|| invalid("it has no port"))?;
        let port = port.trim().parse().map_err(|_| invalid("it must end in a port, 1 to 65535"))?;
        Self::new(host, port)
    }

    /// Fails for `0.0.0.0` and `::`, which can be listened on but name no machine.
    pub(super) fn reject_wildcard(&self) -> Result<(), Error> {
        if self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            let reason = "clients cannot connect to a wildcard; register the machine's address";
            return Err(Error::invalid("address", &self.to_string(), reason));
        }
        Ok(())
    }
}

fn canonical_host(host: &str) -> Result<String, &'static str> {
    if host.contains(':') {
        return canonical_ipv6(host);
    }
    let name = host.strip_suffix('.').unwrap_or(host);
    // Underscores are not legal in host names, but Docker hands them out.
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let is_label = |label: &str| !label.is_empty() && label.chars().all(allowed);
    if host.is_empty() {
        Err("it has no host")
    } else if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        let ip: IpAddr = host.parse().map_err(|_| "the host is not a valid IPv4 address")?;
        Ok(ip.to_string())
    } else if name.len() <= 253 && name.split('.').all(is_label) {
        Ok(host.to_ascii_lowercase())
    } else {
        Err("a host name is up to 253 ASCII letters, digits, '-' and '_', with dots between")
    }
}

fn canonical_ipv6(host: &str) -> Result<String, &'static str> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    // Java appends the interface that an address was found on, which means nothing elsewhere.
    let (ip, zone) = bare.split_once('%').unwrap_or((bare, ""));
    let ip: Ipv6Addr =
        ip.parse().map_err(|_| "the host has a ':' in it but is not an IPv6 address")?;
    if ip.is_unicast_link_local() && !zone.is_empty() {
        return Err("a link-local address with a zone works on one machine only");
    }
    Ok(ip.to_canonical().to_string())
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().parse::<Ipv6Addr>().is_ok() {
            return Err(Error::invalid("address", text, "write IPv6 as [address]:port"));
        }
        Self::split_at_last_colon(text)
    }
}

impl TryFrom<&str> for Address {
    type Error = Error;

    fn try_from(text: &str) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<&String> for Address {
    type Error = Error;

    fn try_from(text: &String) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<SocketAddr> for Address {
    type Error = Error;

    fn try_from(address: SocketAddr) -> Result<Self, Error> {
        address.to_string().parse()
    }
}

impl From<&Address> for Address {
    fn from(address: &Address) -> Self {
        address.clone()
    }
}

impl ToSocketAddrs for Address {
    type Iter = std::vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        (self.host(), self.port()).to_socket_addrs()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_are_equal() {
        for (text, canonical) in [
            (" 10.0.0.1:80\n", "10.0.0.1:80"),
            ("Pay-1.Example.COM:80", "pay-1.example.com:80"),
            ("pay_1.svc.:80", "pay_1.svc.:80"),
            ("[2001:DB8:0::1]:80", "[2001:db8::1]:80"),
            ("0:0:0:0:0:0:0:1:80", "[::1]:80"),
            ("2001:db8:0:0:0:0:0:1%eth0:80", "[2001:db8::1]:80"),
            ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_bad_address_names_its_fault() {
        for (text, fault) in [
            ("", "no port"),
            ("pay", "no port"),
            (":80", "no host"),
            ("pay:0", "port is 0"),
            ("pay:65536", "end in a port"),
            ("[::1]", "end in a port"),
            ("2001:db8::1:80", "[address]:port"),
            ("10.0.0.256:80", "IPv4"),
            ("010.0.0.1:80", "IPv4"),
            ("http://pay:80", "not an IPv6"),
            ("../pay:80", "host name"),
            ("pay..com:80", "host name"),
            ("[fe80::1%eth0]:80", "link-local"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(fault), "{text:?}: {message}");
        }
    }
}

//! How an address is written into a node, and read back.

use std::fmt;
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::Address;

/// How instances are stored in ZooKeeper. Servers and their clients must agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `<root>/<service>/<host>:<port>`: the node's name is the address, and its data is ignored.
    /// An IPv6 address may lack brackets or have a `%zone`.
    #[default]
    Plain,
    /// `<root>/<service>/<random id>` holding a `ServiceInstance` as JSON, as in Apache Curator's
    /// `ServiceDiscovery`. Clients read `address`, and `port` or else `sslPort`. `"enabled":false`
    /// hides the instance.
    Curator,
}

/// One service at one address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Instance {
    pub service: String,
    pub address: Address,
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", self.service, self.address)
    }
}

/// The node that announces an [`Instance`].
pub(super) struct Node {
    pub directory: String,
    pub path: String,
    pub data: Vec<u8>,
    /// Whether the node of a restarted server has the same name.
    pub name_is_reused: bool,
}

/// The part of Curator's `ServiceInstance` that says where to connect.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CuratorInstance {
    address: Option<String>,
    port: Option<u16>,
    ssl_port: Option<u16>,
    enabled: Option<bool>,
}

impl Layout {
    /// The node for `instance` in its service's `directory`.
    pub(super) fn node(self, directory: String, instance: &Instance) -> Node {
        let (name, data) = match self {
            Self::Plain => (instance.address.to_string(), Vec::new()),
            Self::Curator => {
                let id = Uuid::new_v4().to_string();
                // No `enabled`: it defaults to true, and old versions of Curator fail on the field.
                let json = json!({
                    "name": instance.service,
                    "id": id,
                    "address": instance.address.host(),
                    "port": instance.address.port(),
                    "sslPort": null,
                    "payload": null,
                    "registrationTimeUTC": UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(),
                    "serviceType": "DYNAMIC",
                    "uriSpec": null,
                });
                (id, json.to_string().into_bytes())
            }
        };
        let path = format!("{directory}/{name}");
        Node { path, directory, data, name_is_reused: self.reuses_names() }
    }

    /// Whether a restarted server's node has the name of its predecessor's, and so replaces it.
    pub(super) fn reuses_names(self) -> bool {
        self == Self::Plain
    }

    /// Whether [`address`](Self::address) looks at a node's data.
    pub(super) fn reads_data(self) -> bool {
        self == Self::Curator
    }

    /// The address that a node announces, or `None` if its instance is disabled.
    pub(super) fn address(
        self,
        name: &str,
        data: &[u8],
    ) -> Result<Option<Address>, Box<dyn std::error::Error>> {
        let address = match self {
            Self::Plain => Address::split_at_last_colon(name)?,
            Self::Curator => {
                let instance: CuratorInstance = serde_json::from_slice(data)?;
                if instance.enabled == Some(false) {
                    return Ok(None);
                }
                let host = instance.address.ok_or("it has no address")?;
                let port = instance.port.or(instance.ssl_port).ok_or("it has no port")?;
                Address::new(&host, port)?
            }
        };
        address.reject_wildcard()?;
        Ok(Some(address))
    }
}

//! The ACLs of the nodes and directories that we create, and the check of those that we find.
//!
//! ZooKeeper decides who may create or delete a node by the ACL of its parent. So a service's
//! directory is what protects its nodes.

use zookeeper_client::{self as zk, Acl, Acls, Client, CreateMode, Permission};

const CREATOR_ALL: Acl = Acl::new_const(Permission::ALL, "auth", "");
const ANYONE_READ: Acl = Acl::new_const(Permission::READ, "world", "anyone");
const ANYONE_CREATE: Acl = Acl::new_const(Permission::CREATE, "world", "anyone");

/// For a service's directory and its nodes.
static PROTECTED: [Acl; 2] = [CREATOR_ALL, ANYONE_READ];
/// For the directories above it, in which other users must be able to add their own services.
static SHARED: [Acl; 3] = [CREATOR_ALL, ANYONE_READ, ANYONE_CREATE];

/// Who may change the nodes that we create. Anyone may read them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writers {
    Anyone,
    SameCredentials,
}

impl Writers {
    pub fn node_acls(self) -> Acls<'static> {
        self.acls(&PROTECTED)
    }

    fn acls(self, with_credentials: &'static [Acl]) -> Acls<'static> {
        match self {
            Self::Anyone => Acls::anyone_all(),
            Self::SameCredentials => Acls::new(with_credentials),
        }
    }

    /// Creates a service's directory and any that are missing above it.
    pub async fn create_directory(self, client: &Client, path: &str) -> Result<(), zk::Error> {
        let protected = CreateMode::Persistent.with_acls(self.acls(&PROTECTED));
        let shared = CreateMode::Persistent.with_acls(self.acls(&SHARED));
        loop {
            match (client.create(path, &[], &protected).await, path.rsplit_once('/')) {
                (Ok(_) | Err(zk::Error::NodeExists), _) => return Ok(()),
                (Err(zk::Error::NoNode), Some((parent, _))) => {
                    client.mkdir(parent, &shared).await?
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// Whether we have credentials, and the directory lets anybody delete our nodes all the same.
    pub async fn are_bypassed_in(self, client: &Client, path: &str) -> Result<bool, zk::Error> {
        if self == Self::Anyone {
            return Ok(false);
        }
        match client.get_acl(path).await {
            Ok((acls, _)) => Ok(acls.iter().any(lets_anybody_delete)),
            // A directory that hides its ACL from us is not open to all.
            Err(zk::Error::NoAuth) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn lets_anybody_delete(acl: &Acl) -> bool {
    let anybody = acl.scheme() == "world" || acl.scheme() == "ip" && acl.id().ends_with("/0");
    // Whoever has `ADMIN` can grant themselves the rest.
    anybody && (acl.permission().has(Permission::DELETE) || acl.permission().has(Permission::ADMIN))
}

//! Creates and deletes this session's nodes without ever deleting a successor's.
//!
//! In the plain layout a restarted server has the same node name as its predecessor, whose
//! session may still be alive. The newcomer replaces the node in one transaction, so that the
//! address is never missing.
//!
//! The predecessor may be deleting its node at that very moment, and ZooKeeper's `delete` checks
//! a version, not an owner. So a node is born with a version that differs from that of the node it
//! replaces, and from the 0 that other programs' nodes start with. A late `delete` then fails.

use futures::future::join_all;
use zookeeper_client::{
    self as zk, Acl, Acls, Client, CreateMode, MultiWriteError, OneshotWatcher, Permission, Stat,
};

use super::layout::Node;

/// Paths to a transaction: few enough to stay under the server's limit of 1 MB a request.
const BATCH: usize = 1000;

/// Who may change the nodes that we create. Anyone may read them.
#[derive(Clone, Copy)]
pub(super) enum Writers {
    Anyone,
    SameCredentials,
}

impl Writers {
    fn acls(self) -> Acls<'static> {
        static GUARDED: [Acl; 2] = [
            Acl::new_const(Permission::ALL, "auth", ""),
            Acl::new_const(Permission::READ, "world", "anyone"),
        ];
        match self {
            Self::Anyone => Acls::anyone_all(),
            Self::SameCredentials => Acls::new(&GUARDED),
        }
    }
}

/// Sees to it that `node` exists, and returns a watch on it and, if it is ours, its version.
/// Another session's node of that name is replaced if `take_over`, and otherwise left alone.
pub(super) async fn ensure(
    client: &Client,
    node: &Node,
    writers: Writers,
    mut take_over: bool,
) -> Result<(OneshotWatcher, Option<i32>), Box<dyn std::error::Error>> {
    loop {
        let (found, watch) = client.check_and_watch_stat(&node.path).await?;
        let version = version_if_ours(client, found);
        match found {
            Some(_) if version.is_some() || !take_over => return Ok((watch, version)),
            Some(stat) if stat.ephemeral_owner == 0 => {
                return Err(format!("{:?} exists and is not ephemeral", node.path).into());
            }
            _ => {}
        }
        match create(client, node, writers, found).await {
            Ok(()) => take_over = false,
            Err(zk::Error::NoNode) => {
                let options = CreateMode::Persistent.with_acls(writers.acls());
                client.mkdir(&node.directory, &options).await?;
            }
            Err(zk::Error::NodeExists | zk::Error::BadVersion) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

async fn create(
    client: &Client,
    node: &Node,
    writers: Writers,
    replaced: Option<Stat>,
) -> Result<(), zk::Error> {
    let replaced = replaced.map(|stat| stat.version);
    let mut transaction = client.new_multi_writer();
    if replaced.is_some() {
        transaction.add_delete(&node.path, replaced)?;
    }
    let options = CreateMode::Ephemeral.with_acls(writers.acls());
    transaction.add_create(&node.path, &node.data, &options)?;
    let version = if replaced == Some(1) { 2 } else { 1 };
    for _ in 0..version {
        transaction.add_set_data(&node.path, &node.data, None)?;
    }
    transaction.commit().await?;
    Ok(())
}

/// A node to delete, with its version if it is known to be ours, which saves a round trip.
pub(super) type Doomed<'a> = (&'a Node, Option<i32>);

/// Deletes those of `nodes` that are ours, all at once, and returns an outcome for each.
pub(super) async fn delete(client: &Client, nodes: &[Doomed<'_>]) -> Vec<Result<(), zk::Error>> {
    join_all(nodes.chunks(BATCH).map(|batch| delete_batch(client, batch))).await.concat()
}

async fn delete_batch(client: &Client, nodes: &[Doomed<'_>]) -> Vec<Result<(), zk::Error>> {
    let mut outcomes = vec![Ok(()); nodes.len()];
    let mut first_try = true;
    loop {
        let versions = nodes.iter().map(async |&(node, known)| match known {
            Some(_) if first_try => Ok(known),
            _ => client.check_stat(&node.path).await.map(|stat| version_if_ours(client, stat)),
        });
        let versions = join_all(versions).await;
        let mut transaction = client.new_multi_writer();
        let mut included = Vec::new();
        for (((node, _), version), outcome) in nodes.iter().zip(versions).zip(&mut outcomes) {
            match version {
                Ok(version @ Some(_)) if outcome.is_ok() => {
                    if let Err(error) = transaction.add_delete(&node.path, version) {
                        *outcome = Err(error);
                    } else {
                        included.push(outcome);
                    }
                }
                Ok(_) => {}
                Err(error) => *outcome = Err(error),
            }
        }
        match transaction.commit().await {
            Ok(_) => return outcomes,
            Err(MultiWriteError::OperationFailed { index, source }) => {
                // Look again. A node that may not be deleted must not keep the others in place.
                first_try = false;
                if !matches!(source, zk::Error::NoNode | zk::Error::BadVersion) {
                    *included[index] = Err(source);
                }
            }
            Err(MultiWriteError::RequestFailed { source }) => {
                return vec![Err(source); nodes.len()];
            }
        }
    }
}

fn version_if_ours(client: &Client, stat: Option<Stat>) -> Option<i32> {
    stat.filter(|stat| stat.ephemeral_owner == client.session_id().0).map(|stat| stat.version)
}

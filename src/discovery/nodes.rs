//! Creates, repairs and deletes this session's nodes, without deleting a successor's.
//!
//! In the plain layout a restarted server's node has the same name as its predecessor's, whose
//! session may still be alive. The successor replaces the node in one transaction, so that the
//! address is never missing.
//!
//! The predecessor's `delete` may be on its way at that moment, and ZooKeeper checks its version
//! but not the node's owner. So deleting takes two steps. First a write raises the node to
//! [`MARKED`], a version that no new node has, and its reply says who owns the node. Only then is
//! that version deleted. A late first step deletes nothing, and a late second step fails.

use std::error::Error;

use futures::future::join_all;
use zookeeper_client::{
    self as zk, Client, CreateMode, MultiWriteError, MultiWriteResult, OneshotWatcher, Stat,
};

use super::access::Writers;
use super::layout::Node;

/// How many deletions share a transaction. The server's limit is 1 MB a request.
const BATCH: usize = 1000;

/// The version of a node that its owner is about to delete. Ours start at 1 or 2, and those of
/// other programs at 0.
const MARKED: i32 = 3;

/// A node that is in place.
pub(super) struct Placed {
    pub watch: OneshotWatcher,
    /// The node's version, or `None` if the node is a successor's.
    pub version: Option<i32>,
}

/// Makes sure that `node` exists with the right data. The first time, it replaces a predecessor's
/// node. Later it leaves a successor's alone, and passes each fault that it repairs to `warn`.
pub(super) async fn ensure(
    client: &Client,
    node: &Node,
    writers: Writers,
    first_time: bool,
    warn: impl Fn(&str),
) -> Result<Placed, Box<dyn Error>> {
    let Node { path, directory, .. } = node;
    let mut replace_predecessor = first_time;
    loop {
        let (found, watch) = client.check_and_watch_stat(path).await?;
        let version = version_if_ours(client, found);
        let (fault, repaired) = match found {
            Some(_) if version.is_some() => match restore_data(client, node).await {
                Ok(false) => return Ok(Placed { watch, version }),
                restored => ("was overwritten", restored.map(drop)),
            },
            Some(stat) if node.name_is_reused && stat.ephemeral_owner == 0 => {
                return Err(format!("{path:?} exists and is not ephemeral").into());
            }
            Some(_) if node.name_is_reused && !replace_predecessor => {
                return Ok(Placed { watch, version });
            }
            _ => {
                let fault = if found.is_some() { "was replaced" } else { "was missing" };
                let is_open = writers.are_bypassed_in(client, directory).await;
                if is_open == Ok(true) {
                    let risk = format!(
                        "anybody can delete or replace nodes in {directory:?}, so credentials do \
                         not protect them; restrict that directory's ACL"
                    );
                    // A service that is already running is better off unprotected than missing.
                    if first_time {
                        return Err(risk.into());
                    }
                    warn(&risk);
                }
                match is_open {
                    Ok(_) => (fault, create(client, node, writers, found).await),
                    Err(error) => (fault, Err(error)),
                }
            }
        };
        let in_directory = |error| format!("{error} in {directory:?}");
        match repaired {
            Ok(()) if first_time => replace_predecessor = false,
            Ok(()) => warn(&format!("the node {path:?} {fault}, and has been restored")),
            Err(zk::Error::NoNode) if found.is_none() => {
                writers.create_directory(client, directory).await.map_err(in_directory)?;
            }
            // Somebody else changed the node meanwhile. Look again.
            Err(zk::Error::NoNode | zk::Error::NodeExists | zk::Error::BadVersion) => {}
            Err(error) => return Err(in_directory(error).into()),
        }
    }
}

/// Writes the node's data again if it has changed, and returns whether it had.
async fn restore_data(client: &Client, node: &Node) -> Result<bool, zk::Error> {
    // Nobody reads the data of a node that is created without any.
    if node.data.is_empty() {
        return Ok(false);
    }
    let (data, stat) = client.get_data(&node.path).await?;
    if data != node.data {
        client.set_data(&node.path, &node.data, Some(stat.version)).await?;
    }
    Ok(data != node.data)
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
    let options = CreateMode::Ephemeral.with_acls(writers.node_acls());
    transaction.add_create(&node.path, &node.data, &options)?;
    // Each write raises the version by one. With a version of its own, the new node is also safe
    // from a predecessor that deletes in one step.
    let version = if replaced == Some(1) { 2 } else { 1 };
    for _ in 0..version {
        transaction.add_set_data(&node.path, &node.data, None)?;
    }
    transaction.commit().await?;
    Ok(())
}

/// A node to delete. If it was last seen as ours, its version then saves a round trip.
pub(super) type Deletion<'a> = (&'a Node, Option<i32>);

/// Deletes those of `nodes` that are ours, all at once, and returns a result for each.
pub(super) async fn delete(client: &Client, nodes: &[Deletion<'_>]) -> Vec<Result<(), zk::Error>> {
    join_all(nodes.chunks(BATCH).map(|batch| delete_batch(client, batch))).await.concat()
}

async fn delete_batch(client: &Client, nodes: &[Deletion<'_>]) -> Vec<Result<(), zk::Error>> {
    let mut results = vec![Ok(()); nodes.len()];
    let mut first_try = true;
    loop {
        let marks =
            nodes.iter().map(|&(node, seen)| mark(client, node, seen.filter(|_| first_try)));
        let versions = join_all(marks).await;
        let mut transaction = client.new_multi_writer();
        let mut included = Vec::new();
        for (((node, _), version), result) in nodes.iter().zip(versions).zip(&mut results) {
            match version {
                Ok(version @ Some(_)) if result.is_ok() => {
                    if let Err(error) = transaction.add_delete(&node.path, version) {
                        *result = Err(error);
                    } else {
                        included.push(result);
                    }
                }
                Ok(_) => {}
                Err(error) => *result = Err(error),
            }
        }
        match transaction.commit().await {
            Ok(_) => return results,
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

/// The first step of a deletion. Returns the version to delete, or `None` if the node is not ours.
async fn mark(
    client: &Client,
    node: &Node,
    mut seen: Option<i32>,
) -> Result<Option<i32>, zk::Error> {
    loop {
        if seen.is_none() {
            seen = version_if_ours(client, client.check_stat(&node.path).await?);
        }
        // A node with a unique name has no successor.
        let Some(version) = seen.filter(|&version| node.name_is_reused && version < MARKED) else {
            return Ok(seen);
        };
        let mut transaction = client.new_multi_writer();
        for expected in version..MARKED {
            transaction.add_set_data(&node.path, &node.data, Some(expected))?;
        }
        match transaction.commit().await.map(|mut writes| writes.pop()).map_err(zk::Error::from) {
            Ok(Some(MultiWriteResult::SetData { stat })) => {
                return Ok(version_if_ours(client, Some(stat)));
            }
            Err(zk::Error::NoNode | zk::Error::BadVersion) => seen = None,
            // An ACL or a quota may forbid the write and still allow the deletion.
            _ => return Ok(seen),
        }
    }
}

fn version_if_ours(client: &Client, stat: Option<Stat>) -> Option<i32> {
    stat.filter(|stat| stat.ephemeral_owner == client.session_id().0).map(|stat| stat.version)
}

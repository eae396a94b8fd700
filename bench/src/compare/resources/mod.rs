//! The rows in which Ringmill runs alone, to show that its cost follows what clients do.

mod cache;
mod creation;
mod session;

use super::{cluster::Cluster, row::Row};

pub async fn measure(cluster: &Cluster<'_>, row: Row) -> anyhow::Result<()> {
    match row {
        Row::IdleSession => Box::pin(session::measure(cluster)).await,
        Row::ClusterCreate => Box::pin(creation::measure(cluster)).await,
        _ => Box::pin(cache::measure(cluster, row)).await,
    }
}

//! The deliveries of the share partitions that this broker leads.

use std::rc::Rc;

use futures_util::future::join_all;

use super::{
    catalog::*,
    exposition::{Exposition, Labels},
};
use crate::{services::shares::SharePartitions, shard::Shard};

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    join_all(shard.ask_all(measure)).await.into_iter().for_each(|it| out.append(it));
}

async fn measure(shard: Rc<Shard>) -> Exposition {
    let mut out = Exposition::default();
    for partition in SharePartitions::of(&shard).all() {
        let (topic, index) = (partition.topic(), partition.id().index);
        let labels: &Labels =
            &[("sharegroup", &partition.group), ("topic", &topic), ("partition", &index)];
        partition.look(|it| {
            out.put(&SHARE_LOCKED, labels, it.locked_records());
            out.put(&SHARE_WAITING, labels, it.waiting_records());
            out.put(&SHARE_ARCHIVING, labels, it.archiving_records());
            out.put(&SHARE_ACCEPTED, labels, it.counts.accepted);
            out.put(&SHARE_REDELIVERED, labels, it.counts.redelivered);
            out.put(&SHARE_DEAD_LETTERED, labels, it.counts.dead_lettered);
            out.put(&SHARE_DISCARDED, labels, it.counts.discarded);
        });
        shard.runtime.yield_if_needed().await;
    }
    out
}

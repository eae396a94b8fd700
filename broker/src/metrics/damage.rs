//! What the scrubbers have read, and what has been repaired.

use std::{rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_storage::Activity;

use super::{catalog::*, exposition::Exposition};
use crate::shard::Shard;

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    let measure = async |shard: Rc<Shard>| {
        let replicas = shard.opened_replicas()?;
        let age = replicas.stores.all().iter().filter_map(|store| store.scrub_age()).max();
        Some((replicas.stores.activity(), age.unwrap_or_default(), replicas.damaged_count()))
    };
    let (mut total, mut oldest, mut damaged) = (Activity::default(), Duration::ZERO, 0);
    for (activity, age, count) in join_all(shard.ask_all(measure)).await.into_iter().flatten() {
        (total, oldest, damaged) = (total + activity, oldest.max(age), damaged + count);
    }
    out.put(&SCRUBBED_BYTES, &[], total.scrubbed_bytes);
    out.put(&SCRUB_AGE, &[], oldest.as_secs());
    out.put(&DAMAGED_REPLICAS, &[], damaged);
    out.put(&REPAIRS, &[], total.repairs);
}

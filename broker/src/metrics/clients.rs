//! What keeps clients out or holds them up: logins, certificates, quotas and open transactions.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_controller::metadata::quotas::QuotaType;
use ringmill_coordinator::transaction::Transactions;

use super::{catalog::*, exposition::Exposition};
use crate::{
    services::{coordinator_host::CoordinatorShards, security::Security},
    shard::{ClientCounts, Shard},
};

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    for (keystore, tls) in Security::of(shard).keystores() {
        if let Some(ms) = tls.expires_at_ms() {
            out.put(&CERTIFICATE_EXPIRY, &[("keystore", &keystore)], ms / 1000);
        }
    }
    let counts = join_all(shard.ask_all(async |shard| shard.counters.of_clients())).await;
    describe_logins(out, shard, &counts);
    if shard.node.settings.is_broker() {
        describe_quotas(out, &counts);
        let ages_ms = join_all(shard.ask_all(transaction_ages_ms)).await.concat();
        out.put(&OPEN_TRANSACTIONS, &[], ages_ms.len());
        out.put(&OLDEST_TRANSACTION, &[], ages_ms.into_iter().max().unwrap_or(0) as f64 / 1000.0);
    }
}

/// Each series is there from the start, so that a rate shows its first events too.
fn describe_logins(out: &mut Exposition, shard: &Shard, counts: &[ClientCounts]) {
    let settings = &shard.node.settings;
    let listeners = settings.listeners.iter().chain(&settings.cluster.controller_listeners);
    let names = listeners.map(|it| it.name.as_str()).chain([ClientCounts::HTTP_LISTENER]);
    for name in names {
        let failures = counts.iter().filter_map(|it| it.failed_logins.get(name));
        out.put(&FAILED_LOGINS, &[("listener", &name)], failures.sum::<u64>());
    }
}

fn describe_quotas(out: &mut Exposition, counts: &[ClientCounts]) {
    let mut quotas = BTreeMap::from(QuotaType::ALL.map(|it| (it.key(), (0, Duration::ZERO))));
    for (&quota, (requests, time)) in counts.iter().flat_map(|it| &it.throttles) {
        let total = quotas.entry(quota).or_default();
        *total = (total.0 + requests, total.1 + *time);
    }
    for (quota, (requests, time)) in quotas {
        out.put(&THROTTLED, &[("quota", &quota)], requests);
        out.put(&THROTTLE_TIME, &[("quota", &quota)], time.as_secs_f64());
    }
}

async fn transaction_ages_ms(shard: Rc<Shard>) -> Vec<i64> {
    let mut ages = Vec::new();
    for coordinator in CoordinatorShards::<Transactions>::of(&shard).all() {
        ages.extend(coordinator.call(|machine, cx| machine.open_ages_ms(cx)).unwrap_or_default());
        shard.runtime.yield_if_needed().await;
    }
    ages
}

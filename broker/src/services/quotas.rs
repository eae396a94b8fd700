//! Holds clients to their byte rates as Kafka does: the reply says how long the client is to pause,
//! and its connection is not read meanwhile.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use ringmill_config::QuotaWindows;
use ringmill_controller::metadata::quotas::{Party, Traffic};
use ringmill_core::runtime::Tick;

use super::security::Principal;
use crate::shard::Shard;

const MIN_SWEPT_ACCOUNTS: usize = 1024;
/// Of the debt that earlier requests have left. Producers that never wait could pile up any amount.
const MAX_OLD_DEBT: Duration = Duration::from_secs(600);

/// The traffic, the user's name and a hash of the client id, which may be long.
type Holder = (u8, Option<String>, Option<u64>);

/// Those of all shards. An account outlives its connections.
#[derive(Default)]
pub struct Accounts(Mutex<AccountTable>);

#[derive(Default)]
struct AccountTable {
    accounts: BTreeMap<Holder, Arc<Mutex<Account>>>,
    sweep_at_count: usize,
}

/// Only clients that have a quota take its lock.
struct Account {
    /// Negative for a debt.
    credit_bytes: f64,
    as_of: Tick,
    bytes_per_second: f64,
}

/// What a connection knows of its quotas.
#[derive(Default)]
pub struct QuotaState {
    /// The index of the metadata and the client id that `accounts` were found for.
    found_for: Option<(u64, String)>,
    accounts: [Option<Arc<Mutex<Account>>>; 2],
    pub muted: Option<(Traffic, Tick)>,
    has_fetched: bool,
    has_produced: bool,
    /// Of the first Produce, which is counted before it is read.
    prepaid_bytes: usize,
}

/// A connection's quotas, for the length of one call.
pub struct Quota<'a> {
    pub shard: &'a Shard,
    pub state: &'a mut QuotaState,
    pub principal: &'a Principal,
    pub client_id: &'a str,
}

impl Account {
    fn refill(&mut self, now: Tick, windows: QuotaWindows) {
        // Another shard may have read its clock later and come sooner.
        let now = now.max(self.as_of);
        let earned = (now - self.as_of).as_secs_f64() * self.bytes_per_second;
        let most = windows.burst.as_secs_f64() * self.bytes_per_second;
        (self.credit_bytes, self.as_of) = ((self.credit_bytes + earned).min(most), now);
    }

    /// Gives the time until it is out of debt.
    fn spend(&mut self, bytes: usize, now: Tick, windows: QuotaWindows) -> Duration {
        self.refill(now, windows);
        let least = -MAX_OLD_DEBT.as_secs_f64() * self.bytes_per_second;
        self.credit_bytes = self.credit_bytes.max(least) - bytes as f64;
        let ms = (-1000.0 * self.credit_bytes / self.bytes_per_second).ceil();
        Duration::from_millis(ms.clamp(0.0, i32::MAX.into()) as u64)
    }
}

impl Accounts {
    fn open(
        &self,
        holder: Holder,
        rate: u64,
        now: Tick,
        windows: QuotaWindows,
    ) -> Arc<Mutex<Account>> {
        let (mut table, bytes_per_second) = (locked(&self.0), rate as f64);
        if table.accounts.len() >= table.sweep_at_count {
            table.accounts.retain(|_, account| {
                Arc::strong_count(account) > 1 || !locked(account).spend(0, now, windows).is_zero()
            });
            table.sweep_at_count = MIN_SWEPT_ACCOUNTS.max(2 * table.accounts.len());
        }
        let credit_bytes = windows.one.as_secs_f64() * bytes_per_second;
        let new = || Arc::new(Mutex::new(Account { credit_bytes, as_of: now, bytes_per_second }));
        let account = table.accounts.entry(holder).or_insert_with(new).clone();
        locked(&account).bytes_per_second = bytes_per_second;
        account
    }
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Quota<'_> {
    pub fn applies(&mut self, traffic: Traffic) -> bool {
        self.account(traffic).is_some()
    }

    /// Counts a request's or a reply's bytes, and gives the milliseconds for which the client must
    /// pause.
    pub fn charge(&mut self, traffic: Traffic, bytes: usize) -> i32 {
        let shard = self.shard;
        let bytes = bytes.saturating_sub(std::mem::take(&mut self.state.prepaid_bytes));
        let Some(account) = self.account(traffic) else { return 0 };
        let now = shard.runtime.now();
        let pause = locked(account).spend(bytes, now, shard.node.settings.network.quota_windows);
        self.state.muted = (!pause.is_zero()).then(|| (traffic, now + pause));
        pause.as_millis() as i32
    }

    pub fn may_join_debt(&self) -> bool {
        !self.state.has_produced && !self.shard.image_ref().quotas().is_empty()
    }

    /// Counts a connection's first Produce, and gives the time at which the debt before it is paid.
    /// So connections that arrive together take turns, and a busy one starves none.
    pub fn prepay(&mut self, bytes: usize) -> Tick {
        let (now, windows) =
            (self.shard.runtime.now(), self.shard.node.settings.network.quota_windows);
        (self.state.has_produced, self.state.prepaid_bytes) = (true, bytes);
        let Some(mut account) = self.account(Traffic::Produce).map(locked) else {
            return now;
        };
        let debt = account.spend(0, now, windows);
        account.spend(bytes, now, windows);
        now + debt
    }

    /// The most that a fetch may bring, which keeps its pause short. An error is the pause of a new
    /// connection that joins a debt, and gets nothing.
    pub fn fetch_limit(&mut self) -> Result<usize, i32> {
        let window = self.shard.node.settings.network.quota_windows.one;
        let Some(account) = self.account(Traffic::Fetch) else { return Ok(usize::MAX) };
        let limit = (locked(account).bytes_per_second * window.as_secs_f64()) as usize;
        let is_first = !std::mem::replace(&mut self.state.has_fetched, true);
        match is_first.then(|| self.charge(Traffic::Fetch, 0)) {
            Some(pause_ms @ 1..) => Err(pause_ms),
            _ => Ok(limit),
        }
    }

    fn account(&mut self, traffic: Traffic) -> Option<&Mutex<Account>> {
        let (shard, id, state) = (self.shard, self.client_id, &mut *self.state);
        let image = shard.image_ref();
        if image.quotas().is_empty() {
            return None;
        }
        if state.found_for.as_ref().is_none_or(|(index, of)| *index != image.index() || of != id) {
            state.found_for = Some((image.index(), id.to_owned()));
            let (user, mut hasher) = (self.principal.name(), DefaultHasher::new());
            id.hash(&mut hasher);
            state.accounts = [Traffic::Produce, Traffic::Fetch].map(|traffic| {
                let (entity, rate) = image.quotas().find(user, id, traffic)?;
                let user = (entity.user != Party::Absent).then(|| user.to_owned());
                let holder = (
                    traffic as u8,
                    user,
                    (entity.client != Party::Absent).then(|| hasher.finish()),
                );
                let windows = shard.node.settings.network.quota_windows;
                Some(shard.local::<Arc<Accounts>>().open(
                    holder,
                    rate,
                    shard.runtime.now(),
                    windows,
                ))
            });
        }
        state.accounts[traffic as usize].as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const WINDOWS: QuotaWindows = QuotaWindows { one: SECOND, burst: Duration::from_secs(10) };

    #[test]
    fn a_client_that_pauses_as_told_gets_its_rate_and_saves_up_one_burst() {
        let (start, accounts) = (Tick::default(), Accounts::default());
        let account = accounts.open((0, None, None), 1000, start, WINDOWS);
        let mut now = start;
        for _ in 0..404 {
            now = now + locked(&account).spend(250, now, WINDOWS);
        }
        assert_eq!(now - start, 100 * SECOND);
        assert_eq!(locked(&account).spend(12_000, now + 3600 * SECOND, WINDOWS), 2 * SECOND);
    }

    #[test]
    fn a_flood_of_client_ids_is_forgotten_and_a_debt_is_not() {
        let (now, accounts) = (Tick::default(), Accounts::default());
        let open = |client| accounts.open((0, None, Some(client)), 1000, now, WINDOWS);
        locked(&open(0)).spend(6000, now, WINDOWS);
        (1..10_000).for_each(|client| drop(open(client)));
        assert!(locked(&accounts.0).accounts.len() <= MIN_SWEPT_ACCOUNTS);
        assert_eq!(locked(&open(0)).spend(0, now, WINDOWS), 5 * SECOND);
    }
}

//! What each holder of a quota has used of it: a token bucket that may go into debt.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ringmill_config::QuotaWindows;
use ringmill_controller::metadata::quotas::QuotaType;
use ringmill_core::runtime::Tick;

const MIN_SWEPT_ACCOUNTS: usize = 1024;
/// Producers that never wait could pile up any amount.
const MAX_OLD_DEBT: Duration = Duration::from_secs(600);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// The user's name, and a hash of the client id, which may be long.
    Client(Option<String>, Option<u64>),
    Address(IpAddr),
    Broker,
}

/// Those of all shards. An account outlives its connections.
#[derive(Default)]
pub struct Accounts(Mutex<AccountTable>);

#[derive(Default)]
struct AccountTable {
    accounts: BTreeMap<(QuotaType, Holder), Account>,
    sweep_at_count: usize,
}

/// Only clients that have a quota take its lock.
#[derive(Clone)]
pub struct Account(Arc<Mutex<Balance>>);

/// Its amounts are in the unit of the quota's type.
pub struct Balance {
    /// Negative for a debt.
    credit: f64,
    as_of: Tick,
    pub per_second: f64,
    /// The credit of a new account, the most that one saves up, and the most debt that earlier
    /// requests leave. Each is the time that it takes to earn.
    initial: Duration,
    burst: Duration,
    max_old_debt: Duration,
}

impl Balance {
    fn new(kind: QuotaType, per_second: f64, now: Tick, windows: QuotaWindows) -> Balance {
        let QuotaWindows { one, burst, mutation_burst } = windows;
        let (initial, burst, max_old_debt) = match kind {
            QuotaType::Produce | QuotaType::Fetch => (one, burst, MAX_OLD_DEBT),
            QuotaType::Request => (one, burst, burst),
            QuotaType::Connection => (burst, burst, one),
            QuotaType::ControllerMutation => (mutation_burst, mutation_burst, MAX_OLD_DEBT),
        };
        let credit = initial.as_secs_f64() * per_second;
        Balance { credit, as_of: now, per_second, initial, burst, max_old_debt }
    }

    fn refill(&mut self, now: Tick) {
        // Another shard may have read its clock later and come sooner.
        let now = now.max(self.as_of);
        let earned = self.worth(now - self.as_of);
        (self.credit, self.as_of) = ((self.credit + earned).min(self.worth(self.burst)), now);
    }

    fn worth(&self, time: Duration) -> f64 {
        time.as_secs_f64() * self.per_second
    }

    /// The time until it is out of debt.
    pub fn debt(&mut self, now: Tick) -> Duration {
        self.refill(now);
        let ms = (-1000.0 * self.credit / self.per_second).ceil();
        Duration::from_millis(ms.clamp(0.0, i32::MAX.into()) as u64)
    }

    /// Gives the time until it is out of debt.
    pub fn spend(&mut self, amount: f64, now: Tick) -> Duration {
        self.refill(now);
        self.credit = self.credit.max(-self.worth(self.max_old_debt)) - amount;
        self.debt(now)
    }

    pub fn refund(&mut self, amount: f64) {
        self.credit += amount;
    }

    /// Whether a new account in its place would gain its holder nothing.
    fn is_settled(&mut self, now: Tick) -> bool {
        self.refill(now);
        self.credit >= self.worth(self.initial)
    }
}

impl Account {
    pub fn lock(&self) -> MutexGuard<'_, Balance> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Accounts {
    pub fn open(
        &self,
        (kind, holder): (QuotaType, Holder),
        per_second: f64,
        now: Tick,
        windows: QuotaWindows,
    ) -> Account {
        let mut table = self.0.lock().expect("a panic ends the process");
        if table.accounts.len() >= table.sweep_at_count {
            table
                .accounts
                .retain(|_, it| Arc::strong_count(&it.0) > 1 || !it.lock().is_settled(now));
            table.sweep_at_count = MIN_SWEPT_ACCOUNTS.max(2 * table.accounts.len());
        }
        let new = || Account(Arc::new(Mutex::new(Balance::new(kind, per_second, now, windows))));
        let account = table.accounts.entry((kind, holder)).or_insert_with(new).clone();
        account.lock().per_second = per_second;
        account
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BURST: Duration = Duration::from_secs(10);
    const WINDOWS: QuotaWindows = QuotaWindows { one: SECOND, burst: BURST, mutation_burst: BURST };

    #[test]
    fn a_client_that_pauses_as_told_gets_its_rate_and_saves_up_one_burst() {
        let (start, accounts) = (Tick::default(), Accounts::default());
        let account = accounts.open((QuotaType::Fetch, Holder::Broker), 1000.0, start, WINDOWS);
        let mut now = start;
        for _ in 0..404 {
            now = now + account.lock().spend(250.0, now);
        }
        assert_eq!(now - start, 100 * SECOND);
        assert_eq!(account.lock().spend(12_000.0, now + 3600 * SECOND), 2 * SECOND);
    }

    #[test]
    fn a_flood_of_client_ids_is_forgotten_and_a_debt_is_not() {
        let (now, accounts) = (Tick::default(), Accounts::default());
        let open = |client| {
            let holder = Holder::Client(None, Some(client));
            accounts.open((QuotaType::Produce, holder), 1000.0, now, WINDOWS)
        };
        open(0).lock().spend(6000.0, now);
        (1..10_000).for_each(|client| drop(open(client)));
        assert!(accounts.0.lock().unwrap().accounts.len() <= MIN_SWEPT_ACCOUNTS);
        assert_eq!(open(0).lock().debt(now), 5 * SECOND);
    }
}

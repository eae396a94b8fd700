//! Holds clients to their quotas as Kafka does: the reply says how long the client is to pause,
//! and its connection is not read meanwhile.

mod accounts;

use std::{
    fmt::{self, Display},
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ringmill_controller::metadata::quotas::{Party, QuotaType};
use ringmill_core::{runtime::Tick, summary::Quoted};

use self::accounts::Holder;
pub use self::accounts::{Account, Accounts};
use super::security::Principal;
use crate::shard::Shard;

/// What a connection knows of its quotas.
#[derive(Default)]
pub struct QuotaState {
    /// The index of the metadata and the client id that `accounts` were found for.
    found_for: Option<(u64, String)>,
    accounts: [Option<Account>; QuotaType::ALL.len()],
    pub muted: Option<(QuotaType, Tick)>,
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

/// Every pause that a quota imposes passes through here.
fn note_throttle(
    shard: &Shard,
    (kind, whom): (QuotaType, impl Display),
    pause: Duration,
) -> Option<Duration> {
    if pause.is_zero() {
        return None;
    }
    if shard.counters.note_throttle(kind.key(), pause, shard.runtime.now()) {
        tracing::info!("{whom} is throttled by its quota {}", kind.key());
    }
    Some(pause)
}

fn open(shard: &Shard, key: (QuotaType, Holder), per_second: f64) -> Account {
    let windows = shard.node.settings.network.quota_windows;
    shard.local::<Arc<Accounts>>().open(key, per_second, shard.runtime.now(), windows)
}

/// Counts a new connection against `max.connection.creation.rate`, and waits for its turn.
pub async fn await_connection_turn(shard: &Shard) {
    let Some(rate) = shard.live_settings().max_connection_rate() else { return };
    let window = shard.node.settings.network.quota_windows.one;
    // As in Kafka no wait is longer than a window, so even a rate of 0 locks nobody out.
    let per_second = f64::from(rate).max(1.0 / window.as_secs_f64());
    let account = open(shard, (QuotaType::Connection, Holder::Broker), per_second);
    let debt = account.lock().spend(1.0, shard.runtime.now());
    if let Some(pause) =
        note_throttle(shard, (QuotaType::Connection, "this broker"), debt.min(window))
    {
        shard.runtime.sleep(pause).await;
    }
}

/// Counts a new connection against its address's quota. An error is how long to hold it before it
/// is closed, which keeps its client from trying again at once.
pub fn admit_connection(shard: &Shard, address: IpAddr) -> Result<(), Duration> {
    let Some(rate) = shard.image_ref().quotas().connection_rate(address) else { return Ok(()) };
    let account =
        open(shard, (QuotaType::Connection, Holder::Address(address.to_canonical())), rate);
    let mut balance = account.lock();
    let debt = balance.spend(1.0, shard.runtime.now());
    let window = shard.node.settings.network.quota_windows.one;
    note_throttle(shard, (QuotaType::Connection, address), debt.min(window)).map_or(
        Ok(()),
        |pause| {
            balance.refund(1.0);
            Err(pause)
        },
    )
}

impl Display for Quota<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with client id {}", self.principal, Quoted(self.client_id))
    }
}

impl Quota<'_> {
    /// Counts a request's or a reply's bytes, and gives the milliseconds for which the client must
    /// pause, for them or for its request time.
    pub fn charge(&mut self, kind: QuotaType, bytes: usize) -> i32 {
        let shard = self.shard;
        let bytes = bytes.saturating_sub(std::mem::take(&mut self.state.prepaid_bytes));
        if shard.image_ref().quotas().is_empty() {
            return 0;
        }
        let for_bytes =
            self.account(kind).map(|it| it.lock().spend(bytes as f64, shard.runtime.now()));
        let (for_bytes, for_time) = (for_bytes.unwrap_or_default(), self.pause_for_time());
        match for_bytes >= for_time {
            true => self.mute(kind, for_bytes),
            false => self.mute(QuotaType::Request, for_time),
        }
    }

    /// Counts the time that the shard has spent on a request. The next reply has the pause for it.
    pub fn charge_time(&mut self, busy: Duration) {
        let now = self.shard.runtime.now();
        if let Some(account) = self.account(QuotaType::Request) {
            account.lock().spend(100.0 * busy.as_secs_f64(), now);
        }
    }

    /// As in Kafka it is one window at most, so that a member's session outlasts it.
    pub fn pause_for_time(&mut self) -> Duration {
        let shard = self.shard;
        let debt = self.account(QuotaType::Request).map(|it| it.lock().debt(shard.runtime.now()));
        debt.unwrap_or_default().min(shard.node.settings.network.quota_windows.one)
    }

    /// Has the connection go unread after this request. Gives the pause in milliseconds.
    pub fn mute(&mut self, kind: QuotaType, pause: Duration) -> i32 {
        let end = note_throttle(self.shard, (kind, &*self), pause)
            .map(|it| self.shard.runtime.now() + it);
        self.state.muted = end.map(|end| (kind, end));
        pause.as_millis() as i32
    }

    pub fn may_join_debt(&self) -> bool {
        !self.state.has_produced && self.shard.image_ref().quotas().has(QuotaType::Produce)
    }

    /// Counts a connection's first Produce, and gives the time at which the debt before it is paid.
    /// So connections that arrive together take turns, and a busy one starves none.
    pub fn prepay(&mut self, bytes: usize) -> Tick {
        let (shard, now) = (self.shard, self.shard.runtime.now());
        (self.state.has_produced, self.state.prepaid_bytes) = (true, bytes);
        let Some(mut balance) = self.account(QuotaType::Produce).map(Account::lock) else {
            return now;
        };
        let debt = balance.spend(0.0, now);
        balance.spend(bytes as f64, now);
        drop(balance);
        now + note_throttle(shard, (QuotaType::Produce, &*self), debt).unwrap_or_default()
    }

    /// The most that a fetch may bring, which keeps its pause short. An error is the pause of a new
    /// connection that joins a debt, and gets nothing.
    pub fn fetch_limit(&mut self) -> Result<usize, i32> {
        let shard = self.shard;
        let window = shard.node.settings.network.quota_windows.one;
        let Some(account) = self.account(QuotaType::Fetch).cloned() else { return Ok(usize::MAX) };
        if !std::mem::replace(&mut self.state.has_fetched, true) {
            let debt = account.lock().spend(0.0, shard.runtime.now());
            if !debt.is_zero() {
                return Err(self.mute(QuotaType::Fetch, debt));
            }
        }
        Ok((account.lock().per_second * window.as_secs_f64()) as usize)
    }

    /// `None` if the client has no such quota.
    pub fn account(&mut self, kind: QuotaType) -> Option<&Account> {
        let (shard, id, state) = (self.shard, self.client_id, &mut *self.state);
        let image = shard.image_ref();
        if !image.quotas().has(kind) {
            return None;
        }
        if state.found_for.as_ref().is_none_or(|(index, of)| *index != image.index() || of != id) {
            state.found_for = Some((image.index(), id.to_owned()));
            let (user, mut hasher) = (self.principal.name(), DefaultHasher::new());
            id.hash(&mut hasher);
            state.accounts = QuotaType::ALL.map(|kind| {
                let (entity, rate) = image.quotas().find(user, id, kind)?;
                let holder = Holder::Client(
                    (entity.user != Party::Absent).then(|| user.to_owned()),
                    (entity.client != Party::Absent).then(|| hasher.finish()),
                );
                Some(open(shard, (kind, holder), rate))
            });
        }
        state.accounts[kind as usize].as_ref()
    }
}

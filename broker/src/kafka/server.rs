//! The limits and buffers that connections share.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use futures_util::lock::Mutex;
use kafka_protocol::messages::ApiKey;
use ringmill_core::{batch::Inflater, sync::Budget};
use ringmill_net::{FrameReader, Scratch};

use super::{addresses::Addresses, apis::produce::InFlight};
use crate::{
    count_limit::CountLimit,
    metrics::Scraper,
    shard::{Locals, Node, Shard},
};

const HUGE_FRAME_BYTES: usize = 4 << 20;

/// The limits that the connections of all shards share.
pub struct SocketServer {
    pub addresses: Addresses,
    pub read_ahead_connections: CountLimit,
    pub fetch_sessions: CountLimit,
    pub fetched_partitions: CountLimit,
}

/// What the connections of one shard share.
pub struct Processor {
    pub server: Arc<SocketServer>,
    pub request_budgets: RequestBudgets,
    /// Of all replies that wait for room in a socket.
    pub unsent_bytes: Cell<usize>,
    max_unsent_bytes: usize,
    pub scratch: Scratch,
    pub inflater: RefCell<Inflater>,
    pub(super) produces: InFlight,
    /// For `ringmill top`.
    pub scraper: Mutex<Scraper>,
}

impl SocketServer {
    pub fn new(node: &Node) -> SocketServer {
        SocketServer {
            addresses: Addresses::default(),
            read_ahead_connections: CountLimit::new(node.limits.read_ahead_connections),
            fetch_sessions: CountLimit::new(node.settings.network.fetch_session_slots),
            fetched_partitions: CountLimit::new(node.limits.fetched_partitions),
        }
    }

    /// Creates one shard's processor.
    pub fn install(self: Arc<Self>, locals: &mut Locals, node: &Node) {
        locals.insert(Rc::new(Processor {
            server: self,
            request_budgets: RequestBudgets::new(node.limits.request_bytes),
            unsent_bytes: Cell::new(0),
            max_unsent_bytes: node.limits.unsent_bytes,
            scratch: Scratch::default(),
            produces: InFlight::default(),
            scraper: Mutex::default(),
            inflater: RefCell::new(Inflater::new(node.settings.storage.max_decompressed_bytes)),
        }));
    }
}

impl Processor {
    /// A connection keeps the result, so that its requests need no lookup.
    pub fn of(shard: &Shard) -> &Rc<Processor> {
        shard.local()
    }

    /// What is left of the budget for replies that clients have not taken.
    pub fn room_for_replies(&self) -> usize {
        self.max_unsent_bytes.saturating_sub(self.unsent_bytes.get())
    }
}

/// One for each size of request, so that larger ones never starve smaller ones.
pub struct RequestBudgets {
    small: Rc<Budget>,
    large: Rc<Budget>,
    huge: Rc<Budget>,
    /// Writes with `acks=all` hold their shares until followers have fetched, so what a follower
    /// sends must never wait for those.
    fetches: Rc<Budget>,
}

impl RequestBudgets {
    pub fn new(bytes: usize) -> RequestBudgets {
        let eighths = |count: usize| Budget::new((bytes / 8 * count).max(1));
        RequestBudgets {
            small: eighths(1),
            large: eighths(4),
            huge: eighths(2),
            fetches: eighths(1),
        }
    }

    /// `start` is the frame's first bytes, which are its API key.
    pub fn for_frame(&self, length: usize, start: &[u8]) -> &Rc<Budget> {
        let is_key = |key: ApiKey| start.starts_with(&(key as i16).to_be_bytes());
        match length {
            HUGE_FRAME_BYTES.. => &self.huge,
            _ if is_key(ApiKey::Fetch) || is_key(ApiKey::ApiVersions) => &self.fetches,
            _ if FrameReader::is_shared(length) => &self.small,
            _ => &self.large,
        }
    }
}

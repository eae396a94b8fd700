//! The limits on connections, requests and byte rates.

use std::time::Duration;

use crate::{
    error::{Excerpt, SettingsError},
    table::broker::*,
    values::Values,
};

/// Keeps a Fetch response well inside the 31 bits of a frame's length.
const FETCH_MAX_BYTES_LIMIT: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkSettings {
    pub socket_request_max_bytes: usize,
    /// `None` leaves the size to the kernel's own tuning.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `None` leaves the size to the kernel's own tuning.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub connections_max_idle: Option<Duration>,
    /// Each host with its own limit.
    pub max_connections_overrides: Vec<(String, usize)>,
    /// `None` takes a share of the host's memory.
    pub queued_max_request_bytes: Option<u64>,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// The most partitions in one DescribeTopicPartitions response.
    pub max_described_partitions: usize,
    pub quota_windows: QuotaWindows,
    pub zero_copy_send: bool,
}

/// How much unused quota a client has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaWindows {
    /// At its start.
    pub one: Duration,
    /// At most, after a long silence.
    pub burst: Duration,
    /// Of changes to topics, both at its start and at most.
    pub mutation_burst: Duration,
}

impl NetworkSettings {
    pub(crate) fn read(values: &mut Values) -> Result<NetworkSettings, SettingsError> {
        if values.get(FETCH_MAX_BYTES) > FETCH_MAX_BYTES_LIMIT {
            values.set(FETCH_MAX_BYTES, FETCH_MAX_BYTES_LIMIT);
        }
        let one = values.get(QUOTA_WINDOW_SIZE_SECONDS);
        let burst = one * (values.get(QUOTA_WINDOW_NUM) - 1).max(1);
        let mutation_burst = values.get(CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS)
            * values.get(CONTROLLER_QUOTA_WINDOW_NUM);
        Ok(NetworkSettings {
            socket_request_max_bytes: values.get(SOCKET_REQUEST_MAX_BYTES),
            socket_send_buffer_bytes: values.get(SOCKET_SEND_BUFFER_BYTES),
            socket_receive_buffer_bytes: values.get(SOCKET_RECEIVE_BUFFER_BYTES),
            connections_max_idle: connections_max_idle(values)?,
            queued_max_request_bytes: queued_max_request_bytes(values)?,
            max_connections_overrides: max_connections_overrides(values)?,
            fetch_max_bytes: values.get(FETCH_MAX_BYTES),
            fetch_session_slots: values.get(MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS),
            max_described_partitions: values.get(MAX_REQUEST_PARTITION_SIZE_LIMIT),
            quota_windows: QuotaWindows { one, burst, mutation_burst },
            zero_copy_send: values.get(RINGMILL_ZERO_COPY_SEND),
        })
    }
}

fn connections_max_idle(values: &Values) -> Result<Option<Duration>, SettingsError> {
    let key = CONNECTIONS_MAX_IDLE_MS;
    match values.get(key) {
        0 => Err(values.error(&key, "that would close every connection; write -1 for no limit")),
        ms => Ok(u64::try_from(ms).ok().map(Duration::from_millis)),
    }
}

fn queued_max_request_bytes(values: &Values) -> Result<Option<u64>, SettingsError> {
    let request_bytes = values.get(SOCKET_REQUEST_MAX_BYTES);
    match values.get(QUEUED_MAX_REQUEST_BYTES) {
        Some(bytes) if bytes < request_bytes as u64 => {
            let problem = format!("it must be at least {SOCKET_REQUEST_MAX_BYTES}={request_bytes}");
            Err(values.error(&QUEUED_MAX_REQUEST_BYTES, problem))
        }
        bytes => Ok(bytes),
    }
}

fn max_connections_overrides(values: &Values) -> Result<Vec<(String, usize)>, SettingsError> {
    let key = MAX_CONNECTIONS_PER_IP_OVERRIDES;
    let read = |item: &str| {
        let pair = item.rsplit_once(':').and_then(|(host, limit)| {
            let host = host.trim().trim_start_matches('[').trim_end_matches(']');
            Some((host.to_owned(), limit.trim().parse().ok()?))
        });
        pair.filter(|(host, _)| !host.is_empty())
            .ok_or_else(|| values.error(&key, format!("{} is not host:count", Excerpt(item))))
    };
    values.get(key).into_iter().map(read).collect()
}

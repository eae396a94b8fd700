//! Runs cluster duties ahead of client requests.

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::future::FutureExt;
use ringmill_core::runtime::Priority;

use crate::shard::Shard;

/// Runs `work` ahead of requests, until it ends or the result is dropped.
pub fn in_control_queue<T: 'static, Work: Future<Output = T> + 'static>(
    shard: &Shard,
    work: Work,
) -> impl Future<Output = T> + use<T, Work> {
    let (mut report, outcome) = oneshot::channel();
    shard.runtime.spawn(Priority::Control, async move {
        if let Some(value) = or(work.map(Some), report.cancellation().map(|()| None)).await {
            drop(report.send(value));
        }
    });
    outcome.map(|outcome| outcome.expect("the task reports unless this is dropped"))
}

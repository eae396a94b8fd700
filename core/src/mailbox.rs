//! Lock-free, ordered messages between shards.
//!
//! Each shard has one bounded queue that all others push to. Sending never waits: what does not
//! fit stays, in order, with the sender, whose request budget bounds how much that can be.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use crossbeam_queue::{ArrayQueue, SegQueue};
use futures_util::task::AtomicWaker;

use crate::ShardId;

struct Inbox<T> {
    queue: ArrayQueue<T>,
    /// Taken by the first push of a burst, so the rest of the burst wakes nobody.
    owner: AtomicWaker,
    /// Senders that found the queue full.
    blocked: SegQueue<ShardId>,
}

/// One shard's end of the mailboxes.
pub struct Mailbox<T> {
    own: ShardId,
    inboxes: Arc<[Inbox<T>]>,
    /// By destination: messages that wait for room.
    backlog: RefCell<Vec<(ShardId, VecDeque<T>)>>,
}

/// Connects `shards` shards, each with room for `capacity` messages.
pub fn connect<T>(shards: usize, capacity: usize) -> Vec<Mailbox<T>> {
    let inbox = |_| Inbox {
        queue: ArrayQueue::new(capacity),
        owner: AtomicWaker::new(),
        blocked: SegQueue::new(),
    };
    let inboxes: Arc<[_]> = (0..shards).map(inbox).collect();
    let mailbox =
        |own| Mailbox { own: ShardId(own), inboxes: inboxes.clone(), backlog: RefCell::default() };
    (0..shards).map(mailbox).collect()
}

impl<T> Mailbox<T> {
    pub fn shard(&self) -> ShardId {
        self.own
    }

    pub fn shard_count(&self) -> usize {
        self.inboxes.len()
    }

    /// Messages from one shard to another arrive in the order of these calls.
    pub fn send(&self, to: ShardId, message: T) {
        let mut backlog = self.backlog.borrow_mut();
        if let Some((_, waiting)) = backlog.iter_mut().find(|(shard, _)| *shard == to) {
            waiting.push_back(message);
        } else if let Err(message) = self.push(to, message) {
            backlog.push((to, VecDeque::from([message])));
        }
    }

    /// Waits for the next message. One task must keep calling this, as it also sends the backlog.
    pub async fn receive(&self) -> T {
        poll_fn(|cx| self.poll_receive(cx)).await
    }

    fn poll_receive(&self, cx: &Context<'_>) -> Poll<T> {
        let inbox = &self.inboxes[self.own.0];
        let mut message = inbox.queue.pop();
        if message.is_none() {
            inbox.owner.register(cx.waker());
            message = inbox.queue.pop();
        }
        if inbox.queue.len() <= inbox.queue.capacity() / 2 {
            for _ in 0..inbox.blocked.len() {
                if let Some(sender) = inbox.blocked.pop() {
                    self.inboxes[sender.0].owner.wake();
                }
            }
        }
        self.send_backlog();
        message.map_or(Poll::Pending, Poll::Ready)
    }

    fn send_backlog(&self) {
        self.backlog.borrow_mut().retain_mut(|(to, waiting)| {
            while let Some(message) = waiting.pop_front() {
                if let Err(message) = self.push(*to, message) {
                    waiting.push_front(message);
                    return true;
                }
            }
            false
        });
    }

    fn push(&self, to: ShardId, message: T) -> Result<(), T> {
        let inbox = &self.inboxes[to.0];
        let pushed = inbox.queue.push(message);
        if pushed.is_err() {
            inbox.blocked.push(self.own);
        }
        // Also after a failure: the owner may have drained its queue before it could see us.
        inbox.owner.wake();
        pushed
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;

    #[test]
    fn messages_keep_their_order_through_full_queues() {
        const SHARDS: usize = 3;
        const EACH: usize = 20_000;
        /// Sent when a shard has all of its messages, so that none leaves with a backlog unsent.
        const DONE: usize = usize::MAX;
        let exchange = |mailbox: Mailbox<(usize, usize)>| {
            let own = mailbox.shard().0;
            let send_to_all =
                |number| (0..SHARDS).for_each(|to| mailbox.send(ShardId(to), (own, number)));
            (0..EACH).for_each(send_to_all);
            let (mut next, mut done) = ([0; SHARDS], 0);
            while done < SHARDS {
                let (from, number) = block_on(mailbox.receive());
                if number == DONE {
                    done += 1;
                    continue;
                }
                assert_eq!(number, next[from]);
                next[from] += 1;
                if next == [EACH; SHARDS] {
                    // Every queue has room for these once its owner has caught up.
                    send_to_all(DONE);
                }
            }
            while !mailbox.backlog.borrow().is_empty() {
                mailbox.send_backlog();
                std::thread::yield_now();
            }
        };
        std::thread::scope(|scope| {
            for mailbox in connect(SHARDS, 4) {
                scope.spawn(move || exchange(mailbox));
            }
        });
    }
}

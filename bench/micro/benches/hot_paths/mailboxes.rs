//! Messages between two shards. A thread that waits is parked, as an idle shard is.

use std::thread;

use criterion::{BenchmarkId, Criterion, Throughput};
use futures_lite::future::block_on;
use ringmill_core::{
    ShardId,
    mailbox::{self, Mailbox},
};

/// As in the broker.
const CAPACITY: usize = 1024;

enum Message {
    Plain,
    AnswerThis,
    Stop,
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mailbox");
    let mut mailboxes = mailbox::connect(2, CAPACITY);
    let (other, own) = (mailboxes.remove(1), mailboxes.remove(0));

    group.bench_function("on one thread", |bencher| {
        bencher.iter(|| {
            own.send(ShardId(1), Message::Plain);
            block_on(other.receive())
        })
    });

    let answering = thread::spawn(move || block_on(answer(other)));
    for burst in [1, 64] {
        group.throughput(Throughput::Elements(burst));
        group.bench_function(BenchmarkId::new("a burst and its answer", burst), |bencher| {
            bencher.iter(|| {
                (1..burst).for_each(|_| own.send(ShardId(1), Message::Plain));
                own.send(ShardId(1), Message::AnswerThis);
                block_on(own.receive())
            })
        });
    }
    own.send(ShardId(1), Message::Stop);
    answering.join().unwrap();
}

async fn answer(mailbox: Mailbox<Message>) {
    loop {
        match mailbox.receive().await {
            Message::Plain => {}
            Message::AnswerThis => mailbox.send(ShardId(0), Message::Plain),
            Message::Stop => return,
        }
    }
}

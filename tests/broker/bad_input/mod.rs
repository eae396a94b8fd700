//! Bad input closes a connection or fails a request. The broker keeps serving, within 1 GiB.

mod bombs;
mod floods;
mod frames;
mod hoarding;
mod mutations;

use ringmill_tests::{
    Broker, Client, Setup, Topic,
    batches::{plain, records},
};

/// A broker with a well-behaved client that must not suffer.
struct LimitedBroker {
    broker: Broker,
    bystander: Client,
    topic: Topic,
}

impl LimitedBroker {
    fn start() -> LimitedBroker {
        LimitedBroker::start_with(Setup::new())
    }

    /// The cap is `RLIMIT_DATA`, which counts writable private memory, touched or not, so even a
    /// huge allocation that is never used aborts the broker. `RLIMIT_AS` would also count code and
    /// the address space that allocators reserve for each thread, which is no memory at all.
    fn start_with(setup: Setup) -> LimitedBroker {
        let broker = setup.ulimit("-d", 1 << 20).start();
        let mut bystander = broker.connect();
        let topic = bystander.create_topic(2);
        LimitedBroker { broker, bystander, topic }
    }

    /// On an old connection and on a new one, and on both shards.
    #[track_caller]
    fn assert_serves(&mut self) {
        for client in [&mut self.bystander, &mut self.broker.connect()] {
            for partition in 0..2 {
                let offset = client.produce(&self.topic, partition, plain(["alive"])).unwrap();
                let fetched = records(&client.fetch(&self.topic, partition, offset).unwrap());
                assert_eq!(fetched[0].value.as_deref(), Some(&b"alive"[..]));
            }
        }
    }

    #[track_caller]
    fn assert_closes(&self, bytes: &[u8]) {
        let mut client = self.broker.connect();
        client.write(bytes);
        assert!(client.is_closed_unanswered(), "{:02x?}", &bytes[..bytes.len().min(60)]);
    }
}

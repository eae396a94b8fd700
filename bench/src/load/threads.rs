//! Spreads a load over several threads.

use std::{
    cell::Cell,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Context;
use flume::{Receiver, Sender};
use ringmill_core::runtime::native;

use super::{Clients, Content, Properties, Shape, Tally, replay::Replayer};

/// A thread adds to the shared count in steps of this size, so that threads seldom meet there.
const STEP_BYTES: u64 = 256 << 10;

/// A run ends at whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub time: Duration,
    pub max_bytes: u64,
}

impl Bound {
    pub fn is_reached(&self, time: Duration, bytes: u64) -> bool {
        bytes >= self.max_bytes || time >= self.time
    }
}

/// Runs `main` on a new thread, which may use the same CPUs as this one, and sends on its error.
pub fn spawn_clients<T: Send + 'static>(
    errors: Sender<anyhow::Result<T>>,
    main: impl AsyncFnOnce(&Clients) -> anyhow::Result<()> + Send + 'static,
) -> io::Result<()> {
    let work = move || {
        let outcome = native::run(native::Options::default(), async |runtime, network| {
            Box::pin(main(&Clients { runtime, network })).await
        });
        if let Err(error) = outcome.map_err(anyhow::Error::from).flatten() {
            // Nobody listens once the load has been given up.
            _ = errors.send(Err(error));
        }
    };
    thread::Builder::new().name("load".into()).spawn(work).map(drop)
}

/// A [`Replayer`] on this thread, and one on each further thread, with equal shares of the producers.
pub struct Replayers {
    own: Replayer,
    others: Vec<Remote>,
}

/// Its thread ends when this is dropped and the run under way is over.
struct Remote {
    /// Each run's bound, and the bytes that all threads have sent in it.
    runs: Sender<(Bound, Arc<AtomicU64>)>,
    tallies: Receiver<anyhow::Result<Tally>>,
}

impl Remote {
    async fn tally(&self) -> anyhow::Result<Tally> {
        self.tallies.recv_async().await.context("a thread of the load has ended")?
    }
}

impl Replayers {
    /// There must be a producer for each thread.
    pub async fn connect(
        clients: &Clients,
        properties: &Properties,
        topic: &str,
        (producers, threads): (usize, usize),
        batches: (Content, Shape),
    ) -> anyhow::Result<Replayers> {
        let share = |thread| producers * thread / threads..producers * (thread + 1) / threads;
        let mut others = Vec::new();
        for share in (1..threads).map(share) {
            let ((runs, orders), (answers, tallies)) = (flume::unbounded(), flume::unbounded());
            let remote = Remote { runs, tallies };
            let (properties, topic, batches) =
                (properties.clone(), topic.to_owned(), batches.clone());
            spawn_clients(answers.clone(), async move |clients| {
                let mut replayer =
                    Replayer::connect(clients, &properties, &topic, share, batches).await?;
                answers.send(Ok(Tally::default()))?;
                while let Ok((bound, sent)) = orders.recv_async().await {
                    answers.send(Ok(run_share(&mut replayer, bound, &sent).await?))?;
                }
                Ok(())
            })?;
            // One at a time, as each connects its producers.
            remote.tally().await?;
            others.push(remote);
        }
        let own = Replayer::connect(clients, properties, topic, share(0), batches).await?;
        Ok(Replayers { own, others })
    }

    /// Returns when every thread has had its answers.
    pub async fn run(&mut self, bound: Bound) -> anyhow::Result<Tally> {
        let sent = Arc::<AtomicU64>::default();
        for remote in &self.others {
            // A thread that has ended says why below.
            _ = remote.runs.send((bound, Arc::clone(&sent)));
        }
        let mut tally = run_share(&mut self.own, bound, &sent).await?;
        for remote in &self.others {
            tally += remote.tally().await?;
        }
        Ok(tally)
    }
}

async fn run_share(
    replayer: &mut Replayer,
    bound: Bound,
    sent: &AtomicU64,
) -> anyhow::Result<Tally> {
    let counted = Cell::new(0);
    let is_enough = |time, own_bytes: u64| {
        if own_bytes - counted.get() >= STEP_BYTES {
            sent.fetch_add(own_bytes - counted.replace(own_bytes), Relaxed);
        }
        bound.is_reached(time, sent.load(Relaxed) + own_bytes - counted.get())
    };
    replayer.run(&is_enough).await
}

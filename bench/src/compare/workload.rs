//! What each row produces.

use ringmill_core::batch::Codec;

use super::row::Row;
use crate::load::{Keys, Pace, Shape, Values};

/// Producers are idempotent, with `acks=all` and five requests in flight.
pub struct Workload {
    pub partitions: i32,
    pub producers: usize,
    pub values: Values,
    pub keys: Keys,
    pub generator: Generator,
}

#[derive(Clone, Copy)]
pub enum Generator {
    /// Flat out, from batches that are made beforehand.
    Replay(Shape),
    /// Through the client, which times each record and follows a change of leader.
    Client { pace: Option<Pace>, properties: &'static [(&'static str, usize)] },
}

const TUTORIAL_SHAPE: Shape = Shape { batch_bytes: 16 << 10, batches: 3, codec: Codec::None };
const TUTORIAL: Workload = Workload {
    partitions: 3,
    producers: 4,
    values: Values::Letters(1024),
    keys: Keys::None,
    generator: Generator::Replay(TUTORIAL_SHAPE),
};
const UNBATCHED: Workload =
    Workload { producers: 64, values: Values::Letters(100), generator: replay(0, 1), ..TUTORIAL };
const KEYED: Workload = Workload {
    partitions: 1000,
    producers: 100,
    values: Values::Letters(1024),
    keys: Keys::Random(1_000_000),
    generator: replay(0, 16),
};
/// Lets a producer catch up after a stall.
const ROOMY_BATCHES: &[(&str, usize)] = &[("batch.size", 128 << 10), ("linger.ms", 0)];
/// The size of a record in the rows that are followed.
pub const PACED_RECORD_BYTES: usize = 1000;

const fn replay(batch_bytes: usize, batches: usize) -> Generator {
    Generator::Replay(Shape { batch_bytes, batches, codec: Codec::None })
}

fn paced(records_per_second: f64, properties: &'static [(&'static str, usize)]) -> Generator {
    Generator::Client { pace: Some(Pace { records_per_second }), properties }
}

/// One producer and one partition keep the order, so a consumer can tell when a record was due.
fn ordered(generator: Generator) -> Workload {
    let values = Values::Letters(PACED_RECORD_BYTES);
    Workload { partitions: 1, producers: 1, values, keys: Keys::None, generator }
}

fn compressed(codec: Codec) -> Workload {
    let generator = Generator::Replay(Shape { batch_bytes: 64 << 10, codec, ..TUTORIAL_SHAPE });
    Workload { values: Values::Json(1024), generator, ..TUTORIAL }
}

/// Each partition gets one record, which shows that all its replicas exist.
fn idle(partitions: i32) -> Workload {
    let generator = Generator::Client { pace: None, properties: &[("batch.size", 0)] };
    Workload { partitions, producers: 1, generator, ..UNBATCHED }
}

impl Workload {
    /// More cores need more producers and partitions to have work. The keyed load has enough.
    pub fn for_cores(self, cores: usize) -> Workload {
        match self.keys {
            Keys::None => Workload {
                partitions: self.partitions * cores as i32,
                producers: self.producers * cores,
                ..self
            },
            _ => self,
        }
    }

    /// The idle row, those of raw requests, of delayed records and of workload files have none.
    pub fn of(row: Row) -> Option<Workload> {
        Some(match row {
            Row::Idle | Row::CommitsPaced | Row::CommitsFlatOut => return None,
            Row::TransactionsOne | Row::TransactionsMany | Row::Workload => return None,
            Row::QueueDelayed => return None,
            Row::Queue => TUTORIAL,
            Row::UnpinnedTutorial | Row::UnpinnedCluster => TUTORIAL,
            Row::ShardsTutorial | Row::CoresTutorial => TUTORIAL,
            Row::UnpinnedUnbatched | Row::ShardsUnbatched | Row::CoresUnbatched => UNBATCHED,
            Row::UnpinnedKeyed | Row::ShardsKeyed | Row::CoresKeyed => KEYED,
            // The row sets the pace. Several partitions, so that several shards hold records.
            Row::SteadyMemory | Row::Lagging => Workload {
                partitions: 12,
                ..ordered(Generator::Client {
                    pace: None,
                    properties: &[("batch.size", 128 << 10)],
                })
            },
            Row::IdleSession => idle(5000),
            Row::Tutorial | Row::Read | Row::TlsProduce | Row::TlsRead => TUTORIAL,
            Row::JavaProduce | Row::JavaRead | Row::ClusterTutorial => TUTORIAL,
            Row::TutorialSmall => Workload { values: Values::Letters(100), ..TUTORIAL },
            Row::TutorialMany => Workload { producers: 32, ..TUTORIAL },
            Row::Unbatched => UNBATCHED,
            Row::UnbatchedMany => Workload { producers: 1000, ..UNBATCHED },
            Row::Keyed => KEYED,
            Row::KeyedWide => Workload { partitions: 10_000, ..KEYED },
            Row::Bulk => Workload { generator: replay(900 << 10, 1), ..TUTORIAL },
            Row::Lz4 => compressed(Codec::Lz4),
            Row::Zstd => compressed(Codec::Zstd),
            Row::Restart => {
                Workload { partitions: 1000, generator: replay(256 << 10, 3), ..TUTORIAL }
            }
            // The producers beside the drain. Their pace follows from the tutorial row.
            Row::Drain => Workload {
                generator: Generator::Client {
                    pace: None,
                    properties: &[("batch.size", 16 << 10)],
                },
                ..TUTORIAL
            },
            // A batch holds one millisecond's ten records and no more, even after a stall.
            Row::Paced | Row::PacedRetention => {
                ordered(paced(10_000.0, &[("batch.size", 10_500), ("linger.ms", 0)]))
            }
            // Each step sets its own pace.
            Row::OfferedLoad => ordered(Generator::Client {
                pace: None,
                properties: &[("batch.size", 512 << 10), ("linger.ms", 0)],
            }),
            // Every batch wakes every consumer. At 1,000 batches a second they would fall behind
            // by turns, and each broker would get as many fetches as it could take.
            Row::FanOut => {
                ordered(paced(10_000.0, &[("batch.size", 128 << 10), ("linger.ms", 10)]))
            }
            // `buffer.memory` holds about ten requests: five in flight and five to follow.
            Row::ClusterKeyed => Workload {
                generator: Generator::Client {
                    pace: None,
                    properties: &[
                        ("batch.size", 0),
                        ("max.request.size", 18_000),
                        ("buffer.memory", 181_000),
                    ],
                },
                ..KEYED
            },
            // Kafka takes a connection's requests one at a time, and replicating one can take more
            // than a millisecond. With small batches, its latency would be that of a growing queue.
            Row::ClusterPaced => ordered(paced(5000.0, ROOMY_BATCHES)),
            // Only there to show that nothing is lost, repeated or reordered.
            Row::ClusterStop | Row::ClusterKill => Workload {
                producers: 1,
                values: Values::Counting,
                generator: paced(100.0, &[("batch.size", 256)]),
                ..TUTORIAL
            },
            Row::IdlePartitions | Row::ClusterCreate => idle(10_000),
            Row::ClusterIdle => idle(3000),
            // Light, so that most of the core is left to the cleaner.
            Row::Compaction | Row::Retention => ordered(paced(500.0, ROOMY_BATCHES)),
        })
    }
}

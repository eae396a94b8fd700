//! What the report shows of a run: each figure's name and unit, and those that derive from others.

use super::markdown::{NONE, number};
use crate::compare::results::{Figure, Run};

const MEGABYTE: f64 = 1e6;
const MEBIBYTE: f64 = (1 << 20) as f64;
const PERCENT: f64 = 0.01;

#[derive(Clone, Copy)]
pub struct Measure {
    pub name: &'static str,
    /// Follows the number as it is, so it has its own space.
    pub unit: &'static str,
    source: Source,
    /// One of `unit`, in the figure's own.
    scale: f64,
}

#[derive(Clone, Copy)]
enum Source {
    Plain(Figure),
    Quotient(Figure, Figure),
    Difference(Figure, Figure),
}

impl Measure {
    const fn new(name: &'static str, figure: Figure, unit: &'static str) -> Measure {
        Measure { name, unit, source: Source::Plain(figure), scale: 1.0 }
    }

    const fn share(name: &'static str, figure: Figure) -> Measure {
        Measure { scale: PERCENT, ..Measure::new(name, figure, "%") }
    }

    const fn megabytes(name: &'static str, figure: Figure) -> Measure {
        Measure { scale: MEGABYTE, ..Measure::new(name, figure, " MB/s") }
    }

    const fn mebibytes(name: &'static str, figure: Figure) -> Measure {
        Measure { scale: MEBIBYTE, ..Measure::new(name, figure, " MiB") }
    }

    pub const fn named(self, name: &'static str) -> Measure {
        Measure { name, ..self }
    }

    pub fn of(self, run: &Run) -> Option<f64> {
        let get = |figure| run.figures.get(&figure);
        let value = match self.source {
            Source::Plain(figure) => *get(figure)?,
            Source::Quotient(left, right) => get(left)? / get(right)?,
            Source::Difference(left, right) => get(left)? - get(right)?,
        };
        value.is_finite().then_some(value / self.scale)
    }

    pub fn show(self, value: Option<f64>) -> String {
        value.map_or(NONE.to_owned(), |value| format!("{}{}", number(value), self.unit))
    }
}

pub const RATE: Measure = Measure::new("Records/s", Figure::RecordsPerSecond, "");
pub const PAYLOAD: Measure = Measure::megabytes("Payload", Figure::BytesPerSecond);
pub const ACKNOWLEDGED: Measure =
    Measure::new("Records/s, until acknowledged", Figure::AcknowledgedPerSecond, "");
pub const COMMITS: Measure = ACKNOWLEDGED.named("Commits/s");
pub const PACE_KEPT: Measure = Measure {
    name: "Share of the offered rate",
    unit: "%",
    source: Source::Quotient(Figure::AcknowledgedPerSecond, Figure::OfferedPerSecond),
    scale: PERCENT,
};
pub const UNTIL_SYNCED: Measure = Measure::new("Until synced", Figure::SyncSeconds, " s");

pub const CPU: Measure = Measure::new("CPU per record", Figure::CpuMicrosPerRecord, " µs");
pub const COMMIT_CPU: Measure = CPU.named("CPU per commit");
pub const KERNEL_SHARE: Measure = Measure::share("In kernel threads", Figure::KernelShare);
pub const BROKER_BUSY: Measure = Measure::share("Broker's CPUs", Figure::BrokerBusy);
pub const LOAD_BUSY: Measure = Measure::share("Load's threads", Figure::LoadBusy);
pub const COMPILERS_BUSY: Measure = Measure::share("JVM's compilers", Figure::CompilersBusy);

pub const P50: Measure = Measure::new("Median", Figure::P50Ms, " ms");
pub const P99: Measure = Measure::new("p99", Figure::P99Ms, " ms");
pub const P999: Measure = Measure::new("p99.9", Figure::P999Ms, " ms");
pub const MAX: Measure = Measure::new("Slowest", Figure::MaxMs, " ms");
pub const USUAL_P99: Measure = Measure::new("p99 without it", Figure::UsualP99Ms, " ms");
pub const USUAL_MAX: Measure = Measure::new("Slowest without it", Figure::UsualMaxMs, " ms");
pub const SLOWDOWN: Measure = Measure {
    name: "Producers' p99, against that without it",
    unit: "x",
    source: Source::Quotient(Figure::P99Ms, Figure::UsualP99Ms),
    scale: 1.0,
};

pub const DISK_RATE: Measure = Measure::megabytes("Disk", Figure::DiskBytesPerSecond);
pub const DISK_SYNC: Measure = Measure::new("One sync", Figure::DiskSyncMs, " ms");
pub const LOOPBACK_RATE: Measure = Measure::megabytes("Loopback", Figure::LoopbackBytesPerSecond);
pub const WRITTEN: Measure = Measure::new("Written per byte", Figure::DiskBytesPerByte, "");
pub const FLUSHES: Measure = Measure::new("Disk flushes/s", Figure::DiskFlushesPerSecond, "");
pub const WRITES: Measure = Measure::new("Disk writes/s", Figure::DiskWritesPerSecond, "");
pub const SWITCHES: Measure =
    Measure::new("Context switches per record", Figure::SwitchesPerRecord, "");
pub const SHARED_CPUS: Measure = Measure::new("CPUs shared with the load", Figure::SharedCpus, "");

pub const CONSUMED: Measure = Measure::new("Consumed/s", Figure::ConsumedPerSecond, "");
pub const PUBLISH_P50: Measure = Measure::new("Publish: median", Figure::PublishP50Ms, " ms");
pub const PUBLISH_P99: Measure = Measure::new("p99", Figure::PublishP99Ms, " ms");
pub const PUBLISH_P999: Measure = Measure::new("p99.9", Figure::PublishP999Ms, " ms");
pub const PUBLISH_MAX: Measure = Measure::new("Slowest", Figure::PublishMaxMs, " ms");

pub const CONTROL_P99: Measure = Measure::new("Control's p99", Figure::ControlP99Ms, " ms");
pub const CONTROL_MAX: Measure = Measure::new("Control's slowest", Figure::ControlMaxMs, " ms");
pub const OVERSLEEP_P99: Measure = Measure::new("Timer's p99", Figure::OversleepP99Ms, " ms");
pub const OVERSLEEP_MAX: Measure = Measure::new("Timer's latest", Figure::OversleepMaxMs, " ms");
pub const STEAL: Measure = Measure::new("Steal", Figure::StealMs, " ms");

pub const FIRST_FROM_DISK: Measure =
    Measure::share("From the disk, at first", Figure::FirstDiskShare);
pub const LAST_FROM_DISK: Measure =
    Measure::share("From the disk, at the end", Figure::LastDiskShare);
pub const FETCH_CPU: Measure = Measure::new("CPU per fetch", Figure::FetchMicros, " µs");
pub const WIDE_FETCH_CPU: Measure =
    Measure::new("With idle partitions", Figure::WideFetchMicros, " µs");
pub const TAIL_CPU: Measure = Measure::new("CPU per fetch and produce", Figure::TailMicros, " µs");
pub const WIDE_TAIL_CPU: Measure =
    Measure::new("With idle partitions", Figure::WideTailMicros, " µs");
pub const FETCH_GROWTH: Measure = Measure {
    name: "CPU per fetch, against that without them",
    source: Source::Quotient(Figure::WideFetchMicros, Figure::FetchMicros),
    ..SLOWDOWN
};
pub const TAIL_GROWTH: Measure = Measure {
    name: "The same for a fetch that waits, with its Produce request",
    source: Source::Quotient(Figure::WideTailMicros, Figure::TailMicros),
    ..SLOWDOWN
};
pub const UNTIL_SERVING: Measure =
    Measure::new("Until each has acknowledged a record", Figure::ServingSeconds, " s");

pub const TIME: Measure = Measure::new("Time", Figure::Seconds, " s");
pub const IDLE_BUSY: Measure = Measure::share("Share of a core", Figure::IdleBusy);
pub const MEMORY: Measure = Measure::mebibytes("Resident memory", Figure::ResidentBytes);
pub const PEAK_MEMORY: Measure = Measure::mebibytes("Peak memory", Figure::PeakResidentBytes);
pub const MEMORY_GROWTH: Measure = Measure {
    name: "Growth of memory",
    unit: " MiB",
    source: Source::Difference(Figure::PeakResidentBytes, Figure::ResidentBytes),
    scale: MEBIBYTE,
};
pub const MAP_SIZE: Measure = Measure::mebibytes("Cleaner's map", Figure::MapBytes);
pub const COUNT: Measure = Measure::new("Count", Figure::Size, "");
pub const DATA_SIZE: Measure = Measure::mebibytes("Data", Figure::Size);

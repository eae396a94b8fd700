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
pub const BROKER_BUSY: Measure = Measure::share("Broker's core", Figure::BrokerBusy);
pub const LOAD_BUSY: Measure = Measure::share("Load's core", Figure::LoadBusy);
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
pub const JOURNAL_PASSES: Measure = Measure::new("Journal passes", Figure::JournalPasses, "");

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

//! `ringmill log dump`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ringmill_core::{
    Offset,
    batch::{Batch, Inflater},
};
use ringmill_storage::{PartitionFiles, SegmentEnd, read_journals, read_segment};
use serde_json::{Value, json};

use super::{DISK, Scope, existing};
use crate::{
    failure::Exit,
    output::{Output, Rows, counted, note},
    records::json::{Data, Header},
    values::show_datetime,
};

const MAX_INFLATED_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// Segments, partitions' directories or log directories
    #[arg(value_name = "PATH", required_unless_present = "files")]
    paths: Vec<PathBuf>,

    /// The same, with commas between
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    files: Vec<PathBuf>,

    /// List records with their keys, values and headers, in place of batches
    #[arg(long)]
    print_data_log: bool,

    #[command(flatten)]
    output: Output,
}

struct Dump {
    rows: Rows,
    shows_records: bool,
    inflater: Inflater,
    faults: usize,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut dump = Dump {
        rows: arguments.output.rows(),
        shows_records: arguments.print_data_log,
        inflater: Inflater::new(MAX_INFLATED_BYTES),
        faults: 0,
    };
    for path in arguments.paths.iter().chain(&arguments.files) {
        let path = existing(path)?;
        let dumped = match path.is_dir() {
            true => dump.directory(&Scope::of(&path).await?).await,
            false if path.extension().is_some_and(|it| it == "log") => {
                dump.segment(&path).await.map(drop)
            }
            false => Err(Exit::Usage.because(format!("{path:?} is not a segment's .log file"))),
        };
        dump.rows.flush().and(dumped)?;
    }
    match dump.faults {
        0 => Ok(()),
        faults => Err(Exit::Unhealthy.because(format!("found {}", counted(faults, "fault")))),
    }
}

impl Dump {
    async fn directory(&mut self, scope: &Scope) -> anyhow::Result<()> {
        let mut ends = BTreeMap::new();
        for partition in &scope.partitions {
            let files = match PartitionFiles::open(DISK, &partition.path).await {
                Ok(files) => files,
                Err(error) => {
                    self.fault(error);
                    continue;
                }
            };
            let mut end = Offset(0);
            for (base_offset, path) in files.segments() {
                end = self.segment(&path).await?.max(base_offset);
            }
            ends.extend(
                files.topic.map(|topic| (partition.id(topic), (partition.name.clone(), end))),
            );
        }
        for (id, name) in scope.pending().await.map_err(|it| self.fault(it)).unwrap_or_default() {
            ends.entry(id).or_insert((name, Offset(0)));
        }
        // After a crash, the newest records may be in a journal alone.
        let mut printed = Ok(());
        let read = read_journals(DISK, &scope.root, |id, batch| {
            if let Some((name, end)) = ends.get_mut(&id)
                && batch.base_offset() >= *end
                && printed.is_ok()
            {
                *end = batch.end_offset();
                printed = self.batch(name, "journal", None, batch);
            }
        });
        read.await.unwrap_or_else(|error| self.fault(error));
        printed
    }

    /// Gives the offset after its last good batch.
    async fn segment(&mut self, path: &Path) -> anyhow::Result<Offset> {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (partition, file, mut end) =
            (name(path.parent().unwrap_or(path)), name(path), Offset(0));
        let visit = |position, batch: &Batch<'_>| {
            if batch.crc_matches() {
                end = batch.end_offset();
            }
            self.batch(&partition, &file, Some(position), batch)
        };
        if let SegmentEnd::Garbage(position) = read_segment(DISK, path, visit).await? {
            self.fault(format_args!("{path:?} has no whole batch at byte {position}"));
        }
        Ok(end)
    }

    fn batch(
        &mut self,
        partition: &str,
        file: &str,
        position: Option<u64>,
        batch: &Batch<'_>,
    ) -> anyhow::Result<()> {
        let (base_offset, is_whole) = (batch.base_offset().0, batch.crc_matches());
        if !is_whole {
            self.fault(format_args!("{partition}'s batch at offset {base_offset} fails its CRC"));
        }
        if self.shows_records {
            return self.records(partition, batch);
        }
        let producer = batch.producer();
        self.rows.push(
            0,
            json!({
                "partition": partition,
                "file": file,
                "position": position,
                "base_offset": base_offset,
                "last_offset": batch.end_offset().0.saturating_sub(1),
                "count": batch.record_count(),
                "bytes": batch.size(),
                "epoch": batch.leader_epoch().0,
                "max_time": show_datetime(batch.max_timestamp()),
                "codec": batch.codec().map(|codec| codec.name()),
                "producer": producer.map(|it| it.id.0),
                "producer_epoch": producer.map(|it| it.epoch),
                "sequence": producer.map(|it| it.base_sequence),
                "kind": kind(batch),
                "crc_ok": is_whole,
            }),
        )
    }

    fn records(&mut self, partition: &str, batch: &Batch<'_>) -> anyhow::Result<()> {
        let base_offset = batch.base_offset().0;
        let mut failure = None;
        match batch.records(&mut self.inflater) {
            Err(error) => failure = Some(error.to_string()),
            Ok(records) => {
                for record in records {
                    let Ok(record) = record.map_err(|it| failure = Some(it.to_string())) else {
                        break;
                    };
                    let bytes =
                        [record.key, record.value].iter().flatten().map(|it| it.len()).sum();
                    self.rows.push(
                        bytes,
                        json!({
                            "partition": partition,
                            "offset": base_offset.saturating_add(record.offset_delta.into()),
                            "time": show_datetime(record.timestamp),
                            "kind": kind(batch),
                            "headers": Vec::from_iter(record.headers().map(Header::of)),
                            "key": record.key.map(Data::of),
                            "value": record.value.map(Data::of),
                        }),
                    )?;
                }
            }
        }
        if let Some(reason) = failure {
            self.fault(format_args!("{partition}'s batch at offset {base_offset}: {reason}"));
        }
        Ok(())
    }

    fn fault(&mut self, fault: impl std::fmt::Display) {
        note(fault);
        self.faults += 1;
    }
}

fn kind(batch: &Batch<'_>) -> Value {
    match batch.marker() {
        Some(marker) if marker.commits => "commit",
        Some(_) => "abort",
        None if batch.is_control() => "control",
        None if batch.is_transactional() => "transactional",
        None => "plain",
    }
    .into()
}

//! A leader's work on the bucket: uploads, retention, and deletion once tiering is turned off.

use std::{collections::VecDeque, time::Duration};

use futures_channel::oneshot;
use ringmill_core::{
    Offset,
    runtime::{Priority, Tick},
};
use ringmill_remote::{RemoteError, Writer, format::keys};
use ringmill_storage::{Log, Tiering, Uploaded};

use super::{Job, Setback, UploadStatus};
use crate::replica::TieredReplica;

/// Since when the committed records that the bucket lacks have been waiting.
struct Backlog {
    /// Each says that the records up to an offset were committed no earlier than a time.
    marks: VecDeque<(Offset, Tick)>,
    noted_at: Tick,
    /// An earlier leader may have kept those before this waiting for any time.
    inherited_end: Offset,
    interval: Duration,
}

impl Backlog {
    fn note(&mut self, uploaded: Offset, committed: Offset, now: Tick) {
        let since = std::mem::replace(&mut self.noted_at, now);
        self.marks.drain(..self.marks.partition_point(|it| it.0 <= uploaded));
        match self.marks.back_mut() {
            Some(last) if last.0 == committed || since - last.1 < self.interval / 16 => {
                last.0 = committed
            }
            _ => self.marks.extend((uploaded < committed).then_some((committed, since))),
        }
    }

    fn waiting_since(&self) -> Option<Tick> {
        self.marks.front().map(|it| it.1)
    }

    /// What must go up now. The last quarter of the interval is for the upload itself.
    fn wanted(&self) -> Offset {
        let is_due =
            self.waiting_since().is_some_and(|it| self.noted_at - it >= self.interval * 3 / 4);
        self.marks.back().filter(|_| is_due).map_or(self.inherited_end, |it| it.0)
    }
}

pub async fn upload(job: Job) {
    let (bucket, log) = (&job.remote().bucket, job.replica.log());
    let (runtime, mut writer) = (&bucket.runtime, None::<Writer>);
    let mut backlog = Backlog {
        marks: VecDeque::new(),
        noted_at: runtime.now(),
        inherited_end: log.end_offset(),
        interval: bucket.config.upload_interval,
    };
    let mut uploaded_at = None;
    loop {
        let copies = matches!(log.config().tiering, Tiering::On(_));
        let (before, committed) = (job.status.get().end, log.high_watermark().offset);
        let uploaded = before.unwrap_or_default().max(log.start_offset());
        backlog.note(if copies { uploaded } else { committed }, committed, runtime.now());
        let waiting_since = backlog.waiting_since();
        let pending_bytes = waiting_since.map_or(0, |_| log.tiered().bytes_from(uploaded));
        job.status.update(|it| UploadStatus { waiting_since, pending_bytes, ..it });

        let wanted = copies.then(|| backlog.wanted());
        let is_due = writer.as_ref().map_or(log.end_offset() > Offset(0), |writer| {
            writer.is_unfinished()
                || writer.manifest().start < log.start_offset()
                || writer.due_start(&log) > log.start_offset()
                || wanted.is_some_and(|wanted| writer.is_upload_due(&log, wanted))
        });
        let outcome = match is_due {
            true => Box::pin(take_turn(&job, &log, &mut writer, wanted)).await,
            false => Ok(()),
        };
        if let Err(error) = outcome {
            writer.take_if(|_| matches!(error, RemoteError::Fenced));
            job.back_off(Setback::Upload, &error).await;
            continue;
        }
        job.note_success();
        if job.status.get().end != before {
            uploaded_at = Some(runtime.now());
            continue;
        }
        // A busy partition looks sooner, while its next segment is still in the cache.
        let (tick, quiet) = (bucket.config.tick(), uploaded_at.map(|it| runtime.now() - it));
        runtime.sleep(quiet.map_or(tick, |it| (it / 4).clamp(tick / 8, tick))).await;
    }
}

/// `wanted` is `None` if nothing is to be uploaded.
async fn take_turn(
    job: &Job,
    log: &Log,
    writer: &mut Option<Writer>,
    wanted: Option<Offset>,
) -> Result<(), RemoteError> {
    let _turn = job.tiering.uploading.acquire(1).await;
    job.remote().ownership.generation()?;
    let (writer, wanted) = match writer {
        Some(writer) => (writer, wanted),
        // At first it only commits, so that its replicas soon know what they may delete.
        None => (writer.insert(reconcile(job, log).await?), None),
    };
    job.raise_start(writer.due_start(log)).await?;
    writer.raise_start(log.start_offset());
    let uploaded = match wanted {
        Some(wanted) => writer.upload(log, wanted).await,
        None => Ok(()),
    };
    writer.commit().await?;
    publish(job, writer);
    if !matches!(uploaded, Err(RemoteError::Store { .. })) {
        writer.collect_garbage().await?;
    }
    uploaded
}

/// Takes the partition over, and brings the manifest and the log into agreement.
async fn reconcile(job: &Job, log: &Log) -> Result<Writer, RemoteError> {
    let (mut writer, replica) = (job.take_over().await?, job.replica.clone());
    // Otherwise it would miss what an earlier leader has deleted from the bucket.
    job.raise_start(writer.manifest().start.min(log.local_start())).await?;
    if let Some(offsets) = writer.quarantine_diverged(log).await? {
        tracing::error!(
            "{replica}: the leader lacks the bucket's records from {} to {}; they are kept in {}",
            offsets.start,
            offsets.end,
            keys::quarantine(log.id())
        );
    }
    let manifest = writer.manifest();
    let adjoins = manifest.end >= log.first_offset() && manifest.agreed_end(log) == manifest.end;
    let start = if adjoins && manifest.bytes() > 0 { manifest.start } else { log.start_offset() };
    let (report, outcome) = oneshot::channel();
    job.remote().bucket.runtime.spawn(Priority::Background, async move {
        _ = report.send(replica.log().tiered().recover_start(start).await);
    });
    outcome.await.expect("the task always reports")?;
    Ok(writer)
}

fn publish(job: &Job, writer: &Writer) {
    let manifest = writer.manifest();
    job.remote().reader.note_manifest(job.replica.id(), manifest.clone());
    TieredReplica(&job.replica).note_uploaded(writer.uploaded());
    let (bytes, segments) = (manifest.bytes(), manifest.segment_count());
    let end = (segments > 0).then_some(manifest.end);
    job.status.update(|it| UploadStatus { end, bytes, segments, ..it });
}

pub async fn delete(job: Job) {
    let (bucket, log) = (&job.remote().bucket, job.replica.log());
    TieredReplica(&job.replica).note_uploaded(Uploaded::default());
    let attempt = async || {
        let _turn = job.tiering.uploading.acquire(1).await;
        job.raise_start(log.local_start()).await?;
        if bucket.list(&keys::objects(log.id()), keys::ObjectName::parse).await?.is_empty() {
            return Ok(());
        }
        let mut writer = job.take_over().await?;
        writer.clear();
        writer.commit().await?;
        publish(&job, &writer);
        writer.collect_garbage().await
    };
    job.until_done(Setback::Upload, attempt).await
}

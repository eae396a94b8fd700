//! Brings a log up to date from the bucket, without copying the history that may stay there.

use std::time::Duration;

use ringmill_core::Offset;
use ringmill_remote::{RemoteError, cluster::Standing, download::Objects, format::Manifest};
use ringmill_storage::Cut;

use super::{Job, Setback};
use crate::replica::TieredReplica;

const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// A follower begins anew at its leader's local start.
pub async fn restart(job: Job) {
    let attempt = async || {
        let _turn = job.tiering.catching_up.acquire(1).await;
        job.remote().ownership.generation()?;
        let offset = TieredReplica(&job.replica).restart_offset().expect("that is its duty");
        let manifest = objects(&job).newest_manifest(&Manifest::default()).await?;
        restart_at(&job, &manifest, offset.max(manifest.first_offset()), false).await
    };
    job.until_done(Setback::CatchUp, attempt).await
}

/// Whoever is to lead takes on what the bucket has beyond its log.
pub async fn fill(job: Job) {
    if !TieredReplica(&job.replica).is_known_to_be_short() && !is_behind_bucket(&job).await {
        return TieredReplica(&job.replica).lead_after_fill();
    }
    let attempt = async || {
        let _turn = job.tiering.catching_up.acquire(1).await;
        // Then it never writes to the bucket again.
        if job.remote().ownership.get() == Standing::Replaced {
            TieredReplica(&job.replica).lead_after_fill();
            return Ok(());
        }
        let mut writer = job.take_over().await?;
        writer.commit().await?;
        fill_from(&job, writer.manifest()).await
    };
    job.until_done(Setback::CatchUp, attempt).await
}

/// False without a quick answer, since a store that is down must cost no write.
async fn is_behind_bucket(job: &Job) -> bool {
    let runtime = &job.remote().bucket.runtime;
    let end = runtime.until(runtime.now() + CHECK_TIMEOUT, objects(job).end()).await;
    matches!(end, Some(Ok(end)) if end > job.replica.log().end_offset())
}

async fn fill_from(job: &Job, manifest: &Manifest) -> Result<(), RemoteError> {
    let (replica, log) = (&job.replica, job.replica.log());
    let (agreed, end) = (manifest.agreed_end(&log), log.end_offset());
    let has_diverged = log.size() > 0 && agreed < end;
    let is_newer = has_diverged && log.last_epoch() > manifest.last_epoch();
    if agreed < manifest.end && log.start_offset() < manifest.end && !is_newer {
        // A compacted log is whole locally. Any other needs only the open transactions.
        let first_needed = match log.config().compaction {
            Some(_) => manifest.first_offset(),
            None => manifest.settled_end(),
        };
        if has_diverged || end < first_needed {
            // The fill begins again after that.
            return restart_at(job, manifest, first_needed, has_diverged).await;
        }
        objects(job).append_to(manifest, &log).await?;
        log.limit_high_watermark(Some(manifest.end));
        job.raise_start(manifest.start).await?;
    }
    TieredReplica(replica).lead_after_fill();
    Ok(())
}

async fn restart_at(
    job: &Job,
    manifest: &Manifest,
    offset: Offset,
    quarantines: bool,
) -> Result<(), RemoteError> {
    let (replica, log) = (&job.replica, job.replica.log());
    let snapshot = Box::new(objects(job).snapshot_at(manifest, &log, offset).await?);
    tracing::info!("{replica} goes on from offset {offset}; the bucket has the earlier records");
    let start = manifest.start.max(log.start_offset());
    replica.cut_log(Cut::Restart { snapshot, start }, quarantines);
    Ok(())
}

fn objects(job: &Job) -> Objects<'_> {
    Objects { bucket: &job.remote().bucket, id: job.replica.id() }
}

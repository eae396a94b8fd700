//! The two files of the metadata log, and how they survive a crash.
//!
//! `metadata.log` is a row of frames: one snapshot, then one frame for each append. A frame is an
//! [envelope](ringmill_core::envelope) around a little-endian `u64`, which counts the frames ever
//! written, and a body. Trimming replaces the whole file by a rename.
//!
//! A damaged last frame looks just like a torn one. So once a frame is fsynced, and before anyone
//! relies on it, its number is fsynced to `metadata.synced`, in an envelope of its own.
//!
//! | `metadata.synced` | `metadata.log` | Recovery |
//! |---|---|---|
//! | frame `n` | good up to `n` or beyond | keeps the good frames, and drops the rest as torn |
//! | frame `n` | bad or cut off before the end of `n` | fails |
//! | missing or blank | good to its end | keeps all: the crash hit the write of the mark |
//! | missing or blank | bad anywhere | fails: the mark is written only after a whole log |
//! | damaged | any | fails |
//! | present | missing | fails |
//! | missing | missing | finds no log |

use std::{
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{
    envelope::{EnvelopeError, Format},
    runtime::{Disk, Runtime},
};

use crate::error::ControllerError;

pub const LOG_NAME: &str = "metadata.log";
pub const MARK_NAME: &str = "metadata.synced";

const SNAPSHOT: Format = Format { magic: *b"RMMS", version: 1 };
const APPEND: Format = Format { magic: *b"RMMA", version: 1 };
const MARK: Format = Format { magic: *b"RMMK", version: 1 };

/// Every method has fsynced its change when it returns. After an error, drop it.
pub struct LogFile {
    runtime: Runtime,
    directory: PathBuf,
    path: PathBuf,
    last_frame: u64,
    snapshot_bytes: u64,
    file_bytes: u64,
}

/// The good frames at the start of a log.
pub struct Scan<'a> {
    pub bodies: Vec<&'a [u8]>,
    last_frame: u64,
    snapshot_end: usize,
    marked_end: usize,
    good_end: usize,
}

impl LogFile {
    pub async fn create(
        runtime: Runtime,
        directory: &Path,
        snapshot: &[u8],
    ) -> Result<LogFile, ControllerError> {
        runtime.disk().ensure_dir(directory).await?;
        // Some file systems have no modes, which is no reason not to start.
        if let Err(error) = runtime.disk().make_private(directory).await {
            tracing::warn!("other users of this host may be able to read SCRAM secrets: {error}");
        }
        let mut file = LogFile::empty(runtime, directory);
        file.replace(snapshot).await?;
        file.sync_directory().await?;
        Ok(file)
    }

    /// Recovers the log, if there is one, and gives what `parse` makes of its frames' bodies.
    /// Nothing is written unless that succeeds.
    pub async fn open<T>(
        runtime: Runtime,
        directory: &Path,
        parse: impl FnOnce(&[&[u8]]) -> Result<T, ControllerError>,
    ) -> Result<Option<(LogFile, T)>, ControllerError> {
        let mut file = LogFile::empty(runtime, directory);
        let disk = file.runtime.disk();
        let Some((log, marked)) = read(disk, directory).await? else { return Ok(None) };
        let scan = scan(&file.path, &log, marked)?;
        let parsed = parse(&scan.bodies)?;

        if scan.good_end < log.len() {
            let (path, bytes) = (file.path.display(), log.len() - scan.good_end);
            tracing::info!(%path, bytes, "dropping an unfinished write from the metadata log");
        }
        // Unmarked frames may be in the page cache alone, and after a failed fsync only writing
        // them again brings them to the disk.
        let unmarked = log[scan.marked_end..scan.good_end].to_vec();
        disk.write_end(&file.path, scan.marked_end as u64, unmarked).await?;
        file.last_frame = scan.last_frame;
        file.snapshot_bytes = scan.snapshot_end as u64;
        file.file_bytes = scan.good_end as u64;
        // The crash may have come between a rename and its fsync, or before the mark existed.
        file.sync_directory().await?;
        file.write_mark().await?;
        file.sync_directory().await?;
        Ok(Some((file, parsed)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes_since_snapshot(&self) -> u64 {
        self.file_bytes - self.snapshot_bytes
    }

    pub async fn append(&mut self, body: &[u8]) -> Result<(), ControllerError> {
        let frame = self.next_frame(APPEND, body);
        let position = self.file_bytes;
        self.file_bytes += frame.len() as u64;
        self.runtime.disk().write_end(&self.path, position, frame).await?;
        self.write_mark().await
    }

    /// Makes `snapshot` the only frame.
    pub async fn replace(&mut self, snapshot: &[u8]) -> Result<(), ControllerError> {
        let frame = self.next_frame(SNAPSHOT, snapshot);
        self.snapshot_bytes = frame.len() as u64;
        self.file_bytes = self.snapshot_bytes;
        self.runtime.disk().replace_file(&self.path, frame).await?;
        self.sync_directory().await?;
        self.write_mark().await
    }

    fn empty(runtime: Runtime, directory: &Path) -> LogFile {
        let (directory, path) = (directory.to_owned(), directory.join(LOG_NAME));
        LogFile { runtime, directory, path, last_frame: 0, snapshot_bytes: 0, file_bytes: 0 }
    }

    fn next_frame(&mut self, format: Format, body: &[u8]) -> Vec<u8> {
        self.last_frame += 1;
        format.seal(&[&self.last_frame.to_le_bytes(), body].concat())
    }

    async fn write_mark(&self) -> Result<(), ControllerError> {
        let mark = MARK.seal(&self.last_frame.to_le_bytes());
        Ok(self.runtime.disk().write_end(&self.directory.join(MARK_NAME), 0, mark).await?)
    }

    async fn sync_directory(&self) -> Result<(), ControllerError> {
        Ok(self.runtime.disk().sync_dir(&self.directory).await?)
    }
}

/// The log's bytes, if there is one, and the frame that is marked as fsynced.
pub async fn read(
    disk: &dyn Disk,
    directory: &Path,
) -> Result<Option<(Vec<u8>, Option<u64>)>, ControllerError> {
    let (path, mark_path) = (directory.join(LOG_NAME), directory.join(MARK_NAME));
    let mark = disk.read_file(&mark_path).await?;
    let Some(log) = disk.read_file(&path).await? else {
        return mark.map_or(Ok(None), |_| Err(ControllerError::LogMissing { path }));
    };
    let marked =
        read_mark(&mark.unwrap_or_default()).map_err(|error| problem(&mark_path, "", error))?;
    Ok(Some((log, marked)))
}

/// Renames the log's directory, if it holds anything, in place of one that was quarantined earlier.
pub async fn quarantine(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    match disk.list(directory).await {
        Ok(entries) if !entries.is_empty() => {}
        Err(error) if !is_absent(&error) => return Err(error),
        _ => return Ok(()),
    }
    let aside = directory.with_added_extension("old");
    match disk.remove_dir(&aside).await {
        Err(error) if !is_absent(&error) => return Err(error),
        _ => disk.rename(directory, &aside).await?,
    }
    tracing::info!("the old metadata log is kept in {aside:?}");
    disk.sync_dir(directory.parent().expect("it is in a data directory")).await
}

fn problem(path: &Path, place: &str, error: EnvelopeError) -> ControllerError {
    let (path, reason) = (path.to_owned(), format!("{place}{error}"));
    match error {
        EnvelopeError::Newer(_) => ControllerError::Unreadable { path, reason },
        _ => ControllerError::LogDamaged { path, reason },
    }
}

/// The mark fits one sector, so a crash leaves it old, new or blank.
fn read_mark(mut bytes: &[u8]) -> Result<Option<u64>, EnvelopeError> {
    if bytes.iter().all(|&byte| byte == 0) {
        return Ok(None);
    }
    take_frame(MARK, &mut bytes).map(|(number, _)| Some(number))
}

pub fn scan<'a>(
    path: &Path,
    log: &'a [u8],
    marked: Option<u64>,
) -> Result<Scan<'a>, ControllerError> {
    let mut rest = log;
    let (last_frame, snapshot) = take_frame(SNAPSHOT, &mut rest)
        .map_err(|error| problem(path, "in its snapshot, ", error))?;
    let end = log.len() - rest.len();
    let mut scan = Scan {
        bodies: vec![snapshot],
        last_frame,
        snapshot_end: end,
        marked_end: end,
        good_end: end,
    };
    loop {
        let position = scan.good_end;
        let next_is_synced = marked.map_or(!rest.is_empty(), |marked| scan.last_frame < marked);
        let (number, body) = match take_frame(APPEND, &mut rest) {
            Ok(frame) => frame,
            Err(EnvelopeError::Truncated | EnvelopeError::Corrupt) if !next_is_synced => {
                return Ok(scan);
            }
            Err(error) => {
                return Err(problem(
                    path,
                    &format!("in the synced data at byte {position}, "),
                    error,
                ));
            }
        };
        if number.checked_sub(1) != Some(scan.last_frame) {
            let reason = format!("frame {number}, at byte {position}, is out of order");
            return Err(ControllerError::LogDamaged { path: path.to_owned(), reason });
        }
        scan.bodies.push(body);
        scan.last_frame = number;
        scan.good_end = log.len() - rest.len();
        if next_is_synced {
            scan.marked_end = scan.good_end;
        }
    }
}

/// Takes the number and the body of the first frame off `bytes`.
fn take_frame<'a>(format: Format, bytes: &mut &'a [u8]) -> Result<(u64, &'a [u8]), EnvelopeError> {
    let (payload, rest) = format.open(bytes)?;
    let (number, body) = (payload.split_first_chunk())
        .ok_or_else(|| EnvelopeError::Malformed("a frame has no number".to_owned()))?;
    *bytes = rest;
    Ok((u64::from_le_bytes(*number), body))
}

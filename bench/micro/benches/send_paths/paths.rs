//! The ways to get a range of bytes into a socket.

use std::{
    fs::File,
    io::{self, IoSlice, PipeReader, PipeWriter, Write},
    net::TcpStream,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice, vmsplice};
use ringmill_core::runtime::BLOCK_BYTES;
use rustix::fs::{Advice, OFlags, fadvise, sendfile};
use tempfile::NamedTempFile;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendPath {
    SendFromMemory,
    SendfileFromCache,
    SpliceFromCache,
    VmspliceFromMemory,
    DirectReadThenSend,
    SendfileFromDisk,
    SpliceFromDirectFile,
}

/// The same random bytes, in memory and in a file.
pub struct Source {
    memory: Aligned,
    file: NamedTempFile,
}

pub struct Sender<'a> {
    path: SendPath,
    memory: &'a [u8],
    file: File,
    buffer: Aligned,
    pipe: (PipeReader, PipeWriter),
}

/// Starts at a block's boundary, as direct I/O demands.
struct Aligned {
    allocation: Vec<u8>,
    part: Range<usize>,
}

impl SendPath {
    pub const ALL: [SendPath; 7] = [
        SendPath::SendFromMemory,
        SendPath::SendfileFromCache,
        SendPath::SpliceFromCache,
        SendPath::VmspliceFromMemory,
        SendPath::DirectReadThenSend,
        SendPath::SendfileFromDisk,
        SendPath::SpliceFromDirectFile,
    ];

    pub fn name(self) -> &'static str {
        match self {
            SendPath::SendFromMemory => "`send` from memory (our hot fetch)",
            SendPath::SendfileFromCache => "`sendfile` from the page cache (Kafka's hot fetch)",
            SendPath::SpliceFromCache => "`splice` from the page cache",
            SendPath::VmspliceFromMemory => "`vmsplice` and `splice` from memory",
            SendPath::DirectReadThenSend => "direct read, then `send` (our cold fetch)",
            SendPath::SendfileFromDisk => "`sendfile` with a cold cache (Kafka's cold fetch)",
            SendPath::SpliceFromDirectFile => "`splice` from an `O_DIRECT` file",
        }
    }
}

impl Source {
    pub fn create(dir: &Path, bytes: usize) -> io::Result<Source> {
        let (mut memory, mut file) = (Aligned::new(bytes), NamedTempFile::new_in(dir)?);
        fastrand::Rng::with_seed(1).fill(memory.bytes_mut());
        file.write_all(memory.bytes())?;
        // The kernel drops only clean pages.
        file.as_file().sync_all()?;
        Ok(Source { memory, file })
    }

    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes()
    }
}

impl Sender<'_> {
    /// Also fills or empties the page cache, as `path` wants it.
    pub fn prepare(source: &Source, path: SendPath, reply_bytes: usize) -> io::Result<Sender<'_>> {
        use SendPath::*;
        let is_direct = matches!(path, DirectReadThenSend | SpliceFromDirectFile);
        let flags = if is_direct { OFlags::DIRECT } else { OFlags::empty() };
        let file =
            File::options().read(true).custom_flags(flags.bits() as i32).open(&source.file)?;
        let mut buffer = Aligned::new(reply_bytes);
        match path {
            SendFromMemory | VmspliceFromMemory => {}
            SendfileFromCache | SpliceFromCache => {
                for position in (0..source.bytes().len()).step_by(reply_bytes) {
                    file.read_exact_at(buffer.bytes_mut(), position as u64)?;
                }
            }
            DirectReadThenSend | SendfileFromDisk | SpliceFromDirectFile => {
                fadvise(&file, 0, None, Advice::DontNeed)?
            }
        }
        let pipe = io::pipe()?;
        fcntl(&pipe.1, FcntlArg::F_SETPIPE_SZ(reply_bytes as i32))?;
        Ok(Sender { path, memory: source.bytes(), file, buffer, pipe })
    }

    pub fn send(&mut self, socket: &TcpStream, mut range: Range<usize>) -> io::Result<()> {
        while !range.is_empty() {
            match self.send_some(socket, range.clone())? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => range.start += sent,
            }
        }
        Ok(())
    }

    fn send_some(&mut self, mut socket: &TcpStream, range: Range<usize>) -> io::Result<usize> {
        use SendPath::*;
        let (mut position, length) = (range.start as u64, range.len());
        let piped = match self.path {
            SendFromMemory => return socket.write(&self.memory[range]),
            DirectReadThenSend => {
                self.file.read_exact_at(self.buffer.bytes_mut(), position)?;
                return socket.write_all(self.buffer.bytes()).map(|()| length);
            }
            SendfileFromCache | SendfileFromDisk => {
                return Ok(sendfile(socket, &self.file, Some(&mut position), length)?);
            }
            SpliceFromCache | SpliceFromDirectFile => {
                let (mut position, flags) = (position as i64, SpliceFFlags::empty());
                splice(&self.file, Some(&mut position), &self.pipe.1, None, length, flags)?
            }
            VmspliceFromMemory => {
                let slices = [IoSlice::new(&self.memory[range])];
                vmsplice(&self.pipe.1, &slices, SpliceFFlags::empty())?
            }
        };
        let mut left = piped;
        while left > 0 {
            left -= splice(&self.pipe.0, None, socket, None, left, SpliceFFlags::empty())?;
        }
        Ok(piped)
    }
}

impl Aligned {
    fn new(bytes: usize) -> Aligned {
        // Not zeros, whose pages would be mapped only when they are first used.
        let allocation = vec![1; bytes + BLOCK_BYTES];
        let start = allocation.as_ptr().align_offset(BLOCK_BYTES);
        Aligned { allocation, part: start..start + bytes }
    }

    fn bytes(&self) -> &[u8] {
        &self.allocation[self.part.clone()]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.allocation[self.part.clone()]
    }
}

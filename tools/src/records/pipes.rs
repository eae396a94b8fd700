//! Standard input and output, each on a thread of its own. A pipe that blocked the executor would
//! hold up batches that are due, and a group's heartbeats.

use std::{
    io::{self, BufRead, Write},
    thread,
};

use anyhow::Context;

use crate::output::CANNOT_WRITE;

const CHUNK_BYTES: usize = 64 << 10;

/// What arrives on standard input, as it arrives. The channel closes at its end.
pub fn read_input() -> flume::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = flume::bounded(2);
    thread::spawn(move || {
        let mut input = io::BufReader::with_capacity(CHUNK_BYTES, io::stdin());
        loop {
            let chunk = input.fill_buf().map(<[u8]>::to_vec);
            input.consume(input.buffer().len());
            if chunk.as_ref().is_ok_and(Vec::is_empty) || sender.send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}

pub struct Printer {
    pub pending: Vec<u8>,
    chunks: flume::Sender<Vec<u8>>,
    outcomes: flume::Receiver<io::Result<()>>,
}

impl Printer {
    pub fn start() -> Printer {
        let ((chunks, inbox), (reports, outcomes)) =
            (flume::bounded::<Vec<u8>>(1), flume::bounded(1));
        thread::spawn(move || {
            let mut output = io::stdout();
            for chunk in inbox {
                _ = reports.send(output.write_all(&chunk).and_then(|()| output.flush()));
            }
        });
        Printer { pending: Vec::new(), chunks, outcomes }
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= CHUNK_BYTES
    }

    /// All is written on return.
    pub async fn flush(&mut self) -> anyhow::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.chunks.send_async(std::mem::take(&mut self.pending)).await?;
        self.outcomes.recv_async().await?.context(CANNOT_WRITE)
    }
}

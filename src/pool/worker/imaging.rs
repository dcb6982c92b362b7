//! The server's side of saving a worker as an image, and of restoring one in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use tokio::time::{timeout, timeout_at};

use super::serving::{RequestHandler, Worker};
use crate::image::{Image, Outline};
use crate::wire::{CHUNK, ChunkPlace, Ending, Order, Report};

/// How long a guest may take over a save, in all, apart from the time that the server takes to store it.
const SAVE_TIMEOUT: Duration = Duration::from_secs(20);
const RESTORE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_NOTES: usize = 8;
/// What an image may hold beyond `--max-memory`: the code of its libraries, and the list of its files.
const ALLOWANCE: u64 = 512 << 20;
/// What a chunk counts for at least, so that their number is bounded too.
const LEAST_COST: usize = 512;

/// How a restored interpreter stands.
pub struct Restored {
    /// Whether it has tasks or timers left.
    pub has_background_code: bool,
    /// They say what did not come back.
    pub notes: Vec<String>,
}

/// A worker that is reporting its image.
pub struct ImageStream<'a, R> {
    worker: &'a mut Worker<R>,
    patience: Duration,
    /// The most that the image may hold.
    limit: u64,
    /// How many more bytes it may send.
    room: u64,
}

pub enum Part {
    Chunk(Bytes, ChunkPlace),
    /// `is_whole` says whether all of the interpreter will come back.
    End {
        outline: Outline,
        is_whole: bool,
    },
}

impl<R: RequestHandler> ImageStream<'_, R> {
    pub async fn next(&mut self) -> anyhow::Result<Part> {
        const SLOW: &str = "the interpreter took too long to save";
        let asked = Instant::now();
        let report = timeout(self.patience, self.worker.next()).await.context(SLOW)??;
        self.patience = self.patience.checked_sub(asked.elapsed()).context(SLOW)?;
        match report {
            (Report::Chunk(slot), chunk) => {
                ensure!(chunk.len() <= CHUNK, "a chunk is too long");
                let cost = chunk.len().max(LEAST_COST) as u64;
                self.room = self.room.checked_sub(cost).context("the image is too large")?;
                Ok(Part::Chunk(chunk, slot))
            }
            (Report::Saved { is_whole, wheels }, list) => {
                let outline = Outline::parse(list, wheels)?;
                // It could otherwise grow without end, by naming all the chunks that it has ever sent.
                ensure!(outline.size() <= self.limit, "the image is too large");
                Ok(Part::End { outline, is_whole })
            }
            (Report::NotSaved { message } | Report::Fatal { message, .. }, _) => bail!("{message:.300}"),
            _ => bail!("a message came out of turn"),
        }
    }
}

impl<R: RequestHandler> Worker<R> {
    /// Has it report its image, but for the chunks with these `digests`. It must be standing still.
    pub fn stream_image(&mut self, digests: Bytes, max_memory: u64) -> ImageStream<'_, R> {
        self.process.send(&Order::Save, digests);
        let limit = max_memory + ALLOWANCE;
        ImageStream { worker: self, patience: SAVE_TIMEOUT, limit, room: limit }
    }

    /// Replaces `image` with one of this worker, which must be standing still. Returns whether all of it will come
    /// back. After a failure the image is as it was.
    pub async fn save(&mut self, image: &mut Image, max_memory: u64) -> anyhow::Result<bool> {
        let mut stream = self.stream_image(image.digests(), max_memory);
        let mut update = image.update();
        loop {
            match stream.next().await? {
                Part::Chunk(chunk, _) => update.add(chunk).await,
                Part::End { outline, is_whole } => return update.finish(outline).await.map(|()| is_whole),
            }
        }
    }

    /// Replaces this worker's interpreter, which must be a clean one that has made no imports, or only those of the
    /// image's base. After a failure the worker is beyond use.
    pub async fn load_image(&mut self, image: &Arc<Image>) -> anyhow::Result<Restored> {
        let (file, lent_len) = image.lend()?;
        let layout = Bytes::from(serde_json::to_vec(&image.layout())?);
        self.process.give(&Order::Restore { lent_len }, layout, file.into());
        let (deadline, mut notes) = ((Instant::now() + RESTORE_TIMEOUT).into(), Vec::new());
        loop {
            match timeout_at(deadline, self.next_while_restoring(Some(image)))
                .await
                .context("the restore took too long")??
            {
                (Report::Note { text }, _) if notes.len() < MAX_NOTES => notes.push(text),
                (Report::Done { ending: Ending::Returned, busy }, _) => {
                    return Ok(Restored { has_background_code: busy, notes });
                }
                (Report::Fatal { message, .. }, _) => bail!("{message:.300}"),
                _ if tokio::time::Instant::now() >= deadline => bail!("the restore took too long"),
                _ => {}
            }
        }
    }
}

//! The server's side of saving a worker as an image, and of restoring one in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use tokio::time::{timeout, timeout_at};

use super::Worker;
use crate::image::Image;
use crate::wire::{Ending, Order, Report};

/// How long a guest may take over a save, in all, apart from the time that the server takes to store it.
const SAVE_PATIENCE: Duration = Duration::from_secs(20);
const RESTORE_PATIENCE: Duration = Duration::from_secs(60);
const MOST_NOTES: usize = 8;

/// How a restored interpreter stands.
pub struct Restored {
    /// Whether it has tasks or timers left.
    pub has_leftovers: bool,
    /// They say what did not come back.
    pub notes: Vec<String>,
}

impl Worker {
    /// Replaces `image` with one of this worker, which must be standing still. Returns whether all of it will come
    /// back. After a failure the image is as it was.
    pub(super) async fn save(&mut self, image: &mut Image, max_memory: u64) -> anyhow::Result<bool> {
        self.process.send(&Order::Save, image.digests());
        let mut update = image.update(max_memory);
        let mut patience = SAVE_PATIENCE;
        loop {
            let asked = Instant::now();
            let report = timeout(patience, self.next()).await.context("the interpreter took too long to save")??;
            patience = patience.checked_sub(asked.elapsed()).context("the interpreter took too long to save")?;
            match report {
                (Report::Chunk, chunk) => update.add(chunk).await?,
                (Report::Saved { is_whole }, list) => return update.finish(list).await.map(|()| is_whole),
                (Report::NotSaved { message } | Report::Fatal { message, .. }, _) => bail!("{message:.300}"),
                _ => bail!("a message came out of turn"),
            }
        }
    }

    /// Replaces this worker's interpreter, which must be a clean one that has made no imports. After a failure the
    /// worker is beyond use.
    pub(super) async fn restore(&mut self, image: &Arc<Image>) -> anyhow::Result<Restored> {
        let (file, lent_len) = image.lend()?;
        let layout = Bytes::from(serde_json::to_vec(&image.layout())?);
        self.process.give(&Order::Restore { lent_len }, layout, file.into());
        self.base = Some(image.base());
        self.restoring = Some(image.clone());
        let (deadline, mut notes) = ((Instant::now() + RESTORE_PATIENCE).into(), Vec::new());
        loop {
            match timeout_at(deadline, self.next()).await.context("the restore took too long")?? {
                (Report::Note { text }, _) if notes.len() < MOST_NOTES => notes.push(text),
                (Report::Done { ending: Ending::Returned, busy }, _) => {
                    self.restoring = None;
                    return Ok(Restored { has_leftovers: busy, notes });
                }
                (Report::Fatal { message, .. }, _) => bail!("{message:.300}"),
                _ if tokio::time::Instant::now() >= deadline => bail!("the restore took too long"),
                _ => {}
            }
        }
    }
}

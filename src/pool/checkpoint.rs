//! Copies of a session's worker: forks where the system has them, and otherwise images.

use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;

use super::frozen::Frozen;
use super::imaging::Restored;
use super::{Installer, Worker};
use crate::broker::{Access, blocking};
use crate::cache::Cache;
use crate::config::PoolConfig;
use crate::image::Image;
use crate::wire::{Order, Role};

/// A worker's state at the end of a call, to go back to.
#[derive(Clone)]
pub struct Checkpoint(pub(super) Form);

#[derive(Clone)]
pub(super) enum Form {
    Fork(Frozen),
    /// `access` holds the files that the worker had open.
    Image {
        image: Arc<Image>,
        access: Arc<Access>,
    },
}

/// A worker that goes on from another's state.
pub struct Successor {
    pub worker: Worker,
    /// None for a fork, which has all that the other had.
    pub restored: Option<Restored>,
}

impl Checkpoint {
    /// An image has none.
    pub async fn death(&self) {
        match &self.0 {
            Form::Fork(frozen) => frozen.death().await,
            Form::Image { .. } => std::future::pending().await,
        }
    }

    /// Whether the worker that it was taken from must copy each page that it writes from now on.
    pub fn shares_pages(&self) -> bool {
        matches!(self.0, Form::Fork(_))
    }
}

/// In each method, the worker must be standing still.
pub struct Copier {
    installer: Arc<Installer>,
    cache: Cache,
    config: PoolConfig,
}

impl Copier {
    pub(super) fn new(installer: Arc<Installer>, cache: Cache, config: PoolConfig) -> Self {
        Self { installer, cache, config }
    }

    pub fn takes_checkpoints(&self) -> bool {
        self.config.takes_checkpoints
    }

    /// Makes `checkpoint` one of `worker` as it is now. After a failure it is as it was.
    pub async fn renew(&self, checkpoint: &mut Option<Checkpoint>, worker: &mut Worker) -> anyhow::Result<()> {
        if self.config.forks {
            *checkpoint = Some(Checkpoint(Form::Fork(Frozen::new(worker.fork(Role::Checkpoint).await?))));
            return Ok(());
        }
        let base = worker.base.clone().context("the worker came from no image")?;
        let open_files = Arc::new(worker.access.fork(Role::Checkpoint));
        if let Some(Checkpoint(Form::Image { image, access })) = checkpoint
            && image.is_worth_updating(&base)
            && self.save(worker, Arc::make_mut(image)).await?
        {
            *access = open_files;
            return Ok(());
        }
        for make in [Image::for_session, Image::for_session_in_memory] {
            let (base, cache) = (base.clone(), self.cache.clone());
            if let Ok(mut image) = blocking(move || make(base, &cache)).await
                && self.save(worker, &mut image).await?
            {
                // What its start left behind is a large part of a process that is not a fork.
                worker.process.send(&Order::Tidy, Bytes::new());
                *checkpoint = Some(Checkpoint(Form::Image { image: image.into(), access: open_files }));
                return Ok(());
            }
        }
        bail!("there is no room for its image")
    }

    /// False if the image's file could not be written.
    async fn save(&self, worker: &mut Worker, image: &mut Image) -> anyhow::Result<bool> {
        match worker.save(image, self.config.max_memory).await {
            Err(error) if error.is::<std::io::Error>() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// A worker in the state of `checkpoint`, which stays.
    pub async fn revive(&self, checkpoint: &Checkpoint) -> anyhow::Result<Successor> {
        let mut successor = match &checkpoint.0 {
            Form::Fork(frozen) => Successor { worker: frozen.fork(Role::Session).await?, restored: None },
            Form::Image { image, access } => {
                let mut worker = self.installer.worker_to_restore(image).await?;
                worker.access = access.fork(Role::Session);
                let restored = worker.restore(image).await?;
                Successor { worker, restored: Some(restored) }
            }
        };
        successor.worker.access.compare_with_file_stamps().await;
        Ok(successor)
    }

    /// A copy of `worker` for another session.
    pub async fn duplicate(&self, worker: &mut Worker) -> anyhow::Result<Successor> {
        if self.config.forks {
            return Ok(Successor { worker: worker.fork(Role::Session).await?, restored: None });
        }
        let mut checkpoint = None;
        self.renew(&mut checkpoint, worker).await?;
        self.revive(&checkpoint.context("no image was saved")?).await
    }
}

//! A worker that stands still for good, and is only ever copied.

use anyhow::Context;
use tokio::sync::{mpsc, oneshot};

use super::Worker;
use crate::wire::Role;

type Wish = (Role, oneshot::Sender<anyhow::Result<Worker>>);

/// The process ends with the last clone of this.
#[derive(Clone)]
pub struct Frozen(mpsc::Sender<Wish>);

impl Frozen {
    pub fn new(mut worker: Worker) -> Self {
        worker.process.freeze();
        let (sender, wishes) = mpsc::channel(1);
        // A task of its own, so that a fork that was ordered is seen through even if its caller gives up.
        tokio::spawn(serve(worker, wishes));
        Self(sender)
    }

    pub async fn fork(&self, role: Role) -> anyhow::Result<Worker> {
        let (reply, copy) = oneshot::channel();
        let _ = self.0.send((role, reply)).await;
        copy.await.ok().context("the checkpoint's process has ended")?
    }

    pub async fn death(&self) {
        self.0.closed().await;
    }
}

async fn serve(mut worker: Worker, mut wishes: mpsc::Receiver<Wish>) {
    loop {
        let (role, reply) = tokio::select! {
            wish = wishes.recv() => match wish {
                Some(wish) => wish,
                None => return,
            },
            // It reports nothing, so anything on its socket is its end.
            _ = worker.process.next() => return,
        };
        let copy = worker.fork(role).await;
        worker.process.freeze();
        let _ = reply.send(copy);
    }
}

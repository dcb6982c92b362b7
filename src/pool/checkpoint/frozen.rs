//! A worker that stands still for good, and is only ever copied.

use anyhow::Context;
use tokio::sync::{mpsc, oneshot};

use crate::pool::worker::CodeWorker;
use crate::wire::Role;

type ForkRequest = (Role, oneshot::Sender<anyhow::Result<CodeWorker>>);

/// The process ends with the last clone of this.
#[derive(Clone)]
pub struct Frozen(mpsc::Sender<ForkRequest>);

impl Frozen {
    pub fn new(mut worker: CodeWorker) -> Self {
        worker.process.freeze();
        let (sender, requests) = mpsc::channel(1);
        // A task of its own, so that a fork that was ordered is seen through even if its caller gives up.
        tokio::spawn(serve(worker, requests));
        Self(sender)
    }

    pub async fn fork(&self, role: Role) -> anyhow::Result<CodeWorker> {
        let (reply, copy) = oneshot::channel();
        let _ = self.0.send((role, reply)).await;
        copy.await.ok().context("the checkpoint's process has ended")?
    }

    pub async fn death(&self) {
        self.0.closed().await;
    }
}

async fn serve(mut worker: CodeWorker, mut requests: mpsc::Receiver<ForkRequest>) {
    loop {
        let (role, reply) = tokio::select! {
            request = requests.recv() => match request {
                Some(request) => request,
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

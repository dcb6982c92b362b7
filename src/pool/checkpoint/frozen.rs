//! A checkpoint as a process: a fork of a session's worker that is stopped with `SIGSTOP`, and runs only to be forked
//! again. `checkpoint/mod.rs` makes one, and forks it to undo a call. `persist/saves.rs` forks it to write a save.

use anyhow::Context;
use tokio::sync::{mpsc, oneshot};

use crate::pool::worker::CodeWorker;
use crate::wire::Role;

type ForkRequest = (Role, oneshot::Sender<anyhow::Result<CodeWorker>>);

/// A handle on a stopped worker. The process ends when the last clone of the handle is dropped.
#[derive(Clone)]
pub struct FrozenWorker(mpsc::Sender<ForkRequest>);

impl FrozenWorker {
    pub fn new(mut worker: CodeWorker) -> Self {
        worker.process.freeze();
        let (sender, requests) = mpsc::channel(1);
        // The worker gets a task of its own, so that a fork that was ordered is completed even if its caller gives up.
        tokio::spawn(serve(worker, requests));
        Self(sender)
    }

    /// Returns a running copy of the worker.
    pub async fn fork(&self, role: Role) -> anyhow::Result<CodeWorker> {
        let (reply, copy) = oneshot::channel();
        let _ = self.0.send((role, reply)).await;
        copy.await.ok().context("the checkpoint's process has ended")?
    }

    /// Waits until the process has ended.
    pub async fn wait_for_exit(&self) {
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
            // A frozen guest reports nothing, so any event on its socket means that it has ended.
            _ = worker.process.next() => return,
        };
        let copy = worker.fork(role).await;
        worker.process.freeze();
        let _ = reply.send(copy);
    }
}

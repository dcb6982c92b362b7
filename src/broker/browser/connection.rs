//! One Playwright of one guest: the life of its driver, and the messages on their way.
//!
//! To the guest, both directions are lines of JSON.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;

use super::driver::{Driver, Input, MAX_MESSAGE, Output};
use super::gate::Gate;
use super::{chromium, folder, socks};
use crate::broker::answer::Answer;
use crate::broker::network::Network;
use crate::broker::refusal::Refusal;
use crate::config::BrowserConfig;
use crate::wire::BrowserAction;

const MAX_READ: usize = 4 << 20;
/// For what the guest has yet to take, before the next message is added.
const MAX_UNREAD_BYTES: usize = 64 << 20;
const MAX_LINES: usize = 1000;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const DRIVER_ENDED: &str = "Playwright's driver ended unexpectedly";

/// Dropping this ends the driver and its browsers.
pub struct Connection {
    outbox: mpsc::UnboundedSender<Batch<Bytes>>,
    inbox: Arc<Inbox>,
    _lifeline: oneshot::Sender<()>,
}

/// Messages, and who waits until the driver has taken them. That wait bounds the queues.
type Batch<T> = (T, Option<oneshot::Sender<()>>);

struct Inbox {
    /// The unread lines, or why no more will come.
    lines: Mutex<Result<BytesMut, String>>,
    changed: Notify,
}

impl Connection {
    pub async fn open(
        config: Arc<BrowserConfig>,
        network: Arc<Network>,
        installed: &Path,
        executable: &Path,
        slot: OwnedSemaphorePermit,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let gate =
            Gate::new(chromium::launch_parameters(executable), listener.local_addr()?.port(), config.clone(), slot);
        let (driver, input, output) = Driver::start(installed, &config).await?;

        let (outbox, from_guest) = mpsc::unbounded_channel();
        let (to_driver, batches) = mpsc::unbounded_channel();
        let (report_failure, failures) = mpsc::channel(256);
        let inbox = Arc::new(Inbox { lines: Mutex::new(Ok(BytesMut::new())), changed: Notify::new() });
        let mut relay =
            Relay { gate, config: config.clone(), inbox: inbox.clone(), from_guest, to_driver, output, failures };
        let (lifeline, dropped) = oneshot::channel();
        tokio::spawn(async move {
            let reason = tokio::select! {
                _ = dropped => "Playwright was stopped".into(),
                () = write(input, batches) => DRIVER_ENDED.into(),
                reason = relay.run() => reason,
                reason = watch_disk(driver.folder.path.clone(), config.max_disk_mib) => reason,
                never = socks::serve(listener, network, report_failure) => never,
            };
            *relay.inbox.lines.lock() = Err(reason);
            relay.inbox.changed.notify_waiters();
            // The gate holds the slots until the processes are gone.
            driver.end().await;
            drop(relay);
        });
        Ok(Self { outbox, inbox, _lifeline: lifeline })
    }

    /// The result does not keep the browser running. Messages go out in the order of these calls.
    pub fn act(&self, action: BrowserAction, blob: Bytes) -> impl Future<Output = Result<Answer, Refusal>> + use<> {
        let (inbox, (taken, wait_until_taken)) = (self.inbox.clone(), oneshot::channel());
        if let BrowserAction::Send = action {
            let _ = self.outbox.send((blob, Some(taken)));
        }
        async move {
            match action {
                BrowserAction::Receive => inbox.take().await.map(Answer::blob),
                // If they were not taken, receiving tells why.
                BrowserAction::Send | BrowserAction::Close => {
                    let _ = wait_until_taken.await;
                    Ok(Answer::default())
                }
            }
        }
    }
}

impl Inbox {
    async fn take(&self) -> Result<Bytes, Refusal> {
        loop {
            let changed = self.changed.notified();
            match &mut *self.lines.lock() {
                Err(reason) => return Err(Refusal::new("EPIPE", reason.as_str())),
                Ok(lines) if lines.len() > MAX_READ => return Ok(lines.split_to(MAX_READ).freeze()),
                Ok(lines) if !lines.is_empty() => return Ok(std::mem::take(lines).freeze()),
                Ok(_) => {}
            }
            changed.await;
        }
    }

    fn add(&self, message: &[u8]) -> Result<(), String> {
        if let Ok(lines) = &mut *self.lines.lock() {
            if lines.len() > MAX_UNREAD_BYTES {
                let most = MAX_UNREAD_BYTES >> 20;
                return Err(format!("the browser was stopped because over {most} MiB of its messages lay unread"));
            }
            lines.reserve(message.len() + 1);
            lines.extend_from_slice(message);
            lines.extend_from_slice(b"\n");
        }
        self.changed.notify_waiters();
        Ok(())
    }
}

struct Relay {
    gate: Gate,
    config: Arc<BrowserConfig>,
    inbox: Arc<Inbox>,
    from_guest: mpsc::UnboundedReceiver<Batch<Bytes>>,
    to_driver: mpsc::UnboundedSender<Batch<Vec<Bytes>>>,
    output: Output,
    failures: mpsc::Receiver<socks::Failure>,
}

impl Relay {
    /// Returns why it ended.
    async fn run(&mut self) -> String {
        let mut last_use = Instant::now();
        loop {
            if let Err(reason) = self.step(&mut last_use).await {
                return reason;
            }
        }
    }

    async fn step(&mut self, last_use: &mut Instant) -> Result<(), String> {
        let was_waiting = self.gate.is_waiting();
        let patience = self.config.idle_timeout + if was_waiting { self.config.longest_call } else { Duration::ZERO };
        let mut taken = None;
        tokio::select! {
            Some((lines, waiter)) = self.from_guest.recv() => {
                (*last_use, taken) = (Instant::now(), waiter);
                for (index, line) in lines.split(|&byte| byte == b'\n').enumerate() {
                    if index >= MAX_LINES {
                        return Err(format!("the browser was stopped: at most {MAX_LINES} calls may be sent at once"));
                    }
                    self.gate.on_call(line);
                }
            }
            Some(failure) = self.failures.recv() => self.gate.on_failure(failure),
            message = self.output.next() => {
                // They may be the cause of an error in this message.
                while let Ok(failure) = self.failures.try_recv() {
                    self.gate.on_failure(failure);
                }
                let too_large = |_| format!("the browser was stopped: a result was over {} MiB", MAX_MESSAGE >> 20);
                self.gate.on_message(message.ok_or(DRIVER_ENDED)?.map_err(too_large)?.freeze())?;
                if was_waiting && !self.gate.is_waiting() {
                    *last_use = Instant::now();
                }
            }
            () = tokio::time::sleep_until(*last_use + patience) => {
                return Err(format!("the browser was stopped after {} s without use (--browser-idle)", patience.as_secs()));
            }
        }
        if !self.gate.to_driver.is_empty() {
            let _ = self.to_driver.send((std::mem::take(&mut self.gate.to_driver), taken));
        }
        self.gate.to_guest.drain(..).try_for_each(|message| self.inbox.add(&message))
    }
}

/// Returns when the driver no longer listens.
async fn write(mut input: Input, mut batches: mpsc::UnboundedReceiver<Batch<Vec<Bytes>>>) {
    while let Some((messages, _taken)) = batches.recv().await {
        if input.send_all(&mut futures::stream::iter(messages).map(Ok)).await.is_err() {
            return;
        }
    }
}

/// Returns when uploads and downloads take too much room. A page can make a download without any network.
async fn watch_disk(path: PathBuf, most_mib: u32) -> String {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let path = path.clone();
        let bytes = tokio::task::spawn_blocking(move || folder::transferred_bytes(&path)).await;
        if bytes.is_ok_and(|bytes| bytes > u64::from(most_mib) << 20) {
            return format!(
                "the browser was stopped: its downloads and uploads took over {most_mib} MiB (--max-download)"
            );
        }
    }
}

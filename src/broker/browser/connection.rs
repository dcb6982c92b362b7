//! A guest's connection to one Playwright driver (the Node.js process that controls Chromium). A task runs the driver
//! and passes messages both ways through the [`MessageFilter`]. The broker calls [`BrowserConnection::act`] for each of
//! the guest's requests.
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

use super::driver::{Driver, DriverInput, DriverOutput, MAX_MESSAGE_BYTES};
use super::message_filter::MessageFilter;
use super::{chromium, folder, socks};
use crate::broker::answer::Answer;
use crate::broker::network::Network;
use crate::broker::refusal::Refusal;
use crate::config::BrowserConfig;
use crate::wire::BrowserAction;

const MAX_READ_BYTES: usize = 4 << 20;
/// The limit on messages that the guest has yet to take. It is checked before the next message is added.
const MAX_UNREAD_BYTES: usize = 64 << 20;
/// The most protocol calls that a guest may send at once.
const MAX_LINES_PER_BATCH: usize = 1000;
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const DRIVER_ENDED: &str = "Playwright's driver ended unexpectedly";

/// Dropping this ends the driver and its browsers.
pub struct BrowserConnection {
    outbox: mpsc::UnboundedSender<Batch<Bytes>>,
    inbox: Arc<Inbox>,
    /// Dropping this sender tells the task to end the driver.
    _stop_on_drop: oneshot::Sender<()>,
}

/// Messages, and a sender that is dropped once the driver has taken them. The guest waits for that, which bounds the
/// queues.
type Batch<T> = (T, Option<oneshot::Sender<()>>);

/// The driver's messages on their way to the guest.
struct Inbox {
    /// The unread lines, or why no more will come.
    lines: Mutex<Result<BytesMut, String>>,
    changed: Notify,
}

impl BrowserConnection {
    /// Starts a driver and its SOCKS proxy. `driver_folder` holds the unpacked driver, `executable` is Chromium, and
    /// `permit` counts against `--max-browsers`.
    pub async fn open(
        config: Arc<BrowserConfig>,
        network: Arc<Network>,
        driver_folder: &Path,
        executable: &Path,
        permit: OwnedSemaphorePermit,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let message_filter = MessageFilter::new(
            chromium::launch_parameters(executable),
            listener.local_addr()?.port(),
            config.clone(),
            permit,
        );
        let (driver, input, output) = Driver::start(driver_folder, &config).await?;

        let (outbox, from_guest) = mpsc::unbounded_channel();
        let (to_driver, batches) = mpsc::unbounded_channel();
        let (report_failure, failures) = mpsc::channel(256);
        let inbox = Arc::new(Inbox { lines: Mutex::new(Ok(BytesMut::new())), changed: Notify::new() });
        let mut forwarder = MessageForwarder {
            message_filter,
            config: config.clone(),
            inbox: inbox.clone(),
            from_guest,
            to_driver,
            output,
            failures,
        };
        let (stop_on_drop, dropped) = oneshot::channel();
        tokio::spawn(async move {
            let reason = tokio::select! {
                _ = dropped => "Playwright was stopped".into(),
                () = write(input, batches) => DRIVER_ENDED.into(),
                reason = forwarder.run() => reason,
                reason = watch_disk(driver.folder.path.clone(), config.max_disk_mib) => reason,
                never = socks::serve(listener, network, report_failure) => never,
            };
            *forwarder.inbox.lines.lock() = Err(reason);
            forwarder.inbox.changed.notify_waiters();
            // The filter holds the permits until the processes are gone.
            driver.end().await;
            drop(forwarder);
        });
        Ok(Self { outbox, inbox, _stop_on_drop: stop_on_drop })
    }

    /// Sends or receives messages. They go out in the order of the calls of this method. The returned future does not
    /// keep the browser running.
    pub fn act(&self, action: BrowserAction, blob: Bytes) -> impl Future<Output = Result<Answer, Refusal>> + use<> {
        let (inbox, (taken, wait_until_taken)) = (self.inbox.clone(), oneshot::channel());
        if let BrowserAction::Send = action {
            let _ = self.outbox.send((blob, Some(taken)));
        }
        async move {
            match action {
                BrowserAction::Receive => inbox.take().await.map(Answer::blob),
                // If the driver did not take the messages, the next `Receive` tells why.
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
                Ok(lines) if lines.len() > MAX_READ_BYTES => return Ok(lines.split_to(MAX_READ_BYTES).freeze()),
                Ok(lines) if !lines.is_empty() => return Ok(std::mem::take(lines).freeze()),
                Ok(_) => {}
            }
            changed.await;
        }
    }

    fn add(&self, message: &[u8]) -> Result<(), String> {
        if let Ok(lines) = &mut *self.lines.lock() {
            if lines.len() > MAX_UNREAD_BYTES {
                let max = MAX_UNREAD_BYTES >> 20;
                return Err(format!("the browser was stopped because over {max} MiB of its messages lay unread"));
            }
            lines.reserve(message.len() + 1);
            lines.extend_from_slice(message);
            lines.extend_from_slice(b"\n");
        }
        self.changed.notify_waiters();
        Ok(())
    }
}

/// Moves messages between the guest and the driver, through the filter.
struct MessageForwarder {
    message_filter: MessageFilter,
    config: Arc<BrowserConfig>,
    inbox: Arc<Inbox>,
    from_guest: mpsc::UnboundedReceiver<Batch<Bytes>>,
    to_driver: mpsc::UnboundedSender<Batch<Vec<Bytes>>>,
    output: DriverOutput,
    failures: mpsc::Receiver<socks::ConnectionFailure>,
}

impl MessageForwarder {
    /// Forwards messages until the driver must be stopped, and returns the reason.
    async fn run(&mut self) -> String {
        let mut last_use = Instant::now();
        loop {
            if let Err(reason) = self.step(&mut last_use).await {
                return reason;
            }
        }
    }

    /// Handles one event: messages from the guest or the driver, a failed connection, or the idle timeout.
    async fn step(&mut self, last_use: &mut Instant) -> Result<(), String> {
        let was_waiting = self.message_filter.is_waiting();
        let extra_time = if was_waiting { self.config.max_call_duration } else { Duration::ZERO };
        let timeout = self.config.idle_timeout + extra_time;
        let mut taken = None;
        tokio::select! {
            Some((lines, waiter)) = self.from_guest.recv() => {
                (*last_use, taken) = (Instant::now(), waiter);
                for (index, line) in lines.split(|&byte| byte == b'\n').enumerate() {
                    if index >= MAX_LINES_PER_BATCH {
                        let max = MAX_LINES_PER_BATCH;
                        return Err(format!("the browser was stopped: at most {max} calls may be sent at once"));
                    }
                    self.message_filter.on_guest_message(line);
                }
            }
            Some(failure) = self.failures.recv() => self.message_filter.on_connection_failure(failure),
            message = self.output.next() => {
                // Failed connections may be the cause of an error in this message.
                while let Ok(failure) = self.failures.try_recv() {
                    self.message_filter.on_connection_failure(failure);
                }
                let max_mib = MAX_MESSAGE_BYTES >> 20;
                let too_large = |_| format!("the browser was stopped: a result was over {max_mib} MiB");
                self.message_filter.on_driver_message(message.ok_or(DRIVER_ENDED)?.map_err(too_large)?.freeze())?;
                if was_waiting && !self.message_filter.is_waiting() {
                    *last_use = Instant::now();
                }
            }
            () = tokio::time::sleep_until(*last_use + timeout) => {
                let seconds = timeout.as_secs();
                return Err(format!("the browser was stopped after {seconds} s without use (--browser-idle)"));
            }
        }
        if !self.message_filter.to_driver.is_empty() {
            let _ = self.to_driver.send((std::mem::take(&mut self.message_filter.to_driver), taken));
        }
        self.message_filter.to_guest.drain(..).try_for_each(|message| self.inbox.add(&message))
    }
}

/// Writes each batch to the driver. Returns when the driver has stopped reading.
async fn write(mut input: DriverInput, mut batches: mpsc::UnboundedReceiver<Batch<Vec<Bytes>>>) {
    while let Some((messages, _taken)) = batches.recv().await {
        if input.send_all(&mut futures::stream::iter(messages).map(Ok)).await.is_err() {
            return;
        }
    }
}

/// Returns, with a reason to stop, when uploads and downloads take too much room. A page can make a download without
/// any network.
async fn watch_disk(path: PathBuf, max_mib: u32) -> String {
    loop {
        tokio::time::sleep(DISK_CHECK_INTERVAL).await;
        let path = path.clone();
        let bytes = tokio::task::spawn_blocking(move || folder::transferred_bytes(&path)).await;
        if bytes.is_ok_and(|bytes| bytes > u64::from(max_mib) << 20) {
            return format!(
                "the browser was stopped: its downloads and uploads took over {max_mib} MiB (--max-download)"
            );
        }
    }
}

//! A guest process together with its share of the broker: its handles, and its requests in progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Semaphore;

use crate::broker::browser::Connection;
use crate::broker::files::OpenFile;
use crate::broker::network::{self, Socket};
use crate::broker::terminal::{self, Terminal};
use crate::broker::{Answer, Broker, Downloads, Refusal, blocking, find_font};
use crate::process::{Broken, Process};
use crate::wire::{BrowserAction, Ending, HandleAction, Malformed, Order, Report, Request, SocketAction, Stream, Task};

const MOST_HANDLES: usize = 512;
const MOST_SOCKETS: usize = 128;
const MOST_REQUESTS: usize = 1024;
/// For what requests in progress carry, in all.
const MOST_CARRIED_BYTES: usize = 64 << 20;
/// Requests for files and packages hold memory and threads, so only this many are served at once.
const MOST_HEAVY_REQUESTS: usize = 8;
const MOST_UNTAKEN_BYTES: usize = 64 << 20;
const CLEAN_TASK_PATIENCE: Duration = Duration::from_secs(600);

pub struct Worker {
    pub process: Process,
    /// That of its session, if the terminal is on.
    pub terminal: Option<Arc<Terminal>>,
    broker: Arc<Broker>,
    /// Copied at a fork, so closing a file in a call that is undone is undone too.
    handles: HashMap<u32, Arc<OpenFile>>,
    /// Not copied: in a fork, a connection fails rather than being used twice.
    sockets: HashMap<u32, Arc<Socket>>,
    /// Not copied either, so a browser ends with the process that started it.
    browsers: HashMap<u32, Connection>,
    last_handle: u32,
    heavy_slots: Arc<Semaphore>,
    socket_slots: Arc<Semaphore>,
    carried_bytes: Arc<Semaphore>,
    requests: FuturesUnordered<BoxFuture<'static, Finished>>,
    /// The request that is installing, and since when.
    installing: Option<(u32, Instant)>,
    time_installing: Duration,
    pub downloads: Downloads,
    pub is_resolver: bool,
}

enum Opened {
    File(OpenFile),
    Socket(Socket),
    Browser(Connection),
}

/// What is opened gets a handle, which becomes the answer.
type Served = Result<(Answer, Option<Opened>), Refusal>;
type Finished = (u32, Served);

impl Worker {
    pub fn new(process: Process, broker: Arc<Broker>) -> Self {
        Self {
            process,
            terminal: None,
            broker,
            handles: HashMap::new(),
            sockets: HashMap::new(),
            browsers: HashMap::new(),
            last_handle: 0,
            heavy_slots: Semaphore::new(MOST_HEAVY_REQUESTS).into(),
            socket_slots: Semaphore::new(MOST_SOCKETS).into(),
            carried_bytes: Semaphore::new(MOST_CARRIED_BYTES).into(),
            requests: FuturesUnordered::new(),
            installing: None,
            time_installing: Duration::ZERO,
            downloads: Downloads::default(),
            is_resolver: false,
        }
    }

    /// The copy shares the open files. Requests in progress are not copied, and fail there.
    pub async fn fork(&mut self) -> anyhow::Result<Self> {
        let copy = Self::new(self.process.fork().await?, self.broker.clone());
        Ok(Self { handles: self.handles.clone(), last_handle: self.last_handle, ..copy })
    }

    /// The next report that is not a request. Those are served meanwhile. Safe to cancel.
    pub async fn next(&mut self) -> Result<(Report, Bytes), Broken> {
        loop {
            tokio::select! {
                biased;
                Some((id, served)) = self.requests.next() => self.answer(id, served),
                report = self.process.next() => match report? {
                    (Report::Request { .. }, _) if self.process.backlog() > MOST_UNTAKEN_BYTES => return Err(Malformed::Flood.into()),
                    (Report::Request { id, request }, blob) => match self.admit(id, request, blob) {
                        Ok(work) => self.requests.push(work.map(move |served| (id, served)).boxed()),
                        Err(refusal) => self.answer(id, Err(refusal)),
                    },
                    other => return Ok(other),
                },
            }
        }
    }

    /// For a clean worker: does a task and returns its payload.
    pub async fn perform(&mut self, task: Task, input: Bytes) -> anyhow::Result<Bytes> {
        // What an import shows or leaves running belongs to the session that makes it.
        let must_be_quiet = matches!(task, Task::Warm { .. });
        self.process.send(&Order::Task(task), input);
        let mut payload = Bytes::new();
        loop {
            match tokio::time::timeout(CLEAN_TASK_PATIENCE, self.next()).await?? {
                (Report::Payload { .. }, blob) => payload = blob,
                (Report::Output { stream: Stream::Stdout | Stream::Stderr } | Report::Done { busy: true, .. }, _)
                    if must_be_quiet =>
                {
                    bail!("importing it prints, or leaves code running")
                }
                (Report::Done { ending: Ending::Returned, .. }, _) => return Ok(payload),
                (Report::Done { ending: Ending::Raised { message, .. }, .. } | Report::Fatal { message }, _) => {
                    bail!(message)
                }
                (Report::Done { ending, .. }, _) => bail!("a helper interpreter failed: {ending:?}"),
                _ => {}
            }
        }
    }

    /// How long this worker has waited for packages, in all.
    pub fn time_installing(&self) -> Duration {
        self.time_installing + self.installing.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// What the broker is doing for it, if that takes time.
    pub fn activity(&self) -> Option<String> {
        self.installing?;
        Some(match self.downloads.lock().first_key_value() {
            Some((name, (done, _))) => format!("downloading {name} ({:.1} MB so far)", *done as f64 / 1e6),
            None => "installing packages".into(),
        })
    }

    fn answer(&mut self, id: u32, served: Served) {
        if let Some((_, since)) = self.installing.take_if(|(installer, _)| *installer == id) {
            self.time_installing += since.elapsed();
        }
        match served {
            Ok((Answer { mut value, blob }, opened)) => {
                if let Some(opened) = opened {
                    self.last_handle = self.last_handle.wrapping_add(1);
                    match opened {
                        Opened::File(file) => drop(self.handles.insert(self.last_handle, file.into())),
                        Opened::Socket(socket) => drop(self.sockets.insert(self.last_handle, socket.into())),
                        Opened::Browser(browser) => drop(self.browsers.insert(self.last_handle, browser)),
                    }
                    value = self.last_handle.into();
                }
                self.process.post(&Order::Answer { id, value }, blob);
            }
            Err(Refusal { code, message }) => {
                self.process.post(&Order::Refusal { id, code: code.into(), message }, Bytes::new())
            }
        }
    }

    fn admit(&mut self, id: u32, request: Request, blob: Bytes) -> Result<BoxFuture<'static, Served>, Refusal> {
        let room = self.carried_bytes.clone().try_acquire_many_owned(blob.len() as u32).ok();
        let room = room.filter(|_| self.requests.len() < MOST_REQUESTS);
        let room = room
            .ok_or_else(|| Refusal::new("EBUSY", format!("too many requests at once: the limit is {MOST_REQUESTS}")))?;
        let may_wait_long = matches!(
            request,
            Request::Connect { .. }
                | Request::Socket { .. }
                | Request::CallTool { .. }
                | Request::StartBrowser
                | Request::Browser { .. }
        );
        let (slots, work) = (self.heavy_slots.clone(), self.start(id, request, blob)?);
        Ok(Box::pin(async move {
            let _held = (room, if may_wait_long { None } else { slots.acquire().await.ok() });
            work.await
        }))
    }

    fn start(&mut self, id: u32, request: Request, blob: Bytes) -> Result<BoxFuture<'static, Served>, Refusal> {
        let (broker, downloads) = (self.broker.clone(), self.downloads.clone());
        let work: BoxFuture<Result<Answer, Refusal>> = match request {
            Request::Path { mount, path, action } => {
                let mount = broker.mounts.iter().nth(mount).cloned().ok_or(Refusal::new("ENODEV", "no such mount"))?;
                if self.handles.len() >= MOST_HANDLES && matches!(action, crate::wire::PathAction::Open { .. }) {
                    return Err(Refusal::new("EMFILE", "too many open files"));
                }
                return Ok(blocking(move || {
                    Ok(mount.act(&path, action).map(|(answer, file)| (answer, file.map(Opened::File)))?)
                })
                .boxed());
            }
            Request::Handle { handle, action } => {
                let file = match action {
                    HandleAction::Close => self.handles.remove(&handle),
                    _ => self.handles.get(&handle).cloned(),
                };
                let file = file.ok_or(Refusal::new("EBADF", "no such handle"))?;
                blocking(move || Ok(file.act(action, &blob)?)).boxed()
            }
            Request::Install(wanted) => {
                broker.browsers.check_imports(&wanted)?;
                self.installing.get_or_insert((id, Instant::now()));
                async move { Ok(broker.install(wanted, &downloads).await?) }.boxed()
            }
            Request::Member { wheel, path } => {
                async move { Ok(Answer::blob(broker.packages.member(&wheel, &path, &downloads).await?)) }.boxed()
            }
            Request::Bytecode { wheel, path } => {
                self.installing.get_or_insert((id, Instant::now()));
                async move { Ok(Answer::blob(broker.bytecode(wheel, path, downloads).await?)) }.boxed()
            }
            Request::HasShell => std::future::ready(Ok(Answer::value(self.terminal.is_some()))).boxed(),
            Request::Shell { start } => {
                let terminal = self.terminal.clone().ok_or(Refusal::new("ENOTSUP", terminal::OFF))?;
                Box::pin(async move {
                    let output =
                        terminal.run_for_cell(start.then(|| String::from_utf8_lossy(&blob)).as_deref()).await?;
                    let value = serde_json::json!({"running": output.is_running, "notes": output.notes});
                    Ok(Answer { value, blob: output.text.render(usize::MAX).into() })
                })
            }
            Request::Font => {
                let read = || std::fs::read(find_font().ok_or(std::io::ErrorKind::NotFound)?);
                blocking(move || Ok(Answer::blob(read()?))).boxed()
            }
            Request::Lookup { host, port } => async move { broker.network.lookup(&host, port).await }.boxed(),
            Request::Connect { host, port } => {
                let slot = self.socket_slots.clone().try_acquire_owned();
                let slot = slot.map_err(|_| {
                    Refusal::new("EMFILE", format!("a session may have {MOST_SOCKETS} connections open"))
                })?;
                let connect = async move { broker.network.connect(&host, port, slot).await };
                return Ok(connect.map(|socket| Ok((Answer::default(), Some(Opened::Socket(socket?))))).boxed());
            }
            Request::Socket { handle, action } => {
                let socket = match action {
                    SocketAction::Close => self.sockets.remove(&handle),
                    _ => self.sockets.get(&handle).cloned(),
                };
                socket.ok_or(Refusal::new("ECONNRESET", "the connection is closed"))?.act(action, blob).boxed()
            }
            Request::Certificates => blocking(|| Ok(Answer::blob(network::certificates()))).boxed(),
            Request::Tools { server } => async move { broker.inner.tools(server).await }.boxed(),
            Request::CallTool { server, tool } => async move { broker.inner.call(&server, tool, &blob).await }.boxed(),
            Request::PrepareBrowser => {
                self.installing.get_or_insert((id, Instant::now()));
                async move { broker.prepare_browser(&downloads).await.map(|_| Answer::default()) }.boxed()
            }
            Request::StartBrowser if self.browsers.len() >= MOST_HANDLES => {
                return Err(Refusal::new("EMFILE", "too many Playwrights were started and never stopped"));
            }
            Request::StartBrowser => {
                let start = broker.start_browser(downloads);
                return Ok(start.map(|browser| Ok((Answer::default(), Some(Opened::Browser(browser?))))).boxed());
            }
            Request::Browser { handle, action } => {
                let browser = self.browsers.get(&handle).ok_or(Refusal::new("ECONNRESET", "the browser is closed"))?;
                let work = browser.act(action, blob).boxed();
                if let BrowserAction::Close = action {
                    self.browsers.remove(&handle);
                }
                work
            }
            Request::Resolver(request) if self.is_resolver => {
                async move { broker.packages.serve_resolver(request, &downloads).await }.boxed()
            }
            Request::Resolver(_) => return Err(Refusal::new("EPERM", "only the resolver may ask that")),
        };
        Ok(work.map(|answer| Ok((answer?, None))).boxed())
    }
}

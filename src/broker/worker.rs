//! A guest process together with its share of the broker: its handles, and its requests in progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::files::OpenFile;
use super::{Answer, Broker, Downloads, Refusal, blocking, find_font};
use crate::guest::{Broken, Process};
use crate::wire::{Ending, HandleAction, Malformed, Order, Report, Request, Task};

const MOST_HANDLES: usize = 512;
const MOST_REQUESTS: usize = 1024;
/// Requests for files and packages hold memory and threads, and an honest guest makes few at once.
const MOST_HEAVY_REQUESTS: usize = 8;
const MOST_UNTAKEN_BYTES: usize = 64 << 20;
const CLEAN_TASK_PATIENCE: Duration = Duration::from_secs(600);

pub struct Worker {
    pub process: Process,
    broker: Arc<Broker>,
    /// Copied at a fork, so closing a file in a call that is undone is undone too.
    handles: HashMap<u32, Arc<OpenFile>>,
    last_handle: u32,
    requests: FuturesUnordered<BoxFuture<'static, Finished>>,
    /// The request that is installing, and since when.
    installing: Option<(u32, Instant)>,
    time_installing: Duration,
    pub(super) downloads: Downloads,
    pub(super) is_resolver: bool,
}

type Served = Result<(Answer, Option<OpenFile>), Refusal>;
type Finished = (u32, Served);

impl Worker {
    pub(super) fn new(process: Process, broker: Arc<Broker>) -> Self {
        Self {
            process,
            broker,
            handles: HashMap::new(),
            last_handle: 0,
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
                    (Report::Request { id, request }, blob) => match self.start(id, request, blob) {
                        Ok(work) => self.requests.push(work.map(move |served| (id, served)).boxed()),
                        Err(refusal) => self.answer(id, Err(refusal)),
                    },
                    other => return Ok(other),
                },
            }
        }
    }

    /// For a clean worker: does a task and returns its payload.
    pub(super) async fn perform(&mut self, task: Task, input: Bytes) -> anyhow::Result<Bytes> {
        self.process.send(&Order::Task(task), input);
        let mut payload = Bytes::new();
        loop {
            match tokio::time::timeout(CLEAN_TASK_PATIENCE, self.next()).await?? {
                (Report::Payload { .. }, blob) => payload = blob,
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
                if let Some(file) = opened {
                    self.last_handle = self.last_handle.wrapping_add(1);
                    self.handles.insert(self.last_handle, file.into());
                    value = self.last_handle.into();
                }
                self.process.post(&Order::Answer { id, value }, blob);
            }
            Err(Refusal { code, message }) => {
                self.process.post(&Order::Refusal { id, code: code.into(), message }, Bytes::new())
            }
        }
    }

    fn start(&mut self, id: u32, request: Request, blob: Bytes) -> Result<BoxFuture<'static, Served>, Refusal> {
        if self.requests.len() >= if self.is_resolver { MOST_REQUESTS } else { MOST_HEAVY_REQUESTS } {
            return Err(Refusal::new("EAGAIN", "too many requests at once"));
        }
        let (broker, downloads) = (self.broker.clone(), self.downloads.clone());
        let work: BoxFuture<Result<Answer, Refusal>> = match request {
            Request::Path { mount, path, action } => {
                let mount = broker.mounts.iter().nth(mount).cloned().ok_or(Refusal::new("ENODEV", "no such mount"))?;
                if self.handles.len() >= MOST_HANDLES && matches!(action, crate::wire::PathAction::Open { .. }) {
                    return Err(Refusal::new("EMFILE", "too many open files"));
                }
                return Ok(blocking(move || Ok(mount.act(&path, action)?)).boxed());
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
                self.installing.get_or_insert((id, Instant::now()));
                async move { Ok(broker.install(wanted, &downloads).await?) }.boxed()
            }
            Request::Member { wheel, path } => {
                blocking(move || Ok(Answer::blob(broker.packages.member(&wheel, &path)?))).boxed()
            }
            Request::Bytecode { wheel, path } => {
                self.installing.get_or_insert((id, Instant::now()));
                async move { Ok(Answer::blob(broker.bytecode(wheel, path).await?)) }.boxed()
            }
            Request::Font => {
                let read = || std::fs::read(find_font().ok_or(std::io::ErrorKind::NotFound)?);
                blocking(move || Ok(Answer::blob(read()?))).boxed()
            }
            Request::Resolver(request) if self.is_resolver => {
                async move { broker.packages.serve_resolver(request, &downloads).await }.boxed()
            }
            Request::Resolver(_) => return Err(Refusal::new("EPERM", "only the resolver may ask that")),
        };
        Ok(work.map(|answer| Ok((answer?, None))).boxed())
    }
}

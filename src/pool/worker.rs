//! A guest process together with its access to the broker, and its requests in progress.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Semaphore;

use super::Installer;
use super::children::{Children, News, Parent};
use super::consultation::Consultation;
use super::household::Household;
use crate::assets::{PACKAGE_ABI, RUNTIME_FINGERPRINT};
use crate::broker::terminal::Terminal;
use crate::broker::{Access, Answer, Broker, Mounts, Parcel, Refusal, Served, Work, answering};
use crate::image::{Bundle, Image};
use crate::process::{Broken, Process};
use crate::wire::{Ending, Malformed, Order, Report, Request, Role, Stream, Task};

const MOST_REQUESTS: usize = 1024;
/// For what requests in progress carry, in all.
const MOST_CARRIED_BYTES: usize = 64 << 20;
/// Requests for files and packages hold memory and threads, so only this many are served at once.
const MOST_HEAVY_REQUESTS: usize = 8;
const MOST_UNTAKEN_BYTES: usize = 64 << 20;
const CLEAN_TASK_PATIENCE: Duration = Duration::from_secs(600);

pub struct Worker {
    pub process: Process,
    pub(super) access: Access,
    /// None for a worker that may not install packages.
    pub(super) installer: Option<Arc<Installer>>,
    /// The clean image that its interpreter started from.
    pub(super) base: Option<Arc<Image>>,
    /// The image that it is restoring, and so may read.
    pub(super) restoring: Option<Arc<Image>>,
    /// These are gathered only if this is set.
    pub(super) consultations: Option<Vec<Consultation>>,
    pub(super) children: Children,
    /// None unless it is a child.
    pub(super) parent: Option<Parent>,
    requests: FuturesUnordered<BoxFuture<'static, Completed>>,
    heavy_slots: Arc<Semaphore>,
    carried_bytes: Arc<Semaphore>,
    /// The request that is installing, and since when.
    installing: Option<(u32, Instant)>,
    time_installing: Duration,
}

struct Completed {
    id: u32,
    /// See [`Consultation::subject`].
    subject: Option<String>,
    served: Result<Served, Refusal>,
}

impl Worker {
    pub(super) fn new(process: Process, role: Role, broker: Arc<Broker>) -> Self {
        Self::with_access(process, Access::new(broker, role))
    }

    fn with_access(process: Process, access: Access) -> Self {
        Self {
            process,
            access,
            installer: None,
            base: None,
            restoring: None,
            consultations: None,
            children: Children::new(Household::new(), 0),
            parent: None,
            requests: FuturesUnordered::new(),
            heavy_slots: Semaphore::new(MOST_HEAVY_REQUESTS).into(),
            carried_bytes: Semaphore::new(MOST_CARRIED_BYTES).into(),
            installing: None,
            time_installing: Duration::ZERO,
        }
    }

    /// The copy shares the open files. Requests in progress are not copied, and fail there.
    pub(super) async fn fork(&mut self, role: Role) -> anyhow::Result<Self> {
        let copy = Self::with_access(self.process.fork(role).await?, self.access.fork(role));
        Ok(Self { installer: self.installer.clone(), base: self.base.clone(), ..copy })
    }

    /// Makes a clean worker that of an owner. Its copies are that owner's too.
    pub fn with_mounts(mut self, mounts: Mounts) -> Self {
        self.access.mounts = mounts;
        self
    }

    /// Gives it what goes with its next call: where `!command` goes, and the file that is being transferred.
    pub fn equip(&mut self, terminal: Option<Arc<Terminal>>, parcel: Weak<Parcel>) {
        (self.access.terminal, self.access.parcel) = (terminal, parcel);
        self.children.begin_call();
    }

    /// Says that it is at work for its session, and lets its children run.
    pub fn begin_work(&self) {
        self.process.begin_work();
        self.children.household.may_run.send_replace(true);
    }

    pub fn end_work(&self) {
        self.process.end_work();
        self.children.household.may_run.send_replace(false);
    }

    pub fn has_children(&self) -> bool {
        self.children.count() > 0
    }

    /// Kills the children that its current call started.
    pub fn kill_recent_children(&self) {
        self.children.kill_recent();
    }

    /// Says how much memory its children may have together.
    pub fn leave_to_children(&self, bytes: u64) {
        self.children.household.accounts.lock().memory_left = Some(bytes);
    }

    /// The processor time of it and of all children that it has had.
    pub fn cpu(&self) -> Option<Duration> {
        Some(self.process.usage()?.cpu + self.children.household.accounts.lock().cpu)
    }

    /// See [`Access::record_file_stamps`].
    pub async fn record_file_stamps(&mut self) {
        self.access.record_file_stamps().await;
    }

    /// See [`Access::compare_with_file_stamps`].
    pub async fn compare_with_file_stamps(&mut self) -> bool {
        self.access.compare_with_file_stamps().await
    }

    /// See [`Access::notes_on_stale_files`].
    pub fn notes_on_stale_files(&self) -> Vec<String> {
        self.access.notes_on_stale_files()
    }

    /// The JavaScript and Python of another build, if its save brought those along.
    pub fn stored_bundle(&self) -> Option<&Bundle> {
        self.base.as_ref()?.foreign_bundle().map(Arc::as_ref)
    }

    /// See [`Access::perishables`].
    pub fn perishables(&self) -> Vec<String> {
        let children = self.has_children().then(|| format!("{} child process(es)", self.children.count()));
        self.access.perishables().into_iter().chain(children).collect()
    }

    /// The next report that is not a request. Those are served meanwhile. Safe to cancel.
    pub async fn next(&mut self) -> Result<(Report, Bytes), Broken> {
        loop {
            tokio::select! {
                biased;
                Some(completed) = self.requests.next() => self.answer(completed),
                news = self.children.next() => match news {
                    News::ForGuest(order, blob) => self.process.post(&order, blob),
                    News::ForSession(report, blob) => return Ok((report, blob)),
                },
                report = self.process.next() => match report? {
                    (Report::Request { .. }, _) if self.process.backlog() > MOST_UNTAKEN_BYTES => return Err(Malformed::Flood.into()),
                    (Report::Request { id, request }, blob) => self.take_request(id, request, blob),
                    (Report::ErrandDone { id, reply }, blob) => self.children.finish_errand(id, reply, blob),
                    other => return Ok(other),
                },
            }
        }
    }

    /// Has a clean worker go through the motions of a call.
    pub(super) async fn rehearse(&mut self) -> anyhow::Result<()> {
        self.process.send(&Order::Task(Task::Rehearsal), Bytes::new());
        self.perform(Task::Pause, Bytes::new()).await.map(drop)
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
                (Report::Note { text }, _) if must_be_quiet => bail!("importing it gives a note: {text}"),
                (Report::Done { ending: Ending::Returned, .. }, _) => return Ok(payload),
                (Report::Done { ending: Ending::Raised { message, .. }, .. } | Report::Fatal { message, .. }, _) => {
                    bail!(message)
                }
                (Report::Done { ending, .. }, _) => bail!("a helper interpreter failed: {ending:?}"),
                _ => {}
            }
        }
    }

    /// How long this worker and its children have waited for packages, in all.
    pub fn time_installing(&self) -> Duration {
        self.own_time_installing() + self.children.household.accounts.lock().time_installing
    }

    pub(super) fn own_time_installing(&self) -> Duration {
        self.time_installing + self.installing.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// A new call is not waiting for what an earlier one began to install, though that may go on.
    pub fn forget_installation(&mut self) {
        self.installing = None;
    }

    /// What the broker is doing for it, if that takes time.
    pub fn activity(&self) -> Option<String> {
        self.installing.map(|_| match self.access.downloads.lock().first_key_value() {
            Some((name, (done, _))) => format!("downloading {name} ({:.1} MB so far)", *done as f64 / 1e6),
            None => "installing packages".into(),
        })
    }

    fn take_request(&mut self, id: u32, request: Request, blob: Bytes) {
        let subject = self.consultations.as_ref().and_then(|_| Consultation::subject(&request));
        match self.admit(id, request, blob) {
            Ok(work) => self.requests.push(work.map(move |served| Completed { id, subject, served }).boxed()),
            Err(refusal) => self.answer(Completed { id, subject, served: Err(refusal) }),
        }
    }

    fn answer(&mut self, Completed { id, subject, served }: Completed) {
        if let (Some(consultations), Some(request)) = (&mut self.consultations, subject) {
            consultations.push(Consultation::new(request, &served));
        }
        if let Some((_, since)) = self.installing.take_if(|(request, _)| *request == id) {
            self.time_installing += since.elapsed();
        }
        match served {
            Ok(served) => {
                let Answer { value, blob } = self.access.finish(served);
                self.process.post(&Order::Answer { id, value }, blob);
            }
            Err(Refusal { code, message }) => {
                self.process.post(&Order::Refusal { id, code: code.into(), message }, Bytes::new())
            }
        }
    }

    fn admit(&mut self, id: u32, request: Request, blob: Bytes) -> Result<Work, Refusal> {
        let room = self.carried_bytes.clone().try_acquire_many_owned(blob.len() as u32).ok();
        let room = room.filter(|_| self.requests.len() < MOST_REQUESTS);
        let room = room
            .ok_or_else(|| Refusal::new("EBUSY", format!("too many requests at once: the limit is {MOST_REQUESTS}")))?;
        let may_wait_long = matches!(
            request,
            Request::Connect { .. }
                | Request::Socket { .. }
                | Request::Listener { .. }
                | Request::Errand { .. }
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

    /// What may need another interpreter is served here, and all the rest by the broker.
    fn start(&mut self, id: u32, request: Request, blob: Bytes) -> Result<Work, Refusal> {
        if let (&Request::Kept { offset, len }, Some(image)) = (&request, self.restoring.clone()) {
            return Ok(answering(async move { Ok(Answer::blob(image.read(offset, len).await?)) }));
        }
        let Some(installer) = self.installer.clone() else { return self.access.start(request, blob) };
        let downloads = self.access.downloads.clone();
        let edition = self.stored_bundle().map(|bundle| &bundle.edition);
        let done = |()| answering(std::future::ready(Ok(Answer::default())));
        let installation = match request {
            Request::StartChild { .. } if edition.is_some_and(|edition| edition.abi != PACKAGE_ABI) => {
                return Err(Refusal::new("ENOEXEC", "this server's Python does not fit the session's packages"));
            }
            Request::StartChild { child } => {
                return self.children.start(child, blob, installer, &self.access).map(done);
            }
            Request::KillChild { child } => {
                self.children.kill(child);
                return Ok(done(()));
            }
            Request::InterruptChild { child } => {
                self.children.interrupt(child);
                return Ok(done(()));
            }
            Request::Errand { message } if let Some(parent) = &self.parent => return parent.ask(message, blob),
            Request::Install(_) if edition.is_some_and(|edition| edition.abi != PACKAGE_ABI) => {
                let message = "this session was begun by an earlier version of the server, whose Python today's \
                               packages do not fit; reset it, or use a new session, to install more";
                return Err(Refusal::new("EPERM", message));
            }
            // The guest then compiles the module for itself.
            Request::Bytecode { .. } if edition.is_some_and(|edition| edition.runtime != RUNTIME_FINGERPRINT) => {
                return Err(Refusal::new("ENOENT", "this server's bytecode is for another Python"));
            }
            Request::Install(wanted) => installer.start_install(wanted, downloads)?,
            Request::Bytecode { wheel, path } => {
                answering(async move { Ok(Answer::blob(installer.bytecode(wheel, path, downloads).await?)) })
            }
            Request::PrepareBrowser => {
                answering(async move { installer.prepare_browser(downloads).await.map(|()| Answer::default()) })
            }
            Request::StartBrowser => {
                let start = self.access.start(request, blob)?;
                return Ok(Box::pin(async move {
                    installer.prepare_browser(downloads).await?;
                    start.await
                }));
            }
            _ => return self.access.start(request, blob),
        };
        self.installing.get_or_insert((id, Instant::now()));
        Ok(installation)
    }
}

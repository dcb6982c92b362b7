//! The children of one worker: clean interpreters that each run one program, as `subprocess` asks.
//!
//! A child has no working folder, streams or packages of its own. It asks its parent for those, in *errands* that the
//! server passes on unread. So pipes are in the parent's memory and count against it, and the server only bounds how many
//! children there are, how long they run and what they hold. They end with their parent's worker.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Installer;
use super::child::Child;
use super::household::Household;
use crate::broker::{Access, Answer, Refusal, Work, answering};
use crate::wire::{Order, Report, Role};

/// Of one child at once.
const MOST_ERRANDS: usize = 16;
const LONGEST_MESSAGE: usize = 64 << 10;
/// For an errand's blob, and for a program's description.
const LARGEST_BLOB: usize = 2 << 20;
const MOST_UNREAD_REPORTS: usize = 4;

/// A report with its blob.
type Reported = (Report, Bytes);

pub struct Children {
    pub household: Arc<Household>,
    /// How many ancestors their parent has.
    depth: usize,
    living: HashMap<u32, Leash>,
    /// Errands that their parent has yet to answer, by id, each with its child's number.
    errands: HashMap<u32, (u32, oneshot::Sender<Answer>)>,
    last_errand: u32,
    events: (mpsc::UnboundedSender<Event>, mpsc::UnboundedReceiver<Event>),
    reports: (mpsc::Sender<Reported>, mpsc::Receiver<Reported>),
}

/// A parent's hold on a child. Dropping it ends the child.
struct Leash {
    kill: CancellationToken,
    interrupt: Arc<Notify>,
    /// Whether the session's current call started it.
    is_recent: bool,
    _task: AbortOnDropHandle<()>,
}

/// A child's line to its parent.
#[derive(Clone)]
pub struct Parent {
    child: u32,
    events: mpsc::UnboundedSender<Event>,
    pub(super) reports: mpsc::Sender<Reported>,
    errand_slots: Arc<Semaphore>,
}

enum Event {
    Errand { child: u32, message: String, blob: Bytes, reply: oneshot::Sender<Answer> },
    Ended { child: u32, status: i32 },
}

/// What children have for their parent's worker to pass on.
pub enum News {
    ForGuest(Order, Bytes),
    /// A note, a picture or output, for the session's reply.
    ForSession(Report, Bytes),
}

impl Children {
    pub fn new(household: Arc<Household>, depth: usize) -> Self {
        let (events, reports) = (mpsc::unbounded_channel(), mpsc::channel(MOST_UNREAD_REPORTS));
        Self { household, depth, living: HashMap::new(), errands: HashMap::new(), last_errand: 0, events, reports }
    }

    pub fn count(&self) -> usize {
        self.living.len()
    }

    /// `access` is the parent's.
    pub fn start(
        &mut self,
        child: u32,
        program: Bytes,
        installer: Arc<Installer>,
        access: &Access,
    ) -> Result<(), Refusal> {
        if self.living.contains_key(&child) {
            return Err(Refusal::new("EEXIST", "another child has that number"));
        }
        if program.len() > LARGEST_BLOB {
            return Err(Refusal::new("E2BIG", "the arguments and variables are too long"));
        }
        let place = self.household.admit(self.depth + 1)?;
        let (events, errand_slots) = (self.events.0.clone(), Semaphore::new(MOST_ERRANDS).into());
        let (kill, interrupt) = (CancellationToken::new(), Arc::new(Notify::new()));
        let run = Child {
            place,
            parent: Parent { child, events: events.clone(), reports: self.reports.0.clone(), errand_slots },
            interrupt: interrupt.clone(),
        }
        .run(installer, access.for_child(Role::Child), self.depth + 1, program);
        let run = kill.clone().run_until_cancelled_owned(run);
        let task = tokio::spawn(async move {
            let status = run.await.unwrap_or(-libc::SIGKILL);
            let _ = events.send(Event::Ended { child, status });
        });
        self.living.insert(child, Leash { kill, interrupt, is_recent: true, _task: AbortOnDropHandle::new(task) });
        Ok(())
    }

    pub fn kill(&self, child: u32) {
        self.living.get(&child).into_iter().for_each(|leash| leash.kill.cancel());
    }

    pub fn interrupt(&self, child: u32) {
        self.living.get(&child).into_iter().for_each(|leash| leash.interrupt.notify_one());
    }

    pub fn begin_call(&mut self) {
        self.living.values_mut().for_each(|leash| leash.is_recent = false);
    }

    /// Kills those that the current call started.
    pub fn kill_recent(&self) {
        self.living.values().filter(|leash| leash.is_recent).for_each(|leash| leash.kill.cancel());
    }

    pub fn finish_errand(&mut self, id: u32, reply: String, blob: Bytes) {
        if let Some((_, sender)) = self.errands.remove(&id) {
            let _ = sender.send(Answer { value: reply.into(), blob });
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> News {
        let event = tokio::select! {
            biased;
            Some((report, blob)) = self.reports.1.recv() => return News::ForSession(report, blob),
            Some(event) = self.events.1.recv() => event,
        };
        match event {
            Event::Errand { child, message, blob, reply } => {
                self.last_errand = self.last_errand.wrapping_add(1);
                self.errands.insert(self.last_errand, (child, reply));
                News::ForGuest(Order::Errand { child, id: self.last_errand, message }, blob)
            }
            Event::Ended { child, status } => {
                self.living.remove(&child);
                self.errands.retain(|_, (asker, _)| *asker != child);
                News::ForGuest(Order::ChildEnded { child, status }, Bytes::new())
            }
        }
    }
}

impl Parent {
    pub fn ask(&self, message: String, blob: Bytes) -> Result<Work, Refusal> {
        if message.len() > LONGEST_MESSAGE || blob.len() > LARGEST_BLOB {
            return Err(Refusal::new("E2BIG", "the errand is too large"));
        }
        let slot = self.errand_slots.clone().try_acquire_owned();
        let slot = slot.map_err(|_| Refusal::new("EBUSY", "too many errands at once"))?;
        let (reply, answer) = oneshot::channel();
        let _ = self.events.send(Event::Errand { child: self.child, message, blob, reply });
        Ok(answering(async move {
            let _slot = slot;
            answer.await.map_err(|_| Refusal::new("EPIPE", "the parent has ended"))
        }))
    }
}

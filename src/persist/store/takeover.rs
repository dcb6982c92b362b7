//! Getting a session's lease: at once if it is free, and otherwise when its holder gives it up or is found dead.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use tokio::time::{sleep, timeout};

use super::backend::Version;
use super::heartbeat::{Claim, LEASE, Mailbox, life_path, mailbox_path};
use super::record::Envelope;
use super::{Lease, LeaseLost, Record, SessionPath, Store};

/// How long to wait for a holder that answers but does not let go.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long the first call of a new handle waits for the store. Nothing depends on the answer.
const NEW_TIMEOUT: Duration = Duration::from_secs(3);
const BUSY: &str = "another server holds the session and has not given it up: it is running a call or a command \
                    there, or cannot save it. Try again when that has ended";

/// What a session is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// To go on with it, or to begin it.
    Use,
    /// To go on with it. If it does not exist, that is [`Absent`].
    Resume,
    /// To begin it under a name that nobody can have used.
    Mint,
    /// To throw its state away, which therefore need not be readable. If it does not exist, that is [`Absent`].
    Discard,
    /// To see whether it has expired. Its expiry stays as it is. If it does not exist, that is [`Absent`].
    Sweep,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no such session")]
pub struct Absent;

/// How the lease before this one ended.
#[derive(Clone, Copy, PartialEq)]
pub enum PreviousLease {
    /// There was none: the session is new.
    None,
    Released,
    /// Its server died or stopped answering, and may have run calls that it never saved.
    Broken,
}

pub struct Taken {
    pub lease: Lease,
    pub before: PreviousLease,
    /// Why the lease could not be written. It is tried again before each save, and may turn out to be lost.
    pub trouble: Option<anyhow::Error>,
}

/// A request in a holder's mailbox.
#[derive(Default)]
struct Request {
    claim: String,
    unanswered_since: Option<Instant>,
    /// See [`Mailbox::answers`].
    answers: u64,
}

impl Store {
    /// `blank` is the record to begin with if the session does not exist.
    pub async fn take(self: &Arc<Self>, place: &SessionPath, blank: Record, intent: Intent) -> anyhow::Result<Taken> {
        let (deadline, mut request) = (Instant::now() + PATIENCE, Request::default());
        let mut pause = Duration::from_millis(10);
        loop {
            if let Some(claim) = self.heartbeat.claim(&place.record_path())
                && let Some(taken) = self.try_to_take(place, claim, &blank, intent, &mut request).await?
            {
                return Ok(taken);
            }
            ensure!(Instant::now() < deadline, BUSY);
            sleep(pause).await;
            pause = (pause * 2).min(self.backend.polling_interval() / 4);
        }
    }

    async fn try_to_take(
        self: &Arc<Self>,
        place: &SessionPath,
        claim: Arc<Claim>,
        blank: &Record,
        intent: Intent,
        request: &mut Request,
    ) -> anyhow::Result<Option<Taken>> {
        let found = if intent == Intent::Mint { None } else { self.backend.read(&place.record_path()).await? };
        let (json, version): (_, Option<Version>) = found.unzip();
        let envelope = json.as_deref().and_then(Envelope::parse).unwrap_or_default();
        let existing = match json.as_deref().map(Record::parse) {
            Some(Ok(record)) => Some(record).filter(|record| !record.is_deleted),
            Some(Err(_)) if intent == Intent::Discard => Some(blank.clone()),
            Some(Err(unreadable)) => return Err(unreadable.into()),
            None => None,
        };
        let before = match (&existing, &envelope.holder) {
            (None, _) if matches!(intent, Intent::Resume | Intent::Discard | Intent::Sweep) => {
                return Err(Absent.into());
            }
            (None, _) => PreviousLease::None,
            (Some(_), None) => PreviousLease::Released,
            (Some(_), Some(holder)) if self.has_lapsed(holder, &envelope.claim, request).await? => {
                PreviousLease::Broken
            }
            (Some(_), Some(_)) => return Ok(None),
        };

        let mut record = existing.unwrap_or_else(|| blank.clone());
        if intent != Intent::Sweep && (self.config.is_keep_chosen || record.keep.is_none()) {
            record.keep = Some(self.config.keep.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX));
        }
        (record.holder, record.claim) = (Some(self.heartbeat.id.clone()), claim.id.clone());
        // With the clock in it, a term is also greater than those of a deleted session of the same name.
        record.term = envelope.term.saturating_add(1).max(Record::time(SystemTime::now()));
        let lease = Lease::new(self.clone(), place.clone(), claim, record, version);
        let written = match intent {
            Intent::Mint => timeout(NEW_TIMEOUT, lease.confirm()).await.unwrap_or(Ok(())),
            _ => lease.confirm().await,
        };
        Ok(match written {
            Err(error) if error.is::<LeaseLost>() => None,
            written => Some(Taken { lease, before, trouble: written.err() }),
        })
    }

    /// Whether `holder` has lost the lease called `claim`. If not, it is asked for it.
    async fn has_lapsed(&self, holder: &str, claim: &str, request: &mut Request) -> anyhow::Result<bool> {
        if holder == self.heartbeat.id {
            return Ok(true);
        }
        if request.claim != claim {
            *request = Request { claim: claim.into(), ..Request::default() };
        }
        let (path, began) = (mailbox_path(holder), Instant::now());
        let Some((json, version)) = self.backend.read(&path).await? else { return Ok(true) };
        let mut mailbox = Mailbox::parse(&json);
        if mailbox.disowned.contains(&request.claim) {
            return Ok(true);
        }
        if std::mem::replace(&mut request.answers, mailbox.answers) != mailbox.answers {
            request.unanswered_since = None;
        }
        let is_unanswered = mailbox.wanted.contains(&request.claim);
        let is_overdue = is_unanswered && began > *request.unanswered_since.get_or_insert_with(Instant::now) + LEASE;
        if is_overdue || self.backend.shows_death(&life_path(holder)).await? {
            self.heartbeat.evict(holder).await?;
            return Ok(true);
        }
        if !is_unanswered {
            request.unanswered_since = None;
            mailbox.wanted.push(claim.into());
            self.backend.replace(&path, mailbox.to_json(), Some(&version)).await?;
        }
        Ok(false)
    }
}

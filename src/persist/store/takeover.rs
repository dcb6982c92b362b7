//! Takes a session's lease (the right to run and save it): at once if the lease is free, and otherwise when its holder
//! gives it up or is found dead. The holder is asked through its mailbox, which `heartbeat.rs` describes. A session's
//! runner and `sweep.rs` are the callers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use tokio::time::{Instant, sleep, timeout};

use super::backend::ObjectVersion;
use super::heartbeat::{ANSWER_TIMEOUT, Claim, Mailbox, liveness_lock_path, mailbox_path};
use super::record::LeaseFields;
use super::{Lease, LeaseLost, Record, SessionPath, Store};

/// How long to wait for a holder that answers but does not let go.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the first call of a session with a new handle waits for the store. No other server can hold such a session,
/// so nothing depends on the answer.
const NEW_SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const BUSY_MESSAGE: &str = "another server holds the session and has not given it up: it is running a call or a \
                            command there, or cannot save it. Try again when that has ended";

/// Why the caller takes a session's lease.
#[derive(Clone, Copy, PartialEq)]
pub enum LeaseIntent {
    /// To continue the session, or to begin it if it does not exist.
    Use,
    /// To continue the session. Fails with [`SessionNotFound`] if the session does not exist.
    Resume,
    /// To begin a session under a name that nobody can have used.
    CreateUnique,
    /// To throw the session's state away, so the record need not be readable. Fails with [`SessionNotFound`] if the
    /// session does not exist.
    Discard,
    /// To see whether the session has expired, without changing its expiry. Fails with [`SessionNotFound`] if the
    /// session does not exist.
    Sweep,
}

/// The error of [`Store::take`] for a session that must exist and does not.
#[derive(Debug, thiserror::Error)]
#[error("there is no such session")]
pub struct SessionNotFound;

/// How a session's previous lease ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PreviousLease {
    /// There was no previous lease: the session is new.
    None,
    /// The holder gave the lease up in good order.
    Released,
    /// The holder died or stopped answering, and may have run calls that it never saved.
    Broken,
}

/// The result of [`Store::take`].
pub struct AcquiredLease {
    pub lease: Lease,
    pub previous_lease: PreviousLease,
    /// Why the lease could not be written to the store. The write is tried again before each save, and the lease may
    /// then turn out to be lost.
    pub write_error: Option<anyhow::Error>,
}

/// Tracks this server's request in a holder's mailbox, from one attempt to take the lease to the next.
#[derive(Default)]
struct TakeoverRequest {
    claim: String,
    unanswered_since: Option<Instant>,
    /// The value of [`Mailbox::answers`] when the mailbox was last read.
    answers: u64,
}

impl Store {
    /// Takes the session's lease, waiting up to [`TAKEOVER_TIMEOUT`] for its holder. `blank` is the record to begin
    /// with if the session does not exist.
    pub async fn take(
        self: &Arc<Self>,
        session_path: &SessionPath,
        blank: Record,
        intent: LeaseIntent,
    ) -> anyhow::Result<AcquiredLease> {
        let (deadline, mut request) = (Instant::now() + TAKEOVER_TIMEOUT, TakeoverRequest::default());
        let mut pause = Duration::from_millis(10);
        loop {
            if let Some(claim) = self.heartbeat.claim(&session_path.record_path())
                && let Some(taken) = self.try_to_take(session_path, claim, &blank, intent, &mut request).await?
            {
                return Ok(taken);
            }
            ensure!(Instant::now() < deadline, BUSY_MESSAGE);
            sleep(pause).await;
            pause = (pause * 2).min(self.backend.polling_interval() / 4);
        }
    }

    /// Makes one attempt. Returns `None` if another server still holds the lease, or took it first.
    async fn try_to_take(
        self: &Arc<Self>,
        session_path: &SessionPath,
        claim: Arc<Claim>,
        blank: &Record,
        intent: LeaseIntent,
        request: &mut TakeoverRequest,
    ) -> anyhow::Result<Option<AcquiredLease>> {
        let found = if intent == LeaseIntent::CreateUnique {
            None
        } else {
            self.backend.read(&session_path.record_path()).await?
        };
        let (json, version): (_, Option<ObjectVersion>) = found.unzip();
        let lease_fields = json.as_deref().and_then(LeaseFields::parse).unwrap_or_default();
        let existing = match json.as_deref().map(Record::parse) {
            Some(Ok(record)) => Some(record).filter(|record| !record.is_deleted),
            Some(Err(_)) if intent == LeaseIntent::Discard => Some(blank.clone()),
            Some(Err(unreadable)) => return Err(unreadable.into()),
            None => None,
        };
        let previous_lease = match (&existing, &lease_fields.holder) {
            (None, _) if matches!(intent, LeaseIntent::Resume | LeaseIntent::Discard | LeaseIntent::Sweep) => {
                return Err(SessionNotFound.into());
            }
            (None, _) => PreviousLease::None,
            (Some(_), None) => PreviousLease::Released,
            (Some(_), Some(holder)) if self.has_lapsed(holder, &lease_fields.claim, request).await? => {
                PreviousLease::Broken
            }
            (Some(_), Some(_)) => return Ok(None),
        };

        let mut record = existing.unwrap_or_else(|| blank.clone());
        if intent != LeaseIntent::Sweep && (self.config.is_keep_chosen || record.keep.is_none()) {
            record.keep = Some(self.config.keep.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX));
        }
        (record.holder, record.claim) = (Some(self.heartbeat.id.clone()), claim.id.clone());
        // A term is at least the current time, so that it also exceeds the terms of a deleted session of the same name.
        record.term = lease_fields.term.saturating_add(1).max(Record::time(SystemTime::now()));
        let lease = Lease::new(self.clone(), session_path.clone(), claim, record, version);
        let written = match intent {
            LeaseIntent::CreateUnique => timeout(NEW_SESSION_TIMEOUT, lease.confirm()).await.unwrap_or(Ok(())),
            _ => lease.confirm().await,
        };
        Ok(match written {
            Err(error) if error.is::<LeaseLost>() => None,
            written => Some(AcquiredLease { lease, previous_lease, write_error: written.err() }),
        })
    }

    /// Returns whether `holder` has lost the lease called `claim`. Evicts a holder that is dead or does not answer, and
    /// asks any other holder for the lease.
    async fn has_lapsed(&self, holder: &str, claim: &str, request: &mut TakeoverRequest) -> anyhow::Result<bool> {
        if holder == self.heartbeat.id {
            return Ok(true);
        }
        if request.claim != claim {
            *request = TakeoverRequest { claim: claim.into(), ..TakeoverRequest::default() };
        }
        let (path, began) = (mailbox_path(holder), Instant::now());
        let Some((json, version)) = self.backend.read(&path).await? else { return Ok(true) };
        let mut mailbox = Mailbox::parse(&json);
        if mailbox.disowned.contains(&request.claim) {
            return Ok(true);
        }
        let has_answered = std::mem::replace(&mut request.answers, mailbox.answers) != mailbox.answers;
        if has_answered {
            request.unanswered_since = None;
        }
        let is_unanswered = mailbox.wanted.contains(&request.claim);
        let is_overdue =
            is_unanswered && began > *request.unanswered_since.get_or_insert_with(Instant::now) + ANSWER_TIMEOUT;
        if is_overdue || self.backend.is_liveness_lock_free(&liveness_lock_path(holder)).await? {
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

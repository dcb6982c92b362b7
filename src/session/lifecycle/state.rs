//! The state of a session that is in the server's memory, and every transition between states. The runner and
//! the session table cause the transitions, through `Session::transition`.
//!
//! A session is awake while it has a *slot*, one of the places that `--max-sessions` counts. A saved session needs its
//! *lease* (one server's right to run and save it), a slot and its restored Python, in that order. A session that is
//! not saved needs only the slot.
//!
//! ```text
//!  Asleep --slot--> Resuming --restored--> Awake <--discarded-- Aborted
//!   |  ^               ^                    | |                    ^
//!   |  +---------------|------unloaded------+ +---job abandoned----+
//!   v no such session  |
//!  New ----slot----> Reserved                 Any state --> Closed
//! ```

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SessionState {
    /// A saved session without a slot. Until its lease is taken, the server does not know whether it exists.
    Asleep,
    /// The session has never been awake, and has no slot. If it ends now, it leaves no trace in the store.
    New,
    /// Like [`Self::New`], but the session has a slot.
    Reserved,
    /// The session has a slot, and its save is being restored.
    Resuming,
    Awake(Unsaved),
    /// A job was abandoned, which left the worker in the middle of a call. The worker can only be discarded.
    Aborted(Unsaved),
    Closed,
}

/// What an awake session has that its save lacks.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Unsaved {
    /// The interpreter has changed since a save of it was last queued.
    pub changes: bool,
    /// Python has a connection, a browser or background code (threads or tasks that a call left running), which sleep
    /// would end or pause.
    pub resources: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SessionEvent {
    /// The server has taken the lease, and the store has said whether the session exists.
    LeaseTaken {
        exists: bool,
    },
    SlotGranted,
    /// The session has no Python process, and begins to restore its save if it has one.
    ResumeBegan,
    Resumed,
    ResumeFailed,
    /// The session has taken the state of another session's fork.
    Forked,
    /// The interpreter has changed, or its save turned out to be missing.
    Changed,
    SaveQueued,
    /// A job has ended. `has_resources` is the new value of [`Unsaved::resources`].
    JobEnded {
        has_resources: bool,
    },
    JobAbandoned,
    /// The Python process was killed and its state forgotten.
    Discarded,
    /// A saved session has given up its lease and its slot.
    Unloaded,
    Closed,
}

impl SessionState {
    /// The state after `event`. An event that does not concern this state changes nothing.
    #[must_use]
    pub fn after(self, event: SessionEvent) -> Self {
        use SessionState::*;
        match (self, event) {
            (Closed, _) | (_, SessionEvent::Closed) => Closed,
            (_, SessionEvent::Unloaded) => Asleep,

            (Asleep | New, SessionEvent::LeaseTaken { exists: true }) => Asleep,
            (Asleep | New, SessionEvent::LeaseTaken { exists: false }) => New,
            (Asleep, SessionEvent::SlotGranted) => Resuming,
            (New, SessionEvent::SlotGranted) => Reserved,

            (Reserved | Awake(_), SessionEvent::ResumeBegan) => Resuming,
            (Resuming, SessionEvent::Resumed) => Awake(Unsaved::default()),
            (Resuming, SessionEvent::ResumeFailed) => Asleep,
            (Reserved, SessionEvent::Forked) => Awake(Unsaved { changes: true, resources: false }),

            (Awake(unsaved), SessionEvent::Changed) => Awake(Unsaved { changes: true, ..unsaved }),
            (Aborted(unsaved), SessionEvent::Changed) => Aborted(Unsaved { changes: true, ..unsaved }),
            (Awake(unsaved), SessionEvent::SaveQueued) => Awake(Unsaved { changes: false, ..unsaved }),
            (Aborted(unsaved), SessionEvent::SaveQueued) => Aborted(Unsaved { changes: false, ..unsaved }),
            (Awake(unsaved), SessionEvent::JobEnded { has_resources }) => {
                Awake(Unsaved { resources: has_resources, ..unsaved })
            }
            (Awake(unsaved), SessionEvent::JobAbandoned) => Aborted(unsaved),
            (Awake(_) | Aborted(_), SessionEvent::Discarded) => Awake(Unsaved::default()),

            (state, _) => state,
        }
    }

    /// Whether the session counts against `--max-sessions`.
    pub fn has_slot(self) -> bool {
        matches!(self, Self::Reserved | Self::Resuming | Self::Awake(_) | Self::Aborted(_))
    }

    /// Whether the session has never been awake.
    pub fn is_new(self) -> bool {
        matches!(self, Self::New | Self::Reserved)
    }

    pub fn is_aborted(self) -> bool {
        matches!(self, Self::Aborted(_))
    }

    pub fn unsaved(self) -> Unsaved {
        match self {
            Self::Awake(unsaved) | Self::Aborted(unsaved) => unsaved,
            _ => Unsaved::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SessionEvent::*;
    use super::*;

    const ALL_SAVED: Unsaved = Unsaved { changes: false, resources: false };
    const CHANGED: Unsaved = Unsaved { changes: true, resources: false };
    const WAKE: [SessionEvent; 4] = [LeaseTaken { exists: true }, SlotGranted, ResumeBegan, Resumed];

    fn after(state: SessionState, events: &[SessionEvent]) -> SessionState {
        events.iter().copied().fold(state, SessionState::after)
    }

    #[test]
    fn a_saved_session_wakes_changes_and_sleeps() {
        let awake = after(SessionState::Asleep, &WAKE);
        assert_eq!(awake, SessionState::Awake(ALL_SAVED));
        assert_eq!(after(awake, &[Changed, JobEnded { has_resources: false }]), SessionState::Awake(CHANGED));
        assert_eq!(after(awake, &[Changed, SaveQueued]), awake);
        assert_eq!(after(awake, &[Changed, SaveQueued, Discarded, Unloaded]), SessionState::Asleep);
    }

    #[test]
    fn a_session_stays_new_until_it_has_been_awake() {
        let reserved = after(SessionState::Asleep, &[LeaseTaken { exists: false }, Discarded, SlotGranted, Discarded]);
        assert!(reserved.is_new() && reserved.has_slot());
        assert!(!after(reserved, &[ResumeBegan]).is_new());
        assert_eq!(after(reserved, &[Forked]), SessionState::Awake(CHANGED));
    }

    #[test]
    fn a_failed_resume_frees_the_slot_and_keeps_the_save() {
        let failed =
            after(SessionState::Asleep, &[LeaseTaken { exists: true }, SlotGranted, ResumeBegan, ResumeFailed]);
        assert!(!failed.has_slot() && !failed.is_new());
    }

    #[test]
    fn an_abandoned_job_keeps_earlier_changes_until_the_worker_is_discarded() {
        let aborted =
            after(SessionState::Awake(CHANGED), &[JobAbandoned, JobEnded { has_resources: true }, ResumeBegan]);
        assert_eq!(aborted, SessionState::Aborted(CHANGED));
        assert_eq!(after(aborted, &[SaveQueued]), SessionState::Aborted(ALL_SAVED));
        assert_eq!(after(aborted, &[Discarded]), SessionState::Awake(ALL_SAVED));
    }

    #[test]
    fn only_a_grant_gives_a_slot_and_nothing_reopens_a_closed_session() {
        let others = [Forked, Changed, SaveQueued, JobAbandoned, Discarded, ResumeFailed, Unloaded, Closed];
        let events = [&WAKE[..], &others, &[LeaseTaken { exists: false }, JobEnded { has_resources: true }]].concat();
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut state = if rng.bool() { SessionState::Asleep } else { SessionState::New };
            for event in std::iter::repeat_with(|| events[rng.usize(..events.len())]).take(20) {
                let next = state.after(event);
                assert!(state.has_slot() || !next.has_slot() || event == SlotGranted, "{state:?} {event:?}");
                assert!(state != SessionState::Closed || next == SessionState::Closed, "{event:?}");
                assert!(next.has_slot() || next.unsaved() == ALL_SAVED, "{next:?}");
                state = next;
            }
        }
    }
}

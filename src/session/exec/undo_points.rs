//! The states of a session's Python that `undo` and `redo` can go to: its variables, imports and working folder.

use std::collections::BTreeMap;

use crate::broker::journal::format::Micros;
use crate::pool::{Checkpoint, OldCheckpoint};

/// For how many steps variables can go back.
const MAX_POINTS: usize = 10;

/// A state of Python that was kept.
pub enum UndoPoint {
    /// A Python that has run nothing, which needs no checkpoint.
    Clean,
    Checkpoint(OldCheckpoint<Checkpoint>),
}

/// A state to start a worker in: a checkpoint, or with `None` a clean Python.
pub type PythonState = Option<Checkpoint>;

#[derive(Default)]
pub struct UndoPoints {
    /// The state just before each of the latest steps, by the step's number.
    before: BTreeMap<u64, UndoPoint>,
    /// The undos since the last step, oldest first.
    undos: Vec<UndoneState>,
}

/// What a `redo` needs to take one undo back.
struct UndoneState {
    operation: Micros,
    /// The state before the undo, if the undo moved the variables.
    replaced: Option<UndoPoint>,
    /// The states before the steps that the undo took back.
    before: BTreeMap<u64, UndoPoint>,
}

impl UndoPoint {
    /// Returns `None` if the checkpoint has been given up, or its process has ended.
    fn state(&self) -> Option<PythonState> {
        match self {
            Self::Clean => Some(None),
            Self::Checkpoint(old) => old.get().filter(Checkpoint::is_usable).map(Some),
        }
    }
}

impl UndoPoints {
    /// Notes a new step, with the state before it if that was kept. A new step rules out a `redo`.
    pub fn add_step(&mut self, number: u64, before: Option<UndoPoint>) {
        self.undos.clear();
        self.before.extend(before.map(|point| (number, point)));
        if self.before.len() > MAX_POINTS {
            self.before.pop_first();
        }
    }

    pub fn before_step(&self, number: u64) -> Option<PythonState> {
        self.before.get(&number)?.state()
    }

    /// The state before the undo `operation`. The outer `None` means that the undo did not move the variables.
    pub fn before_undo(&self, operation: Micros) -> Option<Option<PythonState>> {
        Some(self.undos.iter().find(|undo| undo.operation == operation)?.replaced.as_ref()?.state())
    }

    /// Notes that the step `first` and all later ones were undone. See [`UndoneState::replaced`].
    pub fn add_undo(&mut self, operation: Micros, first: u64, replaced: Option<UndoPoint>) {
        let before = self.before.split_off(&first);
        if replaced.is_some() || !before.is_empty() {
            self.undos.push(UndoneState { operation, replaced, before });
        }
    }

    /// Notes that the undo `operation` was taken back.
    pub fn remove_undo(&mut self, operation: Micros) {
        self.before
            .extend(self.undos.pop_if(|undo| undo.operation == operation).into_iter().flat_map(|undo| undo.before));
    }
}

//! Records the cells of a session that has done nothing but import. `interpreter.rs` keeps the record.
//!
//! Such a session can be rebuilt by running those cells in a clean interpreter. So when the session imports more, it
//! can move to a template (a clean guest that is kept for forking) that has made the new imports too.

use bytes::Bytes;

use super::call::Call;
use crate::pool::{CodeWorker, LeadingImports, Templates};
use crate::wire::Task;

const MAX_CELLS: usize = 16;

#[derive(Default)]
pub struct ImportHistory {
    cells: Vec<(Task, Bytes)>,
    modules: Vec<String>,
}

impl ImportHistory {
    /// Returns the history after `call` has returned, or `None` if the call did more than import or the history is
    /// full.
    pub fn after(mut self, call: &Call, leading_imports: LeadingImports) -> Option<Self> {
        if matches!(call.task, Task::Pause | Task::ReadFile { .. }) {
            return Some(self);
        }
        self.cells.push((call.task.clone(), call.input.clone()));
        self.modules.extend(leading_imports.modules);
        (leading_imports.is_whole_cell && self.cells.len() <= MAX_CELLS).then_some(self)
    }

    /// Returns a worker that is in the session's state, and has also made some of the imports of `next`.
    pub async fn worker_with_more_imports(&self, templates: &Templates, next: &LeadingImports) -> Option<CodeWorker> {
        let mut worker = templates.worker_with_more_imports(&self.modules, &next.modules).await?;
        for (task, source) in &self.cells {
            worker.perform(task.clone(), source.clone()).await.ok()?;
        }
        Some(worker)
    }
}

//! The cells of a session that has done nothing but import.
//!
//! Such a session can be had again by running those cells in a clean interpreter. So when it imports more, it can move
//! to a template that has made those imports too.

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
    /// The prelude once `call` has returned, unless that has ended it.
    pub fn after(mut self, call: &Call, leading_imports: LeadingImports) -> Option<Self> {
        if matches!(call.task, Task::Pause | Task::ReadFile { .. }) {
            return Some(self);
        }
        self.cells.push((call.task.clone(), call.input.clone()));
        self.modules.extend(leading_imports.modules);
        (leading_imports.is_whole_cell && self.cells.len() <= MAX_CELLS).then_some(self)
    }

    /// A worker that is as the session's is, but that has made some of the imports of `next` too.
    pub async fn worker_further_on(&self, templates: &Templates, next: &LeadingImports) -> Option<CodeWorker> {
        let mut worker = templates.worker_further_on(&self.modules, &next.modules).await?;
        for (task, source) in &self.cells {
            worker.perform(task.clone(), source.clone()).await.ok()?;
        }
        Some(worker)
    }
}

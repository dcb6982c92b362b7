//! `read_file` of a PDF. A guest of its own draws the page, so neither the server nor the user's session parses the file.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rmcp::model::CallToolResult;

use super::{Invocation, reply};
use crate::broker::{Parcel, blocking};
use crate::capped::Capped;
use crate::session::{Address, Call, Outcome};
use crate::wire::Task;

pub fn is_pdf(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-")
}

/// `path` is absolute, and `page` counts from 1.
pub async fn show(invocation: &mut Invocation, address: &Address, path: &str, page: u64) -> Result<CallToolResult> {
    let parcel = match invocation.mounts().locate(path) {
        // With no room to write, it is safe to give the guest the file itself.
        Some((mount, inner)) => {
            blocking(move || anyhow::Ok(Arc::new(Parcel { file: mount.open_to_read(&inner)?, limit: 0 }))).await?
        }
        None => {
            let taken =
                invocation.toolbox.take_from_session(&invocation.caller, address, path.trim_start_matches('/').into());
            taken.await.map_err(|refusal| anyhow!(refusal.message))?
        }
    };
    let loan = invocation.toolbox.registry.lend(&invocation.caller)?;
    let mut call = Call::new(Task::PdfPage { page }, Vec::new(), invocation.limits());
    call.parcel = Arc::downgrade(&parcel);
    let mut transcript = invocation.run(&loan.session, call).await?;
    if let Some(Outcome::Raised { message, .. } | Outcome::Failed { message, .. }) = &transcript.outcome {
        bail!("{message:.500}");
    }
    invocation.notes.append(&mut transcript.notes);
    let budget = invocation.limits().max_output;
    let mut text = Capped::new(budget);
    text.push(&transcript.payload.take().context("the page gave no answer")?.0);
    Ok(reply::with_pictures(text.render(budget), &[transcript]).await)
}

//! Shows one page of a PDF, for `read_file` (`read.rs`). A temporary session draws the page, so neither the server nor
//! the user's session parses the file.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rmcp::model::CallToolResult;

use crate::blocking::blocking;
use crate::broker::TransferFile;
use crate::session::{Address, Call, Outcome};
use crate::text::capped::CappedText;
use crate::tools::invocation::Invocation;
use crate::tools::reply;
use crate::wire::Task;

pub fn is_pdf(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-")
}

/// Returns a page as text and a picture. `path` is absolute, and `page` counts from 1. `old_version` is the start and
/// the size of an earlier version of the file, to show in its place.
pub async fn show(
    invocation: &mut Invocation,
    address: &Address,
    path: &str,
    old_version: Option<(&[u8], u64)>,
    page: u64,
) -> Result<CallToolResult> {
    let transfer_file = match invocation.mounts().locate(path) {
        _ if let Some((bytes, size)) = old_version => {
            ensure!(bytes.len() as u64 == size, "that version is over 16 MiB; restore it with manage_session's undo");
            let (copy, bytes) =
                (invocation.toolbox.transfer_file().await.map_err(|it| anyhow!(it.message))?, bytes.to_vec());
            blocking(move || copy.file.write_all_at(&bytes, 0).map(|()| copy)).await?
        }
        // A limit of 0 lets the guest write nothing, so it is safe to give the guest the file itself.
        Some((mount, inner)) => {
            blocking(move || anyhow::Ok(Arc::new(TransferFile { file: mount.open_to_read(&inner)?, limit: 0 }))).await?
        }
        None => {
            let taken =
                invocation.toolbox.copy_from_session(&invocation.caller, address, path.trim_start_matches('/').into());
            taken.await.map_err(|refusal| anyhow!(refusal.message))?
        }
    };
    let temporary = invocation.toolbox.registry.create_temporary(&invocation.caller)?;
    let mut call = Call::new(Task::PdfPage { page }, Vec::new(), invocation.limits());
    call.transfer_file = Arc::downgrade(&transfer_file);
    let mut transcript = invocation.run(&temporary.session, call).await?;
    if let Some(Outcome::Raised { message, .. } | Outcome::Failed { message, .. }) = &transcript.outcome {
        bail!("{message:.500}");
    }
    invocation.notes.extend(transcript.take_notes());
    let budget = invocation.limits().max_output;
    let mut text = CappedText::new(budget);
    text.push(&transcript.payload.take().context("the page gave no answer")?.0);
    Ok(reply::with_pictures(text.render(budget), &[transcript]).await)
}

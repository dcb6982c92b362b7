//! What a session has shown since its latest command began, and its log, for code-execution-mcp's tools.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::random::random_id;
use crate::session::{Attachment, Session};
use crate::tools::Toolbox;

pub struct Scrollback {
    /// The most characters that are kept.
    limit: usize,
    shown: Mutex<Shown>,
    /// Held by the call that waits for a command, so that calls sent together run in order.
    pub turn: tokio::sync::Mutex<()>,
    session_name: String,
    log_dir: Option<PathBuf>,
    log: Arc<Mutex<Option<File>>>,
}

#[derive(Default)]
struct Shown {
    /// Each with its length in characters.
    pieces: VecDeque<(String, usize)>,
    kept: usize,
    cut: usize,
}

impl Attachment for Scrollback {
    fn on_reset(&self) {
        self.clear();
    }
}

impl Scrollback {
    pub fn of<'a>(session: &'a Session, toolbox: &Toolbox) -> &'a Self {
        session.attachment(|| Self {
            limit: toolbox.limits.max_output,
            shown: Mutex::default(),
            turn: Default::default(),
            session_name: session.name().into(),
            log_dir: toolbox.config.code_execution.log_dir.clone(),
            log: Arc::default(),
        })
    }

    pub fn clear(&self) {
        *self.shown.lock() = Shown::default();
    }

    /// `text` is kept whole, and what came earlier makes room.
    pub fn show(&self, text: &str) {
        let (shown, len) = (&mut *self.shown.lock(), text.chars().count());
        if len == 0 {
            return;
        }
        while shown.kept + len > self.limit
            && let Some((_, oldest)) = shown.pieces.pop_front()
        {
            (shown.kept, shown.cut) = (shown.kept - oldest, shown.cut + oldest);
        }
        shown.kept += len;
        shown.pieces.push_back((text.into(), len));
    }

    pub fn shown(&self) -> String {
        let Shown { pieces, cut, .. } = &*self.shown.lock();
        let start = if *cut == 0 { String::new() } else { format!("[... {cut} earlier characters cut ...]\n") };
        pieces.iter().fold(start, |all, (piece, _)| all + piece)
    }

    /// Adds to the session's log, if `CODE_EXEC_LOG_DIR` asks for one.
    pub async fn log(&self, text: &str) {
        let Some(folder) = self.log_dir.clone().filter(|_| !text.is_empty()) else { return };
        let (log, name, entry) =
            (self.log.clone(), self.session_name.clone(), format!("{}\n", text.trim_end_matches('\n')));
        let write = move || match &mut *log.lock() {
            Some(file) => file.write_all(entry.as_bytes()),
            none => none.insert(create_log(&folder, &name)?).write_all(entry.as_bytes()),
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::warn!("cannot write a log in CODE_EXEC_LOG_DIR: {error}");
        }
    }
}

/// Names repeat between clients, and a handle is a secret, so the file has only the start of the name.
fn create_log(folder: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(12).collect();
    let path = folder.join(format!("session-{name}-{:.8}.log", random_id()));
    File::options().append(true).create_new(true).mode(0o600).open(path)
}

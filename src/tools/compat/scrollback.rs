//! A session's scrollback (the output since its latest command began) and its log file, for the tools in
//! `code_execution.rs`.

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
    contents: Mutex<ScrollbackText>,
    /// Held by the tool call that waits for a command, so that tool calls which are sent together run in order.
    pub command_lock: tokio::sync::Mutex<()>,
    session_name: String,
    log_dir: Option<PathBuf>,
    log: Arc<Mutex<Option<File>>>,
}

#[derive(Default)]
struct ScrollbackText {
    /// The pieces of output, oldest first, each with its length in characters.
    pieces: VecDeque<(String, usize)>,
    kept_chars: usize,
    cut_chars: usize,
}

impl Attachment for Scrollback {
    fn on_reset(&self) {
        self.clear();
    }
}

impl Scrollback {
    /// Returns the session's scrollback, which is made at its first use.
    pub fn of<'a>(session: &'a Session, toolbox: &Toolbox) -> &'a Self {
        session.attachment(|| Self {
            limit: toolbox.limits.max_output,
            contents: Mutex::default(),
            command_lock: Default::default(),
            session_name: session.name().into(),
            log_dir: toolbox.config.code_execution.log_dir.clone(),
            log: Arc::default(),
        })
    }

    pub fn clear(&self) {
        *self.contents.lock() = ScrollbackText::default();
    }

    /// Adds `text`, which is kept whole. Earlier output is dropped to make room.
    pub fn append(&self, text: &str) {
        let (contents, len) = (&mut *self.contents.lock(), text.chars().count());
        if len == 0 {
            return;
        }
        while contents.kept_chars + len > self.limit
            && let Some((_, oldest)) = contents.pieces.pop_front()
        {
            (contents.kept_chars, contents.cut_chars) = (contents.kept_chars - oldest, contents.cut_chars + oldest);
        }
        contents.kept_chars += len;
        contents.pieces.push_back((text.into(), len));
    }

    pub fn text(&self) -> String {
        let ScrollbackText { pieces, cut_chars, .. } = &*self.contents.lock();
        let start =
            if *cut_chars == 0 { String::new() } else { format!("[... {cut_chars} earlier characters cut ...]\n") };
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

/// Creates a session's log. A handle is a secret, so the file's name has only the start of the session's name. It also
/// has a random part, as sessions' names repeat between clients.
fn create_log(folder: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(12).collect();
    let path = folder.join(format!("session-{name}-{:.8}.log", random_id()));
    File::options().append(true).create_new(true).mode(0o600).open(path)
}

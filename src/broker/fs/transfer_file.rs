//! The temporary file of an upload to, or a download from, a session's own file system. It is on disk, in the cache's
//! folder, so that a slow client holds up no session and a large file takes none of the server's memory.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;

use super::files::read_at;
use super::journal::recorder::Recorder;
use super::mounts::Mount;
use crate::broker::answer::Answer;
use crate::broker::refusal::Refusal;

const CHUNK_BYTES: usize = 1 << 20;

pub struct TransferFile {
    /// The file has no name, and vanishes when it is closed.
    pub file: File,
    /// How much a guest may write.
    pub limit: u64,
}

impl TransferFile {
    /// Replaces a file of a mount with the whole content. Blocks.
    pub fn replace(&self, mount: &Mount, path: &str, recorder: &Recorder) -> io::Result<()> {
        let (replacement, mut content) = (mount.replace(path)?, &self.file);
        content.rewind()?;
        io::copy(&mut content, &mut replacement.file())?;
        replacement.finish(recorder)
    }

    /// Blocks.
    pub fn read(&self, offset: u64) -> Result<Answer, Refusal> {
        Ok(Answer::blob(read_at(&self.file, offset, CHUNK_BYTES)?))
    }

    /// Blocks.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<Answer, Refusal> {
        if offset.saturating_add(bytes.len() as u64) > self.limit {
            return Err(Refusal::new("EFBIG", "the file is larger than --max-memory"));
        }
        self.file.write_all_at(bytes, offset)?;
        Ok(Answer::default())
    }
}

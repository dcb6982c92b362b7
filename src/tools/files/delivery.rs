//! Tells how a file gets from Python to the user without passing through the model: by a signed link over HTTP, or by a
//! path on the user's machine. The tools that run code use this, and so does `read_file`.

use super::links::check_file_name;
use crate::session::{Note, Session, Transcript};
use crate::tools::invocation::Invocation;

impl Invocation {
    /// Adds how the user can get the files to the note that lists the files which a call wrote.
    pub async fn add_file_access_to_note(&self, session: &Session, transcript: &mut Transcript) {
        let paths = std::mem::take(&mut transcript.written);
        let files_note = transcript.notes.iter_mut().rfind(|note| note.lists_files() && !paths.is_empty());
        if let Some(Note::FilesWritten { how_to_get, .. }) = files_note {
            *how_to_get = Some(self.how_to_get(&paths, Some(session)).await);
        }
    }

    /// Says how the user can get the files at the absolute `paths`. A path that is in no mount is in `session`.
    pub async fn how_to_get(&self, paths: &[String], session: Option<&Session>) -> String {
        match &self.public_url {
            Some(url) => self.list_links(url, paths, session).await,
            None => self.list_host_paths(paths),
        }
    }

    /// Lists a link for each path. Each link is on a line of its own, so that no punctuation can be taken for part of
    /// it.
    async fn list_links(&self, url: &str, paths: &[String], session: Option<&Session>) -> String {
        let (links, mounts) = (&self.toolbox.links, self.mounts());
        let signer = match links.signer(self.caller.owner).await {
            Ok(signer) => signer,
            Err(error) => return format!("No link can be made now: {error:#}."),
        };
        let mut text = format!("To download, for {} and without signing in:\n", links.lifetime_in_words());
        for path in paths {
            text += &match check_file_name(path) {
                Ok(()) => signer.link(url, path, session.filter(|_| mounts.locate(path).is_none())) + "\n",
                Err(reason) => format!("{path:?} has no link, as {reason}; rename it\n"),
            };
        }
        text
    }

    fn list_host_paths(&self, paths: &[String]) -> String {
        let (mounts, mut on_host, mut in_session) = (self.mounts(), Vec::new(), Vec::new());
        for path in paths {
            match mounts.locate(path) {
                Some((mount, inner)) => on_host.push(mount.source.join(inner).display().to_string()),
                None => in_session.push(path.rsplit('/').next().unwrap_or(path)),
            }
        }
        let mut sentences = Vec::new();
        if !on_host.is_empty() {
            sentences.push(format!("On the user's machine: {}", on_host.join(", ")));
        }
        if !in_session.is_empty() {
            let which = if on_host.is_empty() { String::new() } else { format!(" ({})", in_session.join(", ")) };
            let advice = match mounts.iter().find(|mount| mount.writable) {
                Some(mount) => format!("to give the user a file, write it to {}", mount.point),
                None => "to give the user a file, the server needs a writable folder (--data-dir)".into(),
            };
            sentences.push(format!("Only in this session{which}: {advice}"));
        }
        sentences.join(". ")
    }
}

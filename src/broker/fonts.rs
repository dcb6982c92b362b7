//! Finds a font of the host's to lend, because one with Chinese, Japanese and Korean glyphs is too large to embed.

use std::io;
use std::path::{Path, PathBuf};

/// The starts of file names, best first.
const NAMES: &[&str] =
    &["NotoSansCJK-Regular", "NotoSansCJK", "SourceHanSans", "wqy-", "DroidSansFallback", "Arial Unicode", "PingFang"];

pub struct Fonts {
    folders: Vec<PathBuf>,
}

impl Fonts {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders }
    }

    /// Blocks.
    pub fn find_cjk(&self) -> Option<PathBuf> {
        let mut fonts = Vec::new();
        self.folders.iter().for_each(|folder| collect(folder, 4, &mut fonts));
        fonts.into_iter().min().map(|(_, path)| path)
    }

    /// Blocks.
    pub fn read_cjk(&self) -> io::Result<Vec<u8>> {
        std::fs::read(self.find_cjk().ok_or(io::ErrorKind::NotFound)?)
    }
}

fn collect(folder: &Path, depth: u8, fonts: &mut Vec<(usize, PathBuf)>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_font = [".ttc", ".ttf", ".otf"].iter().any(|ending| name.ends_with(ending));
        match NAMES.iter().position(|start| name.starts_with(start)) {
            Some(rank) if is_font => fonts.push((rank, path)),
            _ if depth > 0 && path.is_dir() => collect(&path, depth - 1, fonts),
            _ => {}
        }
    }
}

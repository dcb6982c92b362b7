//! Finds a font on the host that has Chinese, Japanese and Korean (CJK) glyphs, because such a font is too large to
//! embed. Guests ask for the font through the broker, and `pyodide-mcp doctor` reports whether there is one.

use std::io;
use std::path::{Path, PathBuf};

/// The prefixes of suitable fonts' file names, best first.
const CJK_FONT_PREFIXES: &[&str] =
    &["NotoSansCJK-Regular", "NotoSansCJK", "SourceHanSans", "wqy-", "DroidSansFallback", "Arial Unicode", "PingFang"];

/// The host's font folders.
pub struct Fonts {
    folders: Vec<PathBuf>,
}

impl Fonts {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders }
    }

    /// Returns the path of the best CJK font, or `None` if the folders hold none. Blocks.
    pub fn find_cjk(&self) -> Option<PathBuf> {
        let mut fonts = Vec::new();
        self.folders.iter().for_each(|folder| collect(folder, 4, &mut fonts));
        fonts.into_iter().min().map(|(_, path)| path)
    }

    /// Returns the contents of the best CJK font's file. Blocks.
    pub fn read_cjk(&self) -> io::Result<Vec<u8>> {
        std::fs::read(self.find_cjk().ok_or(io::ErrorKind::NotFound)?)
    }
}

/// Adds to `fonts` each suitable font up to `depth` levels below `folder`, with its rank in [`CJK_FONT_PREFIXES`].
fn collect(folder: &Path, depth: u8, fonts: &mut Vec<(usize, PathBuf)>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_font = [".ttc", ".ttf", ".otf"].iter().any(|ending| name.ends_with(ending));
        match CJK_FONT_PREFIXES.iter().position(|start| name.starts_with(start)) {
            Some(rank) if is_font => fonts.push((rank, path)),
            _ if depth > 0 && path.is_dir() => collect(&path, depth - 1, fonts),
            _ => {}
        }
    }
}

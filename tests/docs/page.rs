//! The Markdown files of the repository.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

/// What builds and package managers leave behind.
const SKIPPED_DIRS: [&str; 3] = ["target", "node_modules", "vendor"];

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

pub struct CodeBlock {
    pub language: String,
    /// Of the code's first line, from 1.
    pub line: usize,
    pub code: String,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn pages_under(dir: &Path) -> Vec<Page> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_skipped = name.starts_with('.') || SKIPPED_DIRS.contains(&name.as_str());
        if entry.file_type().unwrap().is_dir() && !is_skipped {
            pages.extend(pages_under(&entry.path()));
        } else if name.ends_with(".md") {
            pages.push(Page::read(entry.path()));
        }
    }
    pages.sort_by(|left, right| left.path.cmp(&right.path));
    pages
}

impl Page {
    pub fn read(path: PathBuf) -> Page {
        Page { text: fs::read_to_string(&path).unwrap(), path }
    }

    /// Each with its offset in the text.
    pub fn events(&self) -> impl Iterator<Item = (Event<'_>, usize)> {
        let events = Parser::new_ext(&self.text, Options::ENABLE_TABLES).into_offset_iter();
        events.map(|(event, range)| (event, range.start))
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }

    pub fn code_blocks(&self) -> Vec<CodeBlock> {
        let (mut events, mut blocks) = (self.events(), Vec::new());
        while let Some((event, offset)) = events.next() {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event {
                let code = events.by_ref().map_while(|(event, _)| match event {
                    Event::Text(text) => Some(text.into_string()),
                    _ => None,
                });
                let (language, line) = (language.into_string(), self.line_at(offset) + 1);
                blocks.push(CodeBlock { language, line, code: code.collect() });
            }
        }
        blocks
    }
}

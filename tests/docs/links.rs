//! Relative links and their anchors.

use std::{collections::BTreeSet, fs};

use pulldown_cmark::{Event, Tag, TagEnd};

use crate::page::{Page, pages_under, repository};

#[test]
fn every_relative_link_leads_somewhere() {
    let pages = pages_under(repository());
    assert!(pages.iter().any(|page| page.path.ends_with("docs/guides/start.md")));
    let broken = Vec::from_iter(pages.iter().flat_map(broken_links));
    assert!(broken.is_empty(), "\n{}\n", broken.join("\n"));
}

#[test]
fn a_missing_file_and_a_missing_anchor_are_found() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("other.md"), "# The `log.dirs` setting\n## Twice\n## Twice").unwrap();
    let text = "# Own\n[a](#own) [b](other.md#the-logdirs-setting) [c](other.md#twice-1)\n\
                [d](https://example.org/absent) `[e](absent.md)`\n\
                ![f](absent.svg) [g](other.md#absent) [h](#twice)";
    let broken = broken_links(&Page { path: dir.path().join("page.md"), text: text.into() });
    let ends = Vec::from_iter(broken.iter().map(|it| it.split_once("page.md:").unwrap().1));
    let expected = [
        "4: no such file: absent.svg",
        "4: no such anchor: other.md#absent",
        "4: no such anchor: #twice",
    ];
    assert_eq!(ends, expected);
}

fn broken_links(page: &Page) -> Vec<String> {
    let check = |(event, offset)| {
        let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
            return None;
        };
        let (missing, line) = (missing_part(page, &dest_url)?, page.line_at(offset));
        Some(format!("{}:{line}: no such {missing}: {dest_url}", page.path.display()))
    };
    page.events().filter_map(check).collect()
}

fn missing_part(page: &Page, url: &str) -> Option<&'static str> {
    let (file, anchor) = url.split_once('#').unwrap_or((url, ""));
    let path = page.path.with_file_name(file);
    let anchors = match file {
        "" => anchors(page),
        _ if file.contains(':') => return None,
        _ if !path.exists() => return Some("file"),
        _ if anchor.is_empty() || !file.ends_with(".md") => return None,
        _ => anchors(&Page::read(path)),
    };
    (!anchors.contains(anchor)).then_some("anchor")
}

/// As GitHub derives them from the headings.
fn anchors(page: &Page) -> BTreeSet<String> {
    let (mut anchors, mut heading) = (BTreeSet::new(), String::new());
    for (event, _) in page.events() {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut slug = heading.to_lowercase().replace(' ', "-");
                slug.retain(|it| it.is_alphanumeric() || "-_".contains(it));
                let numbered = (1..).map(|number| format!("{slug}-{number}"));
                let unused =
                    [slug.clone()].into_iter().chain(numbered).find(|it| !anchors.contains(it));
                anchors.extend(unused);
            }
            _ => {}
        }
    }
    anchors
}

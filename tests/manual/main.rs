//! Checks the READMEs and `docs/` against the product.

mod reference;
mod transcripts;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn read_all() -> Vec<Self> {
        let docs = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        let docs = docs.map(|entry| entry.unwrap().path());
        let pages = docs.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
        let root_pages = ["README.md", "README.zh-CN.md", "CHANGELOG.md", "CONTRIBUTING.md"];
        pages.chain(root_pages.map(PathBuf::from)).map(Self::read).collect()
    }

    /// The contents of the fenced blocks in one language.
    fn get_code_blocks(&self, language: &str) -> Vec<&str> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    }

    fn has_heading(&self, anchor: &str) -> bool {
        let headings = self.text.lines().filter(|line| line.starts_with('#'));
        headings.map(|line| line.trim_start_matches('#').trim().to_lowercase()).any(|heading| {
            heading.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
                == anchor
        })
    }
}

#[test]
fn chinese_readme_has_the_same_transcripts_links_and_figures() {
    let [english, chinese] = ["README.md", "README.zh-CN.md"].map(|name| {
        let page = Page::read(name);
        let transcript = page.get_code_blocks("redis").concat();
        let calls = transcript.lines().filter(|line| !line.starts_with('#'));
        let links = page.text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        let words = page.text.split(|c: char| !c.is_ascii_digit() && !".,".contains(c));
        let figures =
            words.map(|word| word.trim_matches(['.', ','])).filter(|word| !word.is_empty());
        let links = links.filter(|link| !link.starts_with("README"));
        BTreeSet::from_iter(calls.chain(links).chain(figures).map(str::to_owned))
    });
    assert_eq!(&english ^ &chinese, BTreeSet::new());
}

#[test]
fn every_internal_link_resolves() {
    for page in Page::read_all() {
        let prose: String = page.text.split("```").step_by(2).collect();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let found =
                path.exists() && (anchor.is_empty() || Page::read(path).has_heading(anchor));
            assert!(found, "{} links to {target}", page.path.display());
        }
    }
}

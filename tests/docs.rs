//! The manual's examples and links hold.

use camino::Utf8PathBuf;
use regex::Regex;

use crate::support::{Project, repository};

fn pages() -> impl Iterator<Item = (Utf8PathBuf, String)> {
    let docs = repository().join("docs").read_dir_utf8().unwrap().map(|entry| entry.unwrap().into_path());
    let pages = docs.filter(|path| path.extension() == Some("md")).chain([repository().join("README.md")]);
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

/// Each TOML block, with the name that a `<!-- file: NAME -->` line before it gives.
fn examples(page: &str) -> Vec<(Option<String>, String)> {
    let block = Regex::new(r"(?s)(?:<!-- file: (\S+) -->\n)?```toml\n(.*?)```").unwrap();
    block.captures_iter(page).map(|found| (found.get(1).map(|name| name.as_str().into()), found[2].into())).collect()
}

#[test]
fn every_toml_example_passes_the_check() {
    let mut checked = 0;
    for (path, page) in pages() {
        let project = Project::empty();
        for (name, text) in examples(&page) {
            project.write(name.as_deref().unwrap_or("example.toml"), &text);
            if name.is_none() {
                let check = project.pipe(&["check", "example.toml"]);
                assert_eq!(check.code, Some(0), "{path}:\n{text}\n{}", check.stderr);
                checked += 1;
            }
        }
    }
    assert!(checked > 10);
}

#[test]
fn the_tutorial_does_what_it_says() {
    let project = Project::empty();
    let page = project.read(repository().join("docs/tutorial.md"));
    project.write("pipeline.toml", &examples(&page)[0].1);
    let commands = page.lines().filter_map(|line| line.strip_prefix("    pipe "));
    let said: String = commands
        .map(|line| project.pipe(&line.split(' ').collect::<Vec<_>>()))
        // On a quiet machine the larger page is surely worse.
        .map(|ended| if ended.stdout.contains("verdict: worse") { ended.exits(3) } else { ended.ok() })
        .map(|ended| ended.stdout + &ended.stderr)
        .collect();
    for claim in ["latency_ms", "params.kib: 64 -> 1024", "cached  measure@kib=64,sample=1", "GET /page"] {
        assert!(said.contains(claim), "{claim} is not in:\n{said}");
    }
    assert!(!said.contains("no deciding figure"), "{said}");
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            assert!(target.exists(), "{path}: {}", &found[0]);
            if let Some(wanted) = found.get(2) {
                let text = std::fs::read_to_string(target).unwrap();
                assert!(
                    text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str()),
                    "{path}: {}",
                    &found[0]
                );
            }
        }
    }
}

//! From what a user calls a run to its folder.

use std::cmp::Reverse;

use anyhow::{Context, bail};
use camino::{Utf8DirEntry, Utf8Path, Utf8PathBuf};

/// Resolves a folder, a pipeline's name (its latest run), an id or the start of one, or `latest`, which is also
/// what no argument means. `~N` after any of them goes N runs back in that pipeline.
pub fn find(results: &Utf8Path, run: Option<&str>) -> anyhow::Result<Utf8PathBuf> {
    let run = run.unwrap_or("latest");
    let back = run.rsplit_once('~').and_then(|(name, steps)| Some((name, steps.parse::<usize>().ok()?)));
    let (name, steps) = back.filter(|_| !Utf8Path::new(run).exists()).unwrap_or((run, 0));
    let found = named(results, name)?;
    let found = found.canonicalize_utf8().with_context(|| format!("cannot read {found}"))?;
    match steps.checked_sub(1) {
        None => Ok(found),
        Some(skipped) => {
            before(&found).nth(skipped).with_context(|| format!("there are not {steps} runs before {found}"))
        }
    }
}

/// The runs of one pipeline, or of all.
pub fn newest_first(results: &Utf8Path, pipeline: Option<&str>) -> impl Iterator<Item = Utf8PathBuf> + use<> {
    let pipelines = entries(results).filter(|entry| pipeline.is_none_or(|name| entry.file_name() == name));
    let mut runs: Vec<_> = pipelines.flat_map(|pipeline| folders(pipeline.path())).collect();
    runs.sort_by_cached_key(|run| Reverse(run.file_name().map(str::to_owned)));
    runs.into_iter().filter(|run| is_run(run))
}

/// The earlier runs of the same pipeline, newest first.
pub(crate) fn before(run: &Utf8Path) -> impl Iterator<Item = Utf8PathBuf> {
    let siblings = run.parent().map(folders).unwrap_or_default();
    siblings.into_iter().rev().filter(move |other| other.file_name() < run.file_name() && is_run(other))
}

fn named(results: &Utf8Path, name: &str) -> anyhow::Result<Utf8PathBuf> {
    let path = Utf8Path::new(name);
    if path.file_name() == Some("run.json") && path.is_file() {
        return Ok(path.with_file_name("."));
    }
    for folder in [path.to_owned(), results.join(name)] {
        if let Some(run) = Some(folder.clone()).filter(|folder| is_run(folder)).or_else(|| newest(&folder)) {
            return Ok(run);
        }
    }
    let mut runs = newest_first(results, None);
    if name == "latest" {
        return runs.next().with_context(|| {
            format!("there are no runs in {results}; `pipe run` makes one, and --results looks elsewhere")
        });
    }
    let matches: Vec<_> = runs.filter(|run| run.file_name().is_some_and(|id| id.starts_with(name))).collect();
    match &matches[..] {
        [run] => Ok(run.clone()),
        [] => bail!("`{name}` is not a run's folder, nor a pipeline or a run id in {results}; `pipe runs` lists them"),
        [last, .., first] => bail!("`{name}` begins the ids of {} runs, from {first} to {last}", matches.len()),
    }
}

fn newest(pipeline: &Utf8Path) -> Option<Utf8PathBuf> {
    folders(pipeline).into_iter().rfind(|run| is_run(run))
}

fn is_run(folder: &Utf8Path) -> bool {
    folder.join("run.json").is_file()
}

fn entries(parent: &Utf8Path) -> impl Iterator<Item = Utf8DirEntry> {
    parent.read_dir_utf8().into_iter().flatten().flatten().filter(|entry| !entry.file_name().starts_with('.'))
}

/// Sorted by name, which for runs is by time. A link, such as `latest`, is no run of its own.
fn folders(pipeline: &Utf8Path) -> Vec<Utf8PathBuf> {
    let real = entries(pipeline).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut found: Vec<_> = real.map(Utf8DirEntry::into_path).collect();
    found.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_naming_a_run() {
        let folder = tempfile::tempdir().unwrap();
        let results = Utf8Path::from_path(folder.path()).unwrap().canonicalize_utf8().unwrap();
        assert!(find(&results, None).unwrap_err().to_string().contains("there are no runs"));
        let runs = ["b/20270101-020000-aaaa", "b/20270102-020000-aaaa", "a/20270103-020000-aaaa"];
        for run in runs {
            std::fs::create_dir_all(results.join(run)).unwrap();
            std::fs::write(results.join(run).join("run.json"), "{}").unwrap();
        }
        std::fs::create_dir(results.join("b/20270104-died-before-its-record")).unwrap();
        std::os::unix::fs::symlink("20270102-020000-aaaa", results.join("b/latest")).unwrap();
        std::os::unix::fs::symlink("20270101-020000-aaaa", results.join("b/baseline")).unwrap();
        assert_eq!(find(&results, Some("b/baseline")).unwrap(), results.join(runs[0]));
        assert_eq!(newest_first(&results, Some("b")).collect::<Vec<_>>(), [1, 0].map(|run| results.join(runs[run])));

        let (folder, record) = (results.join(runs[0]), results.join(runs[0]).join("run.json"));
        let names = [("latest", 2), ("b", 1), ("b/latest", 1), ("b~1", 0), ("20270101", 0), (runs[1], 1)];
        for (name, index) in names.into_iter().chain([(folder.as_str(), 0), (record.as_str(), 0)]) {
            assert_eq!(find(&results, Some(name)).unwrap(), results.join(runs[index]), "{name}");
        }
        for (name, message) in [("2027", "of 3 runs"), ("c", "is not a run"), ("b~2", "not 2 runs before")] {
            assert!(find(&results, Some(name)).unwrap_err().to_string().contains(message), "{name}");
        }
    }
}

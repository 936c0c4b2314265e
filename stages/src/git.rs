//! `pipe git`: one commit's files, through a shallow mirror that lasts on this host.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Map, Value, json};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Print the commit that a branch or tag names now
    Resolve { repo: String, rev: String },
    /// Write a commit's files to ./tree, and what they are to ./data.json
    Export {
        repo: String,
        commit: String,
        /// The folder of this host's mirrors
        #[arg(long)]
        store: Utf8PathBuf,
        /// The submodules to include, each by its path or the end of it
        #[arg(long, num_args = 0..)]
        submodules: Vec<String>,
        /// Pass over those that the commit lacks
        #[arg(long)]
        optional: bool,
        /// Other URLs for them, as a JSON object
        #[arg(long, default_value = "{}", value_parser = |json: &str| serde_json::from_str::<Map<String, Value>>(json))]
        mirrors: Map<String, Value>,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args {
        Args::Resolve { repo, rev } => writeln!(std::io::stdout(), "{}", resolve(&repo, &rev)?)?,
        Args::Export { repo, commit, store, submodules, optional, mirrors } => {
            let tree = camino::absolute_utf8("tree")?;
            let mirror = Mirror::with(&store, &repo, &commit)?;
            mirror.export(&tree)?;
            let mut commits = Map::new();
            for wanted in &submodules {
                let Some((path, commit)) = mirror.submodule(wanted, optional)? else { continue };
                let url = match mirrors.get(wanted).and_then(Value::as_str).filter(|url| !url.is_empty()) {
                    Some(url) => url.to_owned(),
                    None => submodule_url(&repo, &tree, &path, &commit)?,
                };
                Mirror::with(&store, &url, &commit)?.export(&tree.join(&path))?;
                commits.insert(path, commit.into());
            }
            std::fs::write("data.json", json!({"format": 1, "commit": commit, "submodules": commits}).to_string())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn git(args: &[&str]) -> duct::Expression {
    duct::cmd("git", args).env("GIT_TERMINAL_PROMPT", "0").stdin_null()
}

/// Its output, or its own words for why it failed.
fn output(git: duct::Expression) -> anyhow::Result<String> {
    let ended = git.stdout_capture().stderr_capture().unchecked().run().context("cannot run git")?;
    ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
    Ok(String::from_utf8(ended.stdout)?)
}

fn check_location(repo: &str) -> anyhow::Result<()> {
    ensure!(repo.starts_with('/') || repo.contains(':'), "`{repo}` is neither a URL nor an absolute path");
    Ok(())
}

pub fn is_commit(rev: &str) -> bool {
    rev.len() == 40 && rev.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn resolve(repo: &str, rev: &str) -> anyhow::Result<String> {
    if is_commit(rev) {
        return Ok(rev.into());
    }
    check_location(repo)?;
    let listing = output(git(&["ls-remote", "--", repo, rev, &format!("{rev}^{{}}")]))?;
    let commit_of = |name: String| listing.lines().find_map(|line| line.strip_suffix(&format!("\t{name}")));
    // Git's own order. An annotated tag is listed twice, and `^{}` is its commit.
    let found = ["", "refs/", "refs/tags/", "refs/heads/"]
        .iter()
        .find_map(|prefix| commit_of(format!("{prefix}{rev}^{{}}")).or_else(|| commit_of(format!("{prefix}{rev}"))));
    Ok(found.with_context(|| format!("{repo} has no branch or tag `{rev}`; a commit needs all 40 digits"))?.into())
}

/// A bare repository that holds `commit`.
struct Mirror {
    folder: Utf8PathBuf,
    commit: String,
}

impl Mirror {
    fn with(store: &Utf8Path, repo: &str, commit: &str) -> anyhow::Result<Self> {
        check_location(repo)?;
        ensure!(is_commit(commit), "`{commit}` is not a commit of 40 digits");
        let mirror = Self { folder: store.join(&blake3::hash(repo.as_bytes()).to_hex()[..16]), commit: commit.into() };
        std::fs::create_dir_all(&mirror.folder)?;
        let lock = std::fs::File::create(mirror.folder.with_extension("lock"))?;
        lock.lock()?;
        let pin = format!("refs/pinned/{commit}");
        if output(mirror.git(&["rev-parse", "--verify", &pin])).is_err() {
            output(git(&["init", "--quiet", "--bare", mirror.folder.as_str()]))?;
            // No other fetch is running, so this is what a killed one left.
            let _ = std::fs::remove_file(mirror.folder.join("shallow.lock"));
            output(mirror.git(&["fetch", "--quiet", "--depth=1", "--no-tags", "--", repo, &format!("{commit}:{pin}")]))
                .with_context(|| format!("cannot fetch {commit} from {repo}"))?;
        }
        Ok(mirror)
    }

    fn git(&self, args: &[&str]) -> duct::Expression {
        git(args).env("GIT_DIR", &self.folder)
    }

    /// Not `git archive`, which leaves out what a project marks `export-ignore`.
    fn export(&self, tree: &Utf8Path) -> anyhow::Result<()> {
        std::fs::create_dir_all(tree)?;
        let scratch = tempfile::tempdir()?;
        let checkout = self.git(&["-c", "core.autocrlf=false", "read-tree", "--reset", "-u", &self.commit]);
        let checkout = checkout.env("GIT_WORK_TREE", tree).env("GIT_INDEX_FILE", scratch.path().join("index"));
        output(checkout.env("GIT_LFS_SKIP_SMUDGE", "1")).map(drop)
    }

    /// The path and commit of the one submodule whose path is `wanted`, or ends with it.
    fn submodule(&self, wanted: &str, optional: bool) -> anyhow::Result<Option<(String, String)>> {
        let listing = output(self.git(&["ls-tree", "-r", "-z", &self.commit]))?;
        let all: Vec<_> =
            listing.split('\0').filter_map(|entry| entry.strip_prefix("160000 commit ")?.split_once('\t')).collect();
        let exact = all.iter().any(|(_, path)| *path == wanted);
        let matches = |path: &str| if exact { path == wanted } else { Utf8Path::new(path).ends_with(wanted) };
        match all.iter().filter(|(_, path)| matches(path)).collect::<Vec<_>>()[..] {
            [(commit, path)] => Ok(Some((path.to_string(), commit.to_string()))),
            [] if optional => Ok(None),
            _ => {
                let paths: Vec<_> = all.iter().map(|(_, path)| path).collect();
                bail!("`{wanted}` does not name one submodule of {}, which has {paths:?}", self.commit)
            }
        }
    }
}

fn submodule_url(repo: &str, tree: &Utf8Path, path: &str, commit: &str) -> anyhow::Result<String> {
    let local = Utf8Path::new(repo).join(path);
    let has_commit = || output(git(&["-C", local.as_str(), "cat-file", "-e", commit])).is_ok();
    if local.is_absolute() && local.join(".git").exists() && has_commit() {
        return Ok(local.into());
    }
    let settings = output(git(&["config", "-z", "--list", "--file", tree.join(".gitmodules").as_str()]))?;
    let settings: Vec<_> = settings.split('\0').filter_map(|setting| setting.split_once('\n')).collect();
    let section = settings.iter().find_map(|(key, value)| key.strip_suffix(".path").filter(|_| *value == path));
    let url = settings.iter().find(|(key, _)| section.is_some() && key.strip_suffix(".url") == section);
    Ok(relative_to(repo, url.with_context(|| format!(".gitmodules has no URL for {path}"))?.1))
}

fn relative_to(repo: &str, url: &str) -> String {
    let repo = repo.trim_end_matches('/');
    match (url.strip_prefix("../"), url.strip_prefix("./")) {
        (Some(rest), _) => relative_to(repo.rsplit_once('/').map_or(repo, |(parent, _)| parent), &dotted(rest)),
        (_, Some(rest)) => format!("{repo}/{rest}"),
        _ => url.into(),
    }
}

fn dotted(path: &str) -> String {
    if path.starts_with("../") { path.into() } else { format!("./{path}") }
}

#[cfg(test)]
mod tests {
    use super::relative_to;

    #[test]
    fn a_relative_submodule_lies_beside_its_parent() {
        assert_eq!(relative_to("https://host/org/a.git", "../b.git"), "https://host/org/b.git");
        assert_eq!(relative_to("https://host/org/a/", "../../other/b"), "https://host/other/b");
        assert_eq!(relative_to("/srv/a", "https://host/b"), "https://host/b");
    }
}

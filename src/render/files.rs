//! Finding the user's files for `file()` and `files()`.

use camino::{Utf8Path, Utf8PathBuf};
use pipe_cache::Item;

use crate::pipeline::problem::nearest;
use crate::pipeline::source::shown;

fn absolute(text: &str, folder: &Utf8Path) -> Utf8PathBuf {
    let in_home =
        text.strip_prefix("~/").and_then(|rest| Some(Utf8PathBuf::from(crate::places::variable("HOME")?).join(rest)));
    in_home.unwrap_or_else(|| folder.join(text)).components().collect()
}

/// Also gives a plain file as it was seen.
pub fn resolve(text: &str, folder: &Utf8Path) -> Result<(Utf8PathBuf, Option<Item>), String> {
    if text.is_empty() {
        return Err("file() was given an empty path".into());
    }
    let path = absolute(text, folder);
    let error = match path.metadata() {
        Ok(metadata) => return Ok((path, Item::of_file(&metadata))),
        Err(error) => error,
    };
    if error.kind() != std::io::ErrorKind::NotFound {
        return Err(format!("cannot read {}: {error}", shown(&path)));
    }
    let beside =
        path.parent().and_then(|parent| parent.read_dir_utf8().ok()).into_iter().flatten().flatten().take(1000);
    let beside: Vec<_> = beside.map(|entry| entry.file_name().to_owned()).collect();
    let advice = match nearest(path.file_name().unwrap_or_default(), beside.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "a path starts from the file that sets it, or for --set from the current folder".into(),
    };
    Err(format!("{} does not exist; {advice}", shown(&path)))
}

/// Sorted matches, each with its path below the pattern's fixed start. As in a shell, `*` skips hidden files.
pub fn glob(pattern: &str, folder: &Utf8Path) -> Result<Vec<(Utf8PathBuf, Utf8PathBuf)>, String> {
    let fixed = pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len());
    let (start, rest) = pattern.split_at(pattern[..fixed].rfind('/').map_or(0, |slash| slash + 1));
    let start = absolute(start, folder);
    let matcher = globset::GlobBuilder::new(rest)
        .literal_separator(true)
        .build()
        .map_err(|error| error.to_string())?
        .compile_matcher();
    if !start.exists() {
        return Ok(Vec::new());
    }
    let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
    let wants_hidden = rest.split('/').any(|part| part.starts_with('.'));
    let walk = walkdir::WalkDir::new(&start).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
    let (mut found, is_own) = (Vec::new(), pipe_cache::is_one_of(crate::places::own_folders()));
    let is_hidden = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in walk.into_iter().filter_entry(|entry| !is_own(entry) && (wants_hidden || !is_hidden(entry))) {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            // A link that loops or dangles.
            Err(error) if error.io_error().is_none_or(|cause| cause.kind() == std::io::ErrorKind::NotFound) => continue,
            Err(error) => return Err(error.to_string()),
        };
        let name = path.strip_prefix(&start).expect("a walk stays under its root");
        if matcher.is_match(name) {
            let name = Utf8PathBuf::try_from(name.to_owned())
                .map_err(|_| format!("the name {} is not UTF-8", path.display()))?;
            found.push((start.join(&name), name));
        }
    }
    Ok(found)
}

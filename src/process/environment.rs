//! What a stage gets of the caller's environment.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use camino::Utf8Path;

use crate::render::Spec;

pub type Variables = BTreeMap<String, String>;

/// They say how to reach things and not what to do, so every stage gets them and no key holds them.
#[rustfmt::skip]
const ALWAYS: &[&str] = &[
    "PATH", "HOME", "SHELL", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_*", "TZ", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "PIPE_CACHE_DIR",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "SSH_AUTH_SOCK",
    "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST", "PIP_CERT", "PIP_CONFIG_FILE", "PIP_DEFAULT_TIMEOUT",
    "UV_INDEX", "UV_INDEX_*", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_HTTP_TIMEOUT",
];

static CALLER: LazyLock<Variables> = LazyLock::new(|| {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
});

static BASE: LazyLock<Variables> = LazyLock::new(|| {
    let mut base: Variables = matching(ALWAYS.iter().chain(crate::domain::HUB_SETTINGS)).collect();
    base.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
    // Without it, every bash looks its user up, which on a cluster is a call to a directory server.
    base.entry("SHELL".into()).or_insert_with(|| "/bin/sh".into());
    let listed =
        ["no_proxy", "NO_PROXY"].into_iter().filter_map(|name| base.get(name)).flat_map(|list| list.split(','));
    let mut direct: Vec<&str> = Vec::new();
    for host in listed.chain(["localhost", "127.0.0.1", "::1"]) {
        if !host.is_empty() && !direct.contains(&host) {
            direct.push(host);
        }
    }
    let direct = if direct.contains(&"*") { "*".into() } else { direct.join(",") };
    base.extend(["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), direct.clone())));
    base
});

pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// The caller's variables that these names or `PREFIX_*` patterns select.
pub fn matching<P: AsRef<str>>(
    patterns: impl IntoIterator<Item = P, IntoIter: Clone>,
) -> impl Iterator<Item = (String, String)> {
    let patterns = patterns.into_iter();
    let caller = patterns.clone().next().map(|_| &*CALLER).into_iter().flatten();
    caller
        .filter(move |(name, _)| patterns.clone().any(|pattern| matches(pattern.as_ref(), name)))
        .map(|(name, value)| (name.clone(), value.clone()))
}

pub fn base() -> &'static Variables {
    &BASE
}

static PASSABLE: OnceLock<Vec<String>> = OnceLock::new();

/// Limits `pass_env` to these names. A Slurm job's key was made without the variables that its node adds.
pub fn pass_only(names: Vec<String>) {
    let _ = PASSABLE.set(names);
}

/// What `pass_env` takes from the caller. A secret is not among it, and `env` wins over it.
pub fn passed(spec: &Spec) -> impl Iterator<Item = (String, String)> {
    let excepted = spec.pass_env.iter().filter_map(|pattern| pattern.strip_prefix('!'));
    let left_out = excepted.chain(spec.secrets.iter().map(String::as_str));
    let passable = matching(&spec.pass_env).filter(|(name, _)| PASSABLE.get().is_none_or(|names| names.contains(name)));
    passable.filter(move |(name, _)| {
        !spec.env.contains_key(name) && !left_out.clone().any(|pattern| matches(pattern, name))
    })
}

/// The variables of a list of `NAME=VALUE`.
pub fn from_assignments(assignments: &[String]) -> Variables {
    let pairs = assignments.iter().filter_map(|assignment| assignment.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn secrets(spec: &Spec) -> impl Iterator<Item = (String, String)> {
    matching(&spec.secrets)
}

/// The file that `name` runs, as a shell with this `PATH` would find it.
pub fn find_program(name: &str, path: &str) -> Option<String> {
    static BASH: LazyLock<Option<String>> = LazyLock::new(|| search("bash", &BASE["PATH"]));
    fn search(name: &str, path: &str) -> Option<String> {
        let runnable = |file: &camino::Utf8PathBuf| {
            file.is_file() && rustix::fs::access(file.as_str(), rustix::fs::Access::EXEC_OK).is_ok()
        };
        path.split(':')
            .map(|folder| Utf8Path::new(folder).join(name))
            .filter(|file| file.is_absolute())
            .find(runnable)
            .map(Into::into)
    }
    match name {
        _ if name.contains('/') => Some(name.to_owned()),
        "bash" => BASH.clone(),
        _ => search(name, path),
    }
}

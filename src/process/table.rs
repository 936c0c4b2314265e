//! What `/proc` says of processes and their sockets.

use std::collections::BTreeMap;
use std::fs;

use rustc_hash::FxHashMap;
use serde::Serialize;

fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn parent(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the last `)` may hold anything.
    str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// Parents before their children, without `root`.
pub fn descendants(root: i32) -> Vec<i32> {
    let mut children: FxHashMap<i32, Vec<i32>> = FxHashMap::default();
    pids()
        .filter_map(|pid| Some((parent(pid)?, pid)))
        .for_each(|(parent, pid)| children.entry(parent).or_default().push(pid));
    let (mut found, mut next) = (children.remove(&root).unwrap_or_default(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn is_shell(pid: i32) -> bool {
    let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    ["bash", "sh", "dash", "zsh", "ksh", "busybox"].iter().any(|shell| executable.ends_with(shell))
}

/// The sockets that listen on `port`, named as a descriptor's link names them.
pub fn listeners(port: u16) -> Vec<String> {
    const LISTEN: &str = "0A";
    let (suffix, tables) = (
        format!(":{port:04X}"),
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default()),
    );
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .filter(|row| row.contains(&suffix))
        .map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row.len() > 9 && row[1].ends_with(&suffix) && row[3] == LISTEN)
        .map(|row| format!("socket:[{}]", row[9]))
        .collect()
}

/// `None` if this user may not look.
pub fn holds(pid: i32, sockets: &[String]) -> Option<bool> {
    let descriptors = match fs::read_dir(format!("/proc/{pid}/fd")) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return None,
        listing => listing.into_iter().flatten().flatten(),
    };
    Some(
        descriptors
            .filter_map(|entry| fs::read_link(entry.path()).ok())
            .any(|target| sockets.iter().any(|socket| target.as_os_str() == &**socket)),
    )
}

pub fn describe_holder(sockets: &[String]) -> String {
    let holder = pids().find(|pid| holds(*pid, sockets) == Some(true));
    let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    holder.map_or_else(|| "another user's process".into(), |pid| format!("{} (pid {pid})", name(pid).trim()))
}

/// A running process as the kernel has it.
#[derive(Clone, Serialize)]
pub struct Seen {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub executable: String,
}

pub fn observe(pid: i32) -> Option<Seen> {
    let words = |file| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').split('\0').map(str::to_owned).collect::<Vec<_>>())
    };
    Some(Seen {
        argv: words("cmdline")?,
        env: super::environment::from_assignments(&words("environ").unwrap_or_default()),
        executable: fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default().to_string_lossy().into_owned(),
    })
}

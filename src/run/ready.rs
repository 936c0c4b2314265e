//! Telling whether a service has started, and that what answers is what was started.

use std::fs::File;
use std::io::Read;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::Context as _;
use camino::Utf8Path;
use regex::bytes::{Regex, RegexBuilder};

use super::launch::{Confinement, Launched, Launcher, Site};
use crate::process::{container, table};
use crate::render::{Live, Ready, Spec};

const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const COMMAND_LIMIT: Duration = Duration::from_secs(60);

/// A port that nothing listens on. It is below the range that the kernel gives to outgoing connections, one of which
/// could otherwise take it during a server's long start.
pub fn free_port(taken: &[u32]) -> anyhow::Result<u32> {
    let candidates = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(1000);
    let free = candidates
        .filter(|port| !taken.contains(&u32::from(*port)))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    free.map(u32::from).context("no port is free")
}

pub fn ensure_port_is_free(port: u16) -> anyhow::Result<()> {
    let sockets = table::listeners(port);
    anyhow::ensure!(sockets.is_empty(), "cannot start: port {port} is taken by {}", table::describe_holder(&sockets));
    Ok(())
}

pub struct Readiness<'a> {
    ready: Ready,
    spec: &'a Spec,
    live: &'a Live,
    log: Option<(Regex, Vec<u8>, Option<File>)>,
    /// The last answer that was not the wanted one.
    pub last: String,
}

impl<'a> Readiness<'a> {
    /// Without a condition, a service that `listens` is ready when its port accepts a connection.
    pub fn new(spec: &'a Spec, live: &'a Live, listens: bool) -> Self {
        let mut ready = spec.ready.as_deref().cloned().unwrap_or_default();
        ready.tcp |= listens && !ready.has_condition();
        let pattern = |text: &str| RegexBuilder::new(text).multi_line(true).build().expect("checked with the spec");
        Self {
            log: ready.log.as_deref().map(|text| (pattern(text), Vec::new(), None)),
            ready,
            spec,
            live,
            last: String::new(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.ready.timeout
    }

    pub fn holds(&mut self, launcher: &Launcher) -> bool {
        let outcome = self.check(launcher);
        self.last = outcome.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        outcome.is_ok()
    }

    fn check(&mut self, launcher: &Launcher) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.log_matches(),
            "no line of its log matches `{}`",
            self.ready.log.as_deref().unwrap_or_default()
        );
        let url = &self.live.url;
        if self.ready.tcp {
            let uri: ureq::http::Uri = url.parse()?;
            let address = format!("{}:{}", uri.host().unwrap_or_default(), self.port());
            let connects =
                address.to_socket_addrs()?.any(|address| TcpStream::connect_timeout(&address, REQUEST_LIMIT).is_ok());
            anyhow::ensure!(connects, "nothing listens on {address}");
        }
        if let Some(path) = &self.ready.http {
            let target =
                if path.contains("://") { path.clone() } else { format!("{url}/{}", path.trim_start_matches('/')) };
            let request = crate::domain::http_agent(REQUEST_LIMIT).get(&target);
            let request = if self.spec.is_external() { request } else { request.config().proxy(None).build() };
            let status = request.call().with_context(|| format!("GET {path}"))?.status();
            anyhow::ensure!(status == 200, "GET {path} gave {status}");
        }
        if let Some(command) = &self.ready.run {
            let site = Site { folder: Some(Utf8Path::new(&self.live.out)), ..Site::default() };
            launcher.ask(command, self.spec, site, COMMAND_LIMIT.min(self.ready.timeout)).context("its `ready.run`")?;
        }
        Ok(())
    }

    fn port(&self) -> u16 {
        self.spec.url_port().unwrap_or(self.live.port as u16)
    }

    fn log_matches(&mut self) -> bool {
        const LONGEST_LINE: usize = 1 << 20;
        let Some((pattern, pending, file)) = &mut self.log else { return true };
        *file = file.take().or_else(|| File::open(&self.live.log).ok());
        // A bounded amount at a time, so that a flood of output cannot hide a timeout.
        for _ in 0..64 {
            if !file
                .as_mut()
                .is_some_and(|file| file.take(LONGEST_LINE as u64).read_to_end(pending).is_ok_and(|length| length > 0))
            {
                break;
            }
            if pattern.is_match(pending) {
                self.log = None;
                return true;
            }
            let last_line = memchr::memrchr(b'\n', pending).map_or(0, |end| end + 1);
            pending.drain(..last_line.max(pending.len().saturating_sub(LONGEST_LINE)));
        }
        false
    }

    /// The process to describe in the receipt: the one that listens, or else the one that was started.
    /// Fails if a stranger listens on the service's port.
    pub fn owner(&self, launched: &Launched) -> anyhow::Result<Option<i32>> {
        let (root, started) = match &launched.confinement {
            Confinement::SlurmStep => return Ok(None),
            Confinement::Docker(name) => container::main_pid(name)
                .map_or((None, None), |init| (Some(init), table::descendants(init).first().copied())),
            Confinement::None => (Some(launched.process.ancestor()), launched.process.pid()),
        };
        let sockets = table::listeners(self.port());
        let Some(root) = root.filter(|_| !sockets.is_empty()) else { return Ok(started) };
        let family: Vec<_> =
            table::descendants(root).into_iter().map(|pid| (pid, table::holds(pid, &sockets))).collect();
        if let Some((pid, _)) = family.iter().find(|(_, holds)| *holds == Some(true)) {
            return Ok(Some(*pid));
        }
        // A container's processes may be hidden from this user, or on another machine.
        let cannot_tell = family.iter().any(|(_, holds)| holds.is_none())
            || (family.is_empty() && matches!(launched.confinement, Confinement::Docker(_)));
        anyhow::ensure!(
            cannot_tell,
            "is not what listens on port {}: that is {}",
            self.port(),
            table::describe_holder(&sockets)
        );
        Ok(started)
    }
}

//! `pipe`'s side of a supervisor.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use rustix::process::{Pid, Signal};

use super::protocol::{self, Event, Exit, Job, Request};
use super::teardown::Teardown;
use super::{cancel, supervisor};

/// How often a wait looks up to see whether the run was cancelled.
pub const TICK: Duration = Duration::from_millis(50);

/// Idle supervisors. Using one again spares a short stage the start of a second process.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Supervisor>>);

pub struct Supervisor {
    socket: UnixStream,
    child: Child,
    scratch: Utf8PathBuf,
}

impl Pool {
    pub fn take(&self) -> anyhow::Result<Supervisor> {
        let idle = self.0.lock().unwrap().pop();
        idle.map_or_else(|| Supervisor::spawn().context("cannot start a supervisor"), Ok)
    }

    /// Returns once they have removed their folders.
    pub fn shut_down(&self) {
        let children: Vec<_> = self.0.lock().unwrap().drain(..).map(|supervisor| supervisor.child).collect();
        children.into_iter().for_each(|mut child| drop(child.wait()));
    }
}

impl Supervisor {
    fn spawn() -> anyhow::Result<Self> {
        // Servers put sockets under TMPDIR, and a socket's whole path has 107 bytes.
        let parent = crate::places::variable("TMPDIR").filter(|path| path.starts_with('/') && path.len() <= 24);
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("pipe-")
            .permissions(private)
            .tempdir_in(parent.as_deref().unwrap_or("/tmp"))?;
        let scratch = Utf8PathBuf::try_from(folder.path().to_owned())?;
        std::fs::create_dir(scratch.join("t"))?;
        let (socket, theirs) = UnixStream::pair()?;
        // This very executable, even if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(supervisor::NAME).env_clear().env("SCRATCH", &scratch).current_dir("/");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let _ = folder.keep();
        Ok(Self { socket, child, scratch })
    }

    /// Private to one job, and emptied after it.
    pub fn scratch(&self) -> &Utf8Path {
        &self.scratch
    }

    pub fn tmpdir(&self) -> Utf8PathBuf {
        self.scratch.join("t")
    }

    pub fn progress_file(&self) -> Utf8PathBuf {
        self.scratch.join("progress")
    }

    /// A job creates it once it needs its services no longer.
    pub fn release_file(&self) -> Utf8PathBuf {
        self.scratch.join("release")
    }

    /// The supervisor keeps `locks` until the job's processes have ended, even if `pipe` dies first.
    pub fn start<'a>(self, job: Job, locks: &[BorrowedFd], pool: &'a Pool) -> anyhow::Result<Process<'a>> {
        let teardown = job.after.clone();
        protocol::send(&self.socket, &Request::Start(Box::new(job)), locks).context("its supervisor has died")?;
        Ok(Process { supervisor: Some(self), pool, teardown, pid: None, command_exit: None, exit: None })
    }

    fn clean(&self) -> std::io::Result<()> {
        for entry in self.scratch.read_dir_utf8()? {
            let path = entry?.into_path();
            if path == self.tmpdir() && path.read_dir()?.next().is_none() {
                continue;
            }
            if std::fs::remove_file(&path).is_err() {
                pipe_cache::remove_folder(&path);
            }
            if path == self.tmpdir() {
                std::fs::create_dir(path)?;
            }
        }
        self.tmpdir().metadata().map(drop)
    }
}

/// A running job. Dropping it stops the job and waits for that.
pub struct Process<'a> {
    /// Absent only while being dropped.
    supervisor: Option<Supervisor>,
    pool: &'a Pool,
    /// The supervisor's last step, which falls to `pipe` if the supervisor is killed.
    teardown: Option<Teardown>,
    pid: Option<i32>,
    command_exit: Option<Exit>,
    exit: Option<Exit>,
}

impl Process<'_> {
    pub fn supervisor(&self) -> &Supervisor {
        self.supervisor.as_ref().expect("present until dropped")
    }

    /// All of the job's processes descend from this one.
    pub fn ancestor(&self) -> i32 {
        self.supervisor().child.id() as i32
    }

    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    /// As of the last [`Process::wait_any`].
    pub fn exit(&self) -> Option<&Exit> {
        self.exit.as_ref()
    }

    /// Like [`Process::exit`], without waiting for what the command left behind.
    pub fn command_exit(&self) -> Option<&Exit> {
        self.exit().or(self.command_exit.as_ref())
    }

    /// Waits at most `limit` for news of any of these that are still running.
    pub fn wait_any(processes: &mut [&mut Process], limit: Duration) {
        let mut running: Vec<_> = processes.iter_mut().filter(|process| process.exit.is_none()).collect();
        let sockets: Vec<_> = running.iter().map(|process| process.supervisor().socket.as_fd()).collect();
        let ready = protocol::readable(&sockets, Some(limit));
        for (process, _) in running.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
            match protocol::receive(&process.supervisor().socket) {
                Ok((Event::Started { pid }, _)) => process.pid = Some(pid),
                Ok((Event::Exited(exit), _)) => process.command_exit = Some(exit),
                Ok((Event::Ended(exit), _)) => process.exit = Some(exit),
                Err(_) => {
                    process
                        .pid
                        .and_then(Pid::from_raw)
                        .map(|group| rustix::process::kill_process_group(group, Signal::KILL));
                    let _ = process.teardown.as_ref().map(Teardown::run);
                    process.exit = Some(Exit::Fault("lost its supervisor, which was killed".into()));
                }
            }
        }
    }

    pub fn ask_to_stop(&self) {
        let _ = protocol::send(&self.supervisor().socket, &Request::Stop, &[]);
    }

    /// Returns when all of its processes have ended.
    pub fn stop(&mut self) -> Exit {
        if self.exit.is_none() {
            self.ask_to_stop();
        }
        loop {
            if let Some(exit) = &self.exit {
                return exit.clone();
            }
            if cancel::insisted() {
                let _ = protocol::send(&self.supervisor().socket, &Request::Kill, &[]);
            }
            Self::wait_any(&mut [self], TICK);
        }
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let is_sound = !matches!(self.stop(), Exit::Fault(_));
        let reusable = self.supervisor.take().filter(|supervisor| is_sound && supervisor.clean().is_ok());
        self.pool.0.lock().unwrap().extend(reusable);
    }
}

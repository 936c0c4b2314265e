//! The process that owns a stage's processes.
//!
//! It is their subreaper, so one that calls `setsid` or is orphaned is still its descendant. It runs one job at a
//! time, which makes every descendant that job's. It holds the job's locks until the last of them has ended.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use camino::Utf8Path;
use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::mask::Masked;
use super::protocol::{self, Event, Exit, Job, Request};
use super::table;
use super::teardown::Teardown;

/// Not `pipe`, so that `pkill pipe` leaves the supervisors to clean up.
pub const NAME: &str = "stage-keeper";

/// For what a finished command leaves behind, such as a `tee` that is still writing.
const LEFTOVER_PATIENCE: Duration = Duration::from_millis(100);
/// From SIGTERM to SIGKILL, when nobody will use what the processes could still write.
const SHORT_GRACE: Duration = Duration::from_secs(2);
/// A process stuck in a driver ignores even SIGKILL. `pipe` then goes on, and the locks stay held here.
const UNKILLABLE: Duration = Duration::from_secs(120);

struct Supervisor {
    socket: UnixStream,
    signals: UnixStream,
    signalled: Arc<AtomicBool>,
    pipe_is_gone: bool,
}

/// `scratch` holds the jobs' `TMPDIR`, and goes with this process.
pub fn main(scratch: &Utf8Path) -> io::Result<()> {
    let _ = rustix::thread::set_name(&std::ffi::CString::new(NAME)?);
    let _ = process::setsid();
    process::set_child_subreaper(Some(process::getpid()))?;
    let (signals, wake) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
        if signal != SIGCHLD {
            signal_hook::flag::register(signal, signalled.clone())?;
        }
        signal_hook::low_level::pipe::register(signal, wake.try_clone()?)?;
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut supervisor = Supervisor { socket, signals, signalled, pipe_is_gone: false };
    while let Ok((request, locks)) = protocol::receive(&supervisor.socket) {
        // Any other request was meant for a job that had just ended.
        let Request::Start(job) = request else { continue };
        supervisor.signalled.store(false, Ordering::Relaxed);
        let (ran, torn_down) = (supervisor.run(&job), job.after.as_ref().map_or(Ok(()), Teardown::run));
        let exit = ran.and_then(|exit| torn_down.map(|()| exit));
        let exit = exit.unwrap_or_else(|error| Exit::Fault(format!("{error:#}")));
        drop(locks);
        let _ = protocol::send(&supervisor.socket, &Event::Ended(exit), &[]);
    }
    pipe_cache::remove_folder(scratch);
    Ok(())
}

/// A stream that must pass through here to have its secrets masked.
struct Relay {
    from: PipeReader,
    to: Masked<File>,
}

#[derive(Default)]
struct Watch {
    exit: Option<Exit>,
    stopping: bool,
    /// The processes that have had SIGTERM. A second one makes many programs abandon their clean-up.
    told: Vec<Pid>,
    /// When the processes that have not had SIGTERM get it.
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
}

impl Watch {
    fn kill_within(&mut self, grace: Duration) {
        let time = Instant::now() + grace;
        self.kill_at = Some(self.kill_at.map_or(time, |earlier| earlier.min(time)));
        self.term_at = self.term_at.map(|later| later.min(time - grace / 2));
    }

    fn begin_to_stop(&mut self, job: &Job, main: Pid, grace: Duration) {
        // An engine takes the death of a worker for a crash. A shell passes no signal on.
        if job.stops_leader_first && !table::is_shell(main.as_raw_pid()) {
            let _ = process::kill_process(main, Signal::TERM);
            (self.told, self.term_at) = (vec![main], Some(Instant::now() + grace / 2));
        } else {
            self.told = descendants().filter(|pid| process::getpgid(Some(*pid)) == Ok(main)).collect();
            let _ = process::kill_process_group(main, Signal::TERM);
        }
    }

    fn tell_the_rest(&mut self) {
        for pid in descendants() {
            if !self.told.contains(&pid) {
                let _ = process::kill_process(pid, Signal::TERM);
                self.told.push(pid);
            }
        }
    }
}

impl Supervisor {
    fn run(&mut self, job: &Job) -> anyhow::Result<Exit> {
        let command = |program: &str, argv: &[String]| {
            let mut command = Command::new(program);
            command.arg0(&argv[0]).args(&argv[1..]).env_clear().envs(&job.env).current_dir(&job.folder);
            command.stdin(Stdio::null()).process_group(0);
            command
        };
        if let Some(program) = job.before.first() {
            let made = command(program, &job.before).output().with_context(|| format!("could not start {program}"))?;
            let complaint = super::mask::text(String::from_utf8_lossy(&made.stderr).trim(), &job.secrets);
            anyhow::ensure!(made.status.success(), "could not be set up: {complaint}");
        }
        let mut relays = Vec::new();
        let mut sink = |path: &Utf8Path| -> anyhow::Result<std::os::fd::OwnedFd> {
            let file = File::options()
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("could not write {path}"))?;
            if job.secrets.is_empty() {
                return Ok(file.into());
            }
            let (from, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&from, true)?;
            relays.push(Relay { from, to: Masked::new(file, &job.secrets) });
            Ok(writer.into())
        };
        let stderr = sink(&job.log)?;
        let stdout = job.stdout.as_deref().map_or_else(|| Ok(stderr.try_clone()?), sink)?;
        let child = command(&job.program, &job.argv).stdout(stdout).stderr(stderr).spawn();
        let main = Pid::from_child(&child.with_context(|| format!("could not start {}", job.argv[0]))?);
        let _ = protocol::send(&self.socket, &Event::Started { pid: main.as_raw_pid() }, &[]);

        let mut log_error = None;
        let exit = self.watch(job, main, &mut relays, &mut log_error);
        // Every writer has ended, so this never waits for a pipe's end.
        for mut relay in relays {
            while relay.pump(&mut log_error) == Some(true) {}
            log_error = log_error.or(relay.to.finish().err());
        }
        log_error.map_or(Ok(exit), |error| Err(error).with_context(|| format!("could not write {}", job.log)))
    }

    fn watch(&mut self, job: &Job, main: Pid, relays: &mut [Relay], log_error: &mut Option<io::Error>) -> Exit {
        let mut watch = Watch::default();
        let mut closed = vec![false; relays.len()];
        loop {
            let timed = watch.term_at.is_some() || watch.kill_at.is_some();
            let mut descriptors = vec![self.signals.as_fd()];
            descriptors.extend((!self.pipe_is_gone).then(|| self.socket.as_fd()));
            descriptors.extend(
                relays.iter().zip(&closed).filter(|(_, closed)| !**closed).map(|(relay, _)| relay.from.as_fd()),
            );
            let ready = protocol::readable(&descriptors, timed.then_some(Duration::from_millis(10)));
            let _ = self.signals.read(&mut [0; 64]);
            for (relay, closed) in relays.iter_mut().zip(&mut closed) {
                *closed = *closed || relay.pump(log_error).is_none();
            }
            let was_running = watch.exit.is_none();
            if !reap(main, &mut watch, job) {
                return watch.exit.unwrap_or(Exit::Killed);
            }
            if let Some(exit) = watch.exit.clone().filter(|_| was_running) {
                let _ = protocol::send(&self.socket, &Event::Exited(exit), &[]);
            }
            let mut grace = self.signalled.swap(false, Ordering::Relaxed).then_some(job.stop_timeout);
            if !self.pipe_is_gone && ready[1] {
                let request = protocol::receive::<Request>(&self.socket);
                self.pipe_is_gone = request.is_err();
                grace = Some(match request {
                    Ok((Request::Kill, _)) => Duration::ZERO,
                    Ok(_) => job.stop_timeout,
                    Err(_) => job.stop_timeout.min(SHORT_GRACE),
                });
            }
            if let Some(grace) = grace {
                watch.kill_within(grace);
                if !std::mem::replace(&mut watch.stopping, true) && watch.exit.is_none() {
                    watch.begin_to_stop(job, main, grace);
                }
            }
            let now = Instant::now();
            if watch.term_at.take_if(|time| *time <= now).is_some() {
                watch.tell_the_rest();
            }
            if let Some(overdue) = watch.kill_at.and_then(|time| now.checked_duration_since(time)) {
                for pid in descendants() {
                    let _ = process::kill_process(pid, Signal::KILL);
                }
                watch.exit.get_or_insert(Exit::Killed);
                if overdue > UNKILLABLE && !std::mem::replace(&mut self.pipe_is_gone, true) {
                    let _ = protocol::send(
                        &self.socket,
                        &Event::Ended(Exit::Fault("left a process that SIGKILL does not end".into())),
                        &[],
                    );
                }
            }
        }
    }
}

/// Collects the processes that have ended, and says whether any is left.
fn reap(main: Pid, watch: &mut Watch, job: &Job) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(None) => return true,
            Ok(Some((pid, status))) if pid == main => {
                let exit = status
                    .exit_status()
                    .map_or_else(|| Exit::Signal(status.terminating_signal().unwrap_or(0)), Exit::Code);
                watch.exit.get_or_insert(exit);
                watch.term_at = Some(Instant::now() + LEFTOVER_PATIENCE);
                if !watch.stopping {
                    watch.kill_within(LEFTOVER_PATIENCE + job.stop_timeout.min(SHORT_GRACE));
                }
            }
            Ok(Some(_)) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return false,
        }
    }
}

fn descendants() -> impl Iterator<Item = Pid> {
    table::descendants(std::process::id() as i32).into_iter().filter_map(Pid::from_raw)
}

impl Relay {
    /// Copies one block, and says whether there was one. `None` once the pipe has closed.
    fn pump(&mut self, log_error: &mut Option<io::Error>) -> Option<bool> {
        let mut block = [0; 64 * 1024];
        match self.from.read(&mut block) {
            Ok(0) => None,
            Ok(length) => {
                *log_error = log_error.take().or(self.to.write_all(&block[..length]).err());
                Some(true)
            }
            Err(_) => Some(false),
        }
    }
}

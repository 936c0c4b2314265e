//! The real `World`: the wall clock, signals, `pipe run` as a child, and the `notify` command.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use camino::Utf8PathBuf;
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use serde_json::Value;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::job::Job;
use super::serve::{Stopped, World};
use super::summary::Summary;

/// A notifier that hangs must not cost the next night.
const NOTIFY_LIMIT: Duration = Duration::from_secs(300);

pub struct System {
    /// Found at the start: once an upgrade has replaced the file, the kernel no longer names it.
    pipe: Utf8PathBuf,
    run_options: Vec<String>,
    signals: Receiver<i32>,
    stopped_by: Option<i32>,
}

impl System {
    pub fn new(run_options: Vec<String>) -> anyhow::Result<Self> {
        let mut incoming = signal_hook::iterator::Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGTERM])?;
        let (sender, signals) = channel();
        std::thread::spawn(move || incoming.forever().try_for_each(|signal| sender.send(signal)));
        Ok(Self { pipe: crate::places::executable().into(), run_options, signals, stopped_by: None })
    }

    /// Waits for any signal, and gives it if it is one to stop.
    fn pause(&mut self, limit: Duration) -> Option<i32> {
        let signal = self.signals.recv_timeout(limit).ok().filter(|signal| *signal != SIGCHLD)?;
        self.stopped_by.get_or_insert(signal);
        Some(signal)
    }

    fn unless_stopped(&self) -> Result<(), Stopped> {
        self.stopped_by.map_or(Ok(()), |signal| Err(Stopped(signal)))
    }

    /// The child has a process group of its own, so that it gets a Ctrl-C once: from here.
    fn supervise(&mut self, command: &mut Command, limit: Option<Duration>) -> std::io::Result<ExitStatus> {
        // SAFETY: prctl is a bare system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let (mut child, start) = (command.process_group(0).spawn()?, Instant::now());
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let relayed = self.pause(Duration::from_secs(1)).and_then(Signal::from_named_raw);
            if let Some(signal) = limit.filter(|limit| start.elapsed() > *limit).map(|_| Signal::KILL).or(relayed) {
                // It fails only if the child has just ended.
                let _ = kill_process_group(Pid::from_child(&child), signal);
            }
        }
    }

    /// The exit code, and the run's record if it got as far as printing one.
    fn run_pipeline(
        &mut self,
        job: &Job,
        deadline: Option<Timestamp>,
        lock: Option<&File>,
    ) -> anyhow::Result<(u8, Value)> {
        let mut stdout = tempfile::tempfile().context("cannot create a temporary file")?;
        let mut command = Command::new(&self.pipe);
        command.args(["run", "--scheduled", "--json"]).args(deadline.map(|deadline| format!("--deadline={deadline}")));
        // As its stdin the run shares the lock, which so lasts until the run has ended even if this process is killed.
        let stdin = lock.map(File::try_clone).transpose()?.map_or(Stdio::null(), Stdio::from);
        command.arg(&job.file).args(&self.run_options).stdin(stdin).stdout(stdout.try_clone()?);
        let status = self.supervise(&mut command, None).with_context(|| format!("cannot run {}", self.pipe))?;
        let mut record = Vec::new();
        stdout.rewind().and_then(|()| stdout.read_to_end(&mut record))?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        Ok((code as u8, serde_json::from_slice(&record).unwrap_or_default()))
    }

    fn notify(&mut self, job: &Job, summary: &Summary) -> anyhow::Result<()> {
        let Some((program, arguments)) = job.notify.as_ref().and_then(|argv| argv.split_first()) else { return Ok(()) };
        // A full disk is a likely cause of the failure, and the temporary folder is often on another.
        let mut spare = None;
        let path = match job.write_state("summary.json", summary) {
            Ok(path) => std::path::absolute(path)?,
            Err(_) => {
                let file = spare.insert(tempfile::NamedTempFile::new()?);
                serde_json::to_writer_pretty(&mut *file, summary)?;
                file.path().to_owned()
            }
        };
        let mut command = Command::new(program);
        command.args(arguments).arg(&path).env("PIPE_SUMMARY", &path).stdin(Stdio::null());
        if let Some(folder) = job.file.parent().filter(|folder| folder.is_dir()) {
            command.current_dir(folder);
        }
        let status =
            self.supervise(&mut command, Some(NOTIFY_LIMIT)).with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} ended with {status}");
        Ok(())
    }
}

impl World for System {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn sleep_until(&mut self, moment: Timestamp) -> Result<(), Stopped> {
        self.pause(moment.duration_since(self.now()).try_into().unwrap_or_default());
        self.unless_stopped()
    }

    fn run(&mut self, job: &Job, deadline: Option<Timestamp>, lock: Option<&File>) -> Result<u8, Stopped> {
        let until = deadline
            .zip(job.timetable.as_ref())
            .map(|(deadline, timetable)| format!(", until {}", timetable.show(deadline)));
        job.say(format!("running{}", until.unwrap_or_default()));
        let ended = self.run_pipeline(job, deadline, lock);
        self.unless_stopped()?;
        let summary = match ended {
            Ok((exit, record)) => Summary::new(job, exit, &record, job.broken.clone()),
            Err(error) => Summary::new(job, 1, &Value::Null, Some(format!("{error:#}"))),
        };
        job.say(summary.headline());
        if summary.exit != 0
            && let Err(error) = self.notify(job, &summary)
        {
            job.say(format!("notify failed: {error:#}"));
        }
        self.unless_stopped().map(|()| summary.exit)
    }
}

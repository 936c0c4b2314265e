//! Running the members of one trial: services, warmups, companions and the lead, and stopping them in reverse.

use std::time::{Duration, Instant};

use camino::Utf8Path;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::key::Keyed;
use super::launch::{Launched, Launcher, Site};
use super::ready::{Readiness, ensure_port_is_free};
use super::receipt::Receipt;
use super::seats::mentions_port;
use crate::pipeline::stage::{Kind, Stage};
use crate::process::table::Seen;
use crate::process::{Exit, Process, Supervisor, TICK, cancel, environment};
use crate::render::{Live, Spec};
use crate::template::Mention;
use crate::ui::Line;
use crate::units;

/// What became of one member.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MemberRun {
    pub started: Option<Timestamp>,
    pub ready: Option<Timestamp>,
    /// When the lead said that it was done with its services.
    pub released: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// A companion's own failure, which does not end the trial.
    pub error: Option<String>,
}

/// Why a trial has no result.
#[derive(Clone, Serialize, Deserialize)]
pub enum Stopped {
    Cancelled,
    /// The first cause, and the member whose log shows it.
    Failed {
        member: usize,
        error: String,
    },
}

impl Stopped {
    pub fn because(member: usize, error: anyhow::Error) -> Self {
        if error.is::<cancel::Cancelled>() {
            Self::Cancelled
        } else {
            Self::Failed { member, error: format!("{error:#}") }
        }
    }
}

pub struct Trial<'a> {
    keyed: &'a Keyed,
    /// With real paths.
    specs: &'a [Spec],
    lives: &'a [Live],
    launcher: &'a Launcher<'a>,
    line: &'a Line<'a>,
    running: Vec<Option<Launched<'a>>>,
    since: Vec<Option<Instant>>,
    seen: Vec<Option<Seen>>,
    runs: Vec<MemberRun>,
}

impl<'a> Trial<'a> {
    /// When this returns, every process has ended and every receipt is written.
    pub fn run(
        keyed: &'a Keyed,
        specs: &'a [Spec],
        lives: &'a [Live],
        launcher: &'a Launcher<'a>,
        line: &'a Line<'a>,
    ) -> (Vec<MemberRun>, Result<(), Stopped>) {
        let count = specs.len();
        let running = std::iter::repeat_with(|| None).take(count).collect();
        let mut trial = Trial {
            keyed,
            specs,
            lives,
            launcher,
            line,
            running,
            since: vec![None; count],
            seen: vec![None; count],
            runs: vec![MemberRun::default(); count],
        };
        let result = trial.start_and_wait();
        let stopped = trial.finish(keyed.unit.trial.lead).and(trial.finish_all_but_the_lead());
        (trial.runs, result.and(stopped))
    }

    fn finish_all_but_the_lead(&mut self) -> Result<(), Stopped> {
        let lead = self.keyed.unit.trial.lead;
        // Companions finish side by side, with the services still up.
        self.running[lead + 1..].iter().flatten().for_each(|companion| companion.process.ask_to_stop());
        let mut stopped = Ok(());
        for member in (lead + 1..self.specs.len()).chain((0..lead).rev()) {
            if self.running[member].is_some() {
                self.line.phase(&format!("stopping {}", self.stage(member).name));
            }
            stopped = stopped.and(self.finish(member));
        }
        stopped
    }

    /// A companion that reads the lead's folder may need it whole when it is told to finish.
    fn may_release(&self, member: usize) -> bool {
        let trial = &self.keyed.unit.trial;
        let lead = trial.members[trial.lead].name;
        let reads_the_lead = |what| matches!(what, Mention::Stage { name, attribute: Some("out" | "log") | None, guard: false } if name == lead);
        let mut of_companions = trial.members[trial.lead + 1..].iter().flat_map(|companion| &companion.mentions);
        member == trial.lead && trial.has_services() && !of_companions.any(|mentioned| reads_the_lead(mentioned.what))
    }

    fn stage(&self, member: usize) -> &'a Stage {
        &self.keyed.unit.trial.members[member]
    }

    fn folder(&self, member: usize) -> &'a Utf8Path {
        Utf8Path::new(&self.lives[member].out).parent().expect("an `out` is in its member's folder")
    }

    fn start_and_wait(&mut self) -> Result<(), Stopped> {
        let lead = self.keyed.unit.trial.lead;
        for member in 0..lead {
            let is_service = self.stage(member).kind == Kind::Service;
            self.line.phase(&format!(
                "{} {}",
                if is_service { "starting" } else { "running" },
                self.stage(member).name
            ));
            self.start(member)?;
            if is_service {
                self.await_ready(member)
            } else {
                self.await_end(member).and_then(|()| self.finish(member))
            }?;
        }
        for member in lead + 1..self.specs.len() {
            match self.start(member).and_then(|()| self.await_ready(member)) {
                Err(Stopped::Failed { member: failed, error }) if failed == member => {
                    self.runs[member].error = Some(error)
                }
                other => other?,
            }
        }
        if self.specs.len() > 1 {
            self.line.phase("running");
        }
        self.start(lead)?;
        self.await_end(lead)
    }

    fn start(&mut self, member: usize) -> Result<(), Stopped> {
        self.watch(Duration::ZERO)?;
        (self.runs[member].started, self.since[member]) = (Some(Timestamp::now()), Some(Instant::now()));
        self.launch(member).map_err(|error| Stopped::because(member, error))
    }

    fn launch(&mut self, member: usize) -> anyhow::Result<()> {
        let (spec, live, stage, context) =
            (&self.specs[member], &self.lives[member], self.stage(member), self.launcher.context);
        let (out, log) = (Utf8Path::new(&live.out), Utf8Path::new(&live.log));
        self.line.log_is_at(&self.keyed.unit.id_of(stage), log);
        let Some(command) = &spec.run else {
            let mut said = String::new();
            let was_used = context.used_urls.lock().unwrap().contains(&live.url);
            if let Some(between) = spec.between.as_ref().filter(|_| was_used) {
                self.line.phase(&format!("preparing {} for the next trial", stage.name));
                let site = Site { folder: Some(out), ..Site::default() };
                said = self
                    .launcher
                    .ask(between, spec, site, spec.timeout.unwrap_or(Duration::MAX))
                    .map_err(|error| error.context("its `between`"))?;
            }
            return Ok(std::fs::write(log, said)?);
        };
        spec.port
            .or(spec.url_port().filter(|port| u32::from(*port) != live.port))
            .map_or(Ok(()), ensure_port_is_free)?;
        // A sampler watches GPUs that it does not lease.
        let gpus = (stage.kind != Kind::Companion || spec.gpus > 0).then_some(&live.gpus[..]);
        let (image_id, is_service) = (self.keyed.findings.image_id(member), stage.kind == Kind::Service);
        let site = Site { folder: Some(out), log: Some(log), gpus, image_id, is_service };
        self.running[member] = Some(self.launcher.start(command, spec, site)?);
        Ok(())
    }

    /// Waits at most `limit` for news. Fails if the run is cancelled or a service has ended.
    fn watch(&mut self, limit: Duration) -> Result<(), Stopped> {
        let mut processes: Vec<_> = self.running.iter_mut().flatten().map(|launched| &mut launched.process).collect();
        if !processes.is_empty() || !limit.is_zero() {
            Process::wait_any(&mut processes, limit);
        }
        let services =
            || self.running.iter().enumerate().filter(|(member, _)| self.stage(*member).kind == Kind::Service);
        for (member, _) in services().filter(|(_, launched)| launched.is_some()) {
            self.ensure_in_time(member)?;
        }
        match services().find_map(|(member, launched)| Some((member, launched.as_ref()?.process.command_exit()?))) {
            // A batch system signals every process of a job at once.
            _ if cancel::requested() => Err(Stopped::Cancelled),
            Some((member, Exit::Fault(error))) => Err(Stopped::Failed { member, error: error.clone() }),
            Some((member, exit)) => {
                let when = if self.runs[member].ready.is_some() { "during its trial" } else { "before it was ready" };
                Err(Stopped::Failed { member, error: format!("{exit} {when}") })
            }
            None => Ok(()),
        }
    }

    fn ensure_in_time(&self, member: usize) -> Result<(), Stopped> {
        match self.specs[member].timeout.zip(self.since[member]).filter(|(limit, since)| since.elapsed() > *limit) {
            Some((limit, _)) => Err(Stopped::Failed {
                member,
                error: format!("timed out after {}", units::duration(limit.as_secs_f64())),
            }),
            None => Ok(()),
        }
    }

    fn exit(&self, member: usize) -> Option<&Exit> {
        self.running[member].as_ref()?.process.exit()
    }

    fn await_ready(&mut self, member: usize) -> Result<(), Stopped> {
        let (spec, stage) = (&self.specs[member], self.stage(member));
        let has_port = spec.url.is_some() || spec.port.is_some() || mentions_port(stage);
        let mut readiness = Readiness::new(spec, &self.lives[member], stage.kind == Kind::Service && has_port);
        let start = Instant::now();
        // Someone else's service is up or it is not, unless its `ready` says to wait.
        let limit = if spec.is_external() && spec.ready.is_none() { Duration::ZERO } else { readiness.timeout() };
        let failed = |error| Err(Stopped::Failed { member, error });
        while !readiness.holds(self.launcher) {
            if let Some(exit) = self.exit(member) {
                return failed(format!("{exit} before it was ready"));
            }
            if start.elapsed() >= limit {
                return failed(format!(
                    "was not ready after {}: {}",
                    units::duration(start.elapsed().as_secs_f64()),
                    readiness.last
                ));
            }
            // A server that is ready is idle, so look often; but a slow start need not be asked a hundred times a second.
            self.watch((start.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_millis(200)))?;
        }
        self.runs[member].ready = Some(Timestamp::now());
        while self.running[member]
            .as_ref()
            .is_some_and(|launched| launched.process.pid().is_none() && launched.process.exit().is_none())
        {
            self.watch(TICK)?;
        }
        if let Some(launched) = self.running[member].as_ref().filter(|_| stage.kind == Kind::Service) {
            let owner = readiness.owner(launched).map_err(|error| Stopped::because(member, error))?;
            self.seen[member] = owner.and_then(|pid| launched.observe(pid));
        }
        Ok(())
    }

    fn await_end(&mut self, member: usize) -> Result<(), Stopped> {
        let mut looked = Instant::now();
        let supervisor = self.running[member].as_ref().map(|launched| launched.process.supervisor());
        let progress = supervisor.map(Supervisor::progress_file);
        let mut release = supervisor.filter(|_| self.may_release(member)).map(Supervisor::release_file);
        loop {
            let watched = self.watch(TICK);
            match (self.exit(member), watched) {
                // What has finished is kept, even if the run was cancelled in that instant.
                (Some(Exit::Code(0)), Ok(()) | Err(Stopped::Cancelled)) => return Ok(()),
                (_, Err(stopped)) => return Err(stopped),
                (Some(exit), _) => {
                    let error = exit.to_string();
                    // A client often notices that its server has died before that server's last process has gone.
                    if member > 0 {
                        (0..6).try_for_each(|_| self.watch(TICK))?;
                    }
                    return Err(Stopped::Failed { member, error });
                }
                (None, _) => {}
            }
            self.ensure_in_time(member)?;
            if release.take_if(|file| file.exists()).is_some() {
                self.runs[member].released = Some(Timestamp::now());
                self.finish_all_but_the_lead()?;
                self.line.phase("finishing");
            }
            if let Some(path) = progress.as_ref().filter(|_| looked.elapsed() > Duration::from_millis(250)) {
                looked = Instant::now();
                self.line.follow(path, &self.launcher.secrets);
            }
        }
    }

    /// Stops a member that was started, and writes its receipt.
    fn finish(&mut self, member: usize) -> Result<(), Stopped> {
        let Some(started) = self.runs[member].started.filter(|_| self.runs[member].ended.is_none()) else {
            return Ok(());
        };
        let (spec, stage, context) = (&self.specs[member], self.stage(member), self.launcher.context);
        let ended_itself =
            self.running[member].as_ref().is_some_and(|launched| launched.process.command_exit().is_some());
        let mut launched = self.running[member].take();
        let exit = launched.as_mut().map(|launched| launched.process.stop());
        if let (Some(Exit::Fault(fault)), Kind::Service, false) = (&exit, stage.kind, ended_itself) {
            context.progress.say(&format!("warning: {} {fault}", stage.name));
        }
        let (ended, run) = (Timestamp::now(), &mut self.runs[member]);
        run.ended = Some(ended);
        if let Some(exit) = exit.as_ref().filter(|exit| {
            stage.kind == Kind::Companion && !exit.is_success() && (ended_itself || !exit.is_by_sigterm())
        }) {
            run.error.get_or_insert(exit.to_string());
        }
        let (argv, env) = launched.map(|launched| (launched.argv, launched.env)).unwrap_or_default();
        let findings = &self.keyed.findings;
        let receipt = Receipt {
            format: Receipt::FORMAT,
            stage: stage.name,
            process: self.seen[member].take(),
            image: spec
                .container
                .as_ref()
                .zip(findings.image_id(member))
                .map(|(container, id)| json!({ "name": container.image, "id": id })),
            probes: findings
                .probes(member)
                .map(|(command, output)| json!({ "command": command.text(), "output": output }))
                .collect(),
            facts: &spec.receipt,
            gpus: &self.lives[member].gpus,
            url: (stage.kind == Kind::Service).then(|| self.lives[member].url.clone()),
            host: (self.keyed.unit.measures() || self.specs.len() > 1 || spec.gpus > 0).then(|| context.host()),
            ready: run.ready,
            exit: exit.as_ref().map(Receipt::exit),
            argv,
            env,
            declared_env: environment::passed(spec).map(|(name, _)| name).chain(spec.env.keys().cloned()).collect(),
            started,
            ended,
        };
        let secret_names: Vec<_> = environment::secrets(spec).map(|(name, _)| name).collect();
        receipt
            .write(self.folder(member), &secret_names, &self.launcher.secrets)
            .map_err(|error| Stopped::because(member, error))
    }
}

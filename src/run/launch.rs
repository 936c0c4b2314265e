//! Starting one command of a stage: its environment, its container, its supervisor.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use camino::{Utf8Path, Utf8PathBuf};

use super::Context;
use crate::host::gpu::{Inventory, Vendor};
use crate::process::container::{self, Launch, Mount};
use crate::process::environment::{self, Variables};
use crate::process::table::{self, Seen};
use crate::process::{Exit, Job, Process, TICK, cancel, secret};
use crate::render::{BASH, Command, Container, Dep, Read, Spec, Upstream};

/// Linux refuses a longer argument, so a longer script is passed as a file.
const LONGEST_ARGUMENT: usize = 128 * 1024 - 1;
/// These name the host's files, and the image has its own.
const HOST_ONLY: &[&str] = &[
    "PATH",
    "SHELL",
    "XDG_*",
    "SSL_CERT_*",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "SSH_AUTH_SOCK",
];

/// What the commands of one unit share.
pub struct Launcher<'a> {
    pub context: &'a Context,
    pub upstream: &'a Upstream,
    pub reads: &'a [Read],
    /// Of every member, since a server may log its client's key.
    pub secrets: Vec<String>,
    pub locks: Vec<BorrowedFd<'a>>,
    pub attempt: Option<&'a Utf8Path>,
}

/// Where and how one command runs.
#[derive(Default)]
pub struct Site<'a> {
    /// By default a private temporary folder.
    pub folder: Option<&'a Utf8Path>,
    /// By default stdout and stderr are kept apart, for [`Launcher::ask`].
    pub log: Option<&'a Utf8Path>,
    /// `None` leaves every GPU visible.
    pub gpus: Option<&'a [String]>,
    pub image_id: Option<&'a str>,
    pub is_service: bool,
}

pub struct Launched<'a> {
    pub process: Process<'a>,
    pub argv: Vec<String>,
    pub env: Variables,
    pub confinement: Confinement,
}

impl Launched<'_> {
    /// One of its processes, for the receipt.
    pub fn observe(&self, pid: i32) -> Option<Seen> {
        let mut seen = table::observe(pid)?;
        // Only root may read the environment of root's process.
        if let (Confinement::Docker(name), true) = (&self.confinement, seen.env.is_empty()) {
            seen.env = container::environment_of(name).unwrap_or_default();
        }
        Some(seen)
    }
}

pub enum Confinement {
    None,
    /// With the container's name.
    Docker(String),
    /// Its processes are Slurm's children, and cannot be told from others.
    SlurmStep,
}

impl<'a> Launcher<'a> {
    pub fn new(context: &'a Context, upstream: &'a Upstream, reads: &'a [Read], specs: &[Spec]) -> Self {
        let secrets = specs.iter().flat_map(secret::values).collect();
        Self { context, upstream, reads, secrets, locks: Vec::new(), attempt: None }
    }

    pub fn start(&self, command: &Command, spec: &Spec, site: Site) -> anyhow::Result<Launched<'a>> {
        for read in self.reads {
            if let Read::Shared(path) = read {
                std::fs::create_dir_all(path).with_context(crate::places::cache_advice)?;
            }
        }
        let supervisor = self.context.pool.take()?;
        let scratch = supervisor.scratch();
        let contained = spec.container.as_ref().zip(site.image_id);
        let vendor = if site.gpus.is_some_and(|gpus| !gpus.is_empty()) {
            self.context.inventory().vendor
        } else {
            Vendor::Nvidia
        };

        let mut env = environment::base().clone();
        if let Some((container, _)) = contained {
            self.fit_to_image(&mut env, container, &supervisor.tmpdir());
        }
        if site.gpus == Some(&[]) {
            env.extend(["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].map(|name| (name.into(), String::new())));
        }
        // Before the lease and the private folders, which no `PREFIX_*` may undo.
        env.extend(environment::passed(spec));
        if let Some(gpus) = site.gpus.filter(|gpus| !gpus.is_empty()) {
            env.extend(Inventory::visibility(vendor, gpus));
            if contained.is_some() && vendor == Vendor::Nvidia && !self.context.on_slurm() {
                // Docker gives the container only the leased devices, numbered from 0.
                env.remove("CUDA_VISIBLE_DEVICES");
            }
        }
        // A `pipe` that this stage starts inherits its hold by taking its locks in a folder of its own.
        let private = [
            ("TMPDIR", supervisor.tmpdir()),
            ("PIPE_PROGRESS", supervisor.progress_file()),
            ("PIPE_RELEASE", supervisor.release_file()),
            ("PIPE_HOST_DIR", scratch.join("host")),
        ];
        env.extend(private.map(|(name, path)| (name.to_owned(), path.into_string())));
        env.extend(spec.env.clone().into_iter().chain(environment::secrets(spec)));

        let argv = match command {
            Command::Script(script) if script.len() > LONGEST_ARGUMENT => {
                let path = self
                    .attempt
                    .unwrap_or(scratch)
                    .join(format!("script-{}.sh", pipe_cache::Digest::of(script).short()));
                std::fs::write(&path, script).with_context(|| format!("cannot write {path}"))?;
                BASH.iter().map(|word| word.to_string()).chain([path.into_string()]).collect()
            }
            command => command.argv(),
        };
        let mut job = Job {
            argv: argv.clone(),
            env: env.clone(),
            folder: site.folder.map_or_else(|| supervisor.tmpdir(), Into::into),
            log: site.log.map_or_else(|| scratch.join("stderr"), Into::into),
            stdout: site.log.is_none().then(|| scratch.join("stdout")),
            secrets: self.secrets.clone(),
            stop_timeout: spec.stop_timeout(),
            stops_leader_first: site.is_service,
            ..Job::default()
        };
        let mut confinement = Confinement::None;
        if let Some((container, image_id)) = contained {
            let (mounts, secret_names) =
                (self.mounts(scratch, &job.folder), environment::secrets(spec).map(|(name, _)| name).collect());
            let launch =
                Launch { container, image_id, mounts, gpus: site.gpus.unwrap_or_default(), vendor, secret_names };
            confinement = if self.context.on_slurm() {
                let placement = self.context.cluster.as_ref().map(|cluster| cluster.placement());
                crate::slurm::pyxis::contain(&mut job, launch, placement).map(|()| Confinement::SlurmStep)?
            } else {
                Confinement::Docker(container::contain(&mut job, launch)?)
            };
        } else {
            let missing = || format!("could not start {}: it is not on the PATH", argv[0]);
            job.program = environment::find_program(&argv[0], &env["PATH"]).with_context(missing)?;
        }
        tracing::debug!(?argv, folder = %job.folder, "starting");
        Ok(Launched { process: supervisor.start(job, &self.locks, &self.context.pool)?, argv, env, confinement })
    }

    /// Changes those of the fixed variables that would mislead a program in the image.
    fn fit_to_image(&self, env: &mut Variables, container: &Container, tmpdir: &Utf8Path) {
        env.retain(|name, _| !HOST_ONLY.iter().any(|pattern| environment::matches(pattern, name)));
        env.insert(crate::domain::MODEL_CODE_FOLDER.into(), tmpdir.join("modules").into());
        if !container.as_root {
            env.insert("HOME".into(), tmpdir.to_string());
            // The image knows no user with the caller's id, and Python asks for a name.
            env.entry("USER".into()).or_insert_with(|| "pipe".into());
        } else if self.context.on_slurm() {
            env.insert("HOME".into(), tmpdir.to_string());
        } else {
            // An image keeps prebuilt kernels and tools in its own home.
            env.retain(|name, _| !["HOME", "USER", "LOGNAME"].contains(&name.as_str()));
        }
    }

    /// All that the unit mentions.
    fn mounts(&self, scratch: &Utf8Path, folder: &Utf8Path) -> Vec<Mount> {
        let mut paths: Vec<(Utf8PathBuf, bool)> = vec![(scratch.into(), true)];
        paths.extend(self.attempt.map(|attempt| (attempt.into(), true)));
        if !paths.iter().any(|(path, _)| folder.starts_with(path)) {
            paths.push((folder.into(), false));
        }
        for read in self.reads {
            match read {
                Read::File(path) => paths.push((path.clone(), false)),
                Read::Shared(path) => paths.push((path.clone(), true)),
                Read::Executable => paths.push((crate::places::executable().into(), false)),
                Read::Out(_) | Read::Record(_) => {}
            }
        }
        for dep in self.upstream.values() {
            if let Dep::Made(made) = dep {
                let hits = self
                    .context
                    .store
                    .targets(&made.hit)
                    .into_iter()
                    .flatten()
                    .map(|target| target.attempt)
                    .chain([made.hit.attempt]);
                paths.extend(hits.map(|attempt| (self.context.store.attempt(attempt), false)));
            }
        }
        paths.sort();
        paths.dedup_by(|later, earlier| later.0 == earlier.0);
        paths.into_iter().map(|(path, writable)| Mount { path, writable }).collect()
    }

    /// Runs a quick command to its end. Gives its stdout, or its stderr if that is all it wrote.
    pub fn ask(&self, command: &Command, spec: &Spec, site: Site, limit: Duration) -> anyhow::Result<String> {
        const MOST_BYTES: u64 = 1 << 20;
        let (mut process, start) = (self.start(command, spec, site)?.process, Instant::now());
        while process.exit().is_none() {
            if cancel::requested() {
                return Err(cancel::Cancelled.into());
            }
            anyhow::ensure!(
                start.elapsed() < limit,
                "did not end within {}",
                crate::units::duration(limit.as_secs_f64())
            );
            Process::wait_any(&mut [&mut process], TICK);
        }
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| process.supervisor().scratch().join(name));
        match process.stop() {
            Exit::Code(0) => {
                let path = if stdout.metadata().is_ok_and(|metadata| metadata.len() > 0) { stdout } else { stderr };
                anyhow::ensure!(
                    path.metadata().map_or(0, |metadata| metadata.len()) <= MOST_BYTES,
                    "printed more than the limit of 1 MiB"
                );
                Ok(String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).trim().to_owned())
            }
            exit => {
                let said = [stdout, stderr].map(|path| crate::results::log::tail(&path, 10)).join("\n");
                anyhow::bail!("{exit}{}{}", if said.trim().is_empty() { "" } else { ":\n" }, said.trim())
            }
        }
    }
}

//! Running a job in Docker.
//!
//! The container is made by the supervisor's `before` step and removed by its `after` step, so it goes even when
//! `pipe` is killed.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Context;
use camino::Utf8PathBuf;

use super::environment::{self, Variables, find_program};
use super::secret;
use super::teardown::{Teardown, Writable};
use super::{Job, ask};
use crate::host::gpu::Vendor;
use crate::render::Container;

/// A path that is the same inside and outside.
pub struct Mount {
    pub path: Utf8PathBuf,
    pub writable: bool,
}

/// One of a stage's own `mounts`.
struct OwnMount<'a> {
    source: &'a str,
    target: &'a str,
    read_only: bool,
}

fn own_mounts(container: &Container) -> impl Iterator<Item = OwnMount<'_>> {
    container.mounts.iter().map(|mount| {
        let parts: Vec<_> = mount.split(':').collect();
        OwnMount { source: parts[0], target: parts.get(1).unwrap_or(&parts[0]), read_only: parts.get(2) == Some(&"ro") }
    })
}

pub struct Launch<'a> {
    pub container: &'a Container,
    pub image_id: &'a str,
    pub mounts: Vec<Mount>,
    pub gpus: &'a [String],
    pub vendor: Vendor,
    /// These reach the container through the client's environment, and so are in no argv.
    pub secret_names: Vec<String>,
}

/// `None` if the image is not on this host.
pub fn local_image_id(image: &str) -> anyhow::Result<Option<String>> {
    match ask("docker", ["image", "inspect", "--format", "{{.Id}}", "--", image]) {
        Err(error) if error.to_string().to_lowercase().contains("no such image") => Ok(None),
        found => found.map(Some),
    }
}

pub fn main_pid(name: &str) -> Option<i32> {
    ask("docker", ["inspect", "--format", "{{.State.Pid}}", name]).ok()?.parse().ok().filter(|pid| *pid > 0)
}

/// The variables that a container was started with, its image's among them.
pub fn environment_of(name: &str) -> Option<Variables> {
    let listed = ask("docker", ["inspect", "--format", "{{json .Config.Env}}", name]).ok()?;
    Some(environment::from_assignments(&serde_json::from_str::<Vec<String>>(&listed).ok()?))
}

/// What the `docker` client needs to find its daemon and its credentials.
pub fn client_environment() -> Variables {
    environment::base().clone().into_iter().chain(environment::matching(["DOCKER_*", "XDG_RUNTIME_DIR"])).collect()
}

/// Turns a job into one that runs the same command in a container, and returns the container's name.
pub fn contain(job: &mut Job, launch: Launch) -> anyhow::Result<String> {
    let docker = find_program("docker", &environment::base()["PATH"]).context("`docker` is not on the PATH")?;
    let name = format!("pipe-{}", pipe_cache::AttemptId::random());
    let mut create: Vec<String> = [&docker, "create", "--name", &name, "--init", "--network=host", "--log-driver=none"]
        .into_iter()
        .chain(["--workdir", job.folder.as_str(), "--entrypoint", &job.argv[0]])
        .map(str::to_owned)
        .chain(if launch.container.as_root { root_options(launch.image_id)? } else { caller_options() })
        .chain(gpu_options(launch.gpus, launch.vendor))
        .collect();
    // Docker refuses two mounts at one place, and the stage's own wins.
    let is_free = |mount: &&Mount| own_mounts(launch.container).all(|own| mount.path != own.target);
    for Mount { path, writable } in launch.mounts.iter().filter(is_free) {
        create.push(bind(path.as_str(), path.as_str(), !writable));
    }
    create.extend(own_mounts(launch.container).map(|mount| bind(mount.source, mount.target, mount.read_only)));
    let mut client = client_environment();
    for (variable, value) in std::mem::take(&mut job.env) {
        if launch.secret_names.contains(&variable) || secret::redacted(&variable, &value, &job.secrets) != value {
            create.push(format!("--env={variable}"));
            client.insert(variable, value);
        } else {
            create.push(format!("--env={variable}={value}"));
        }
    }
    create.extend(launch.container.args.iter().cloned().chain([launch.image_id.to_owned()]).chain(job.argv.drain(1..)));
    job.argv = [&docker, "start", "--attach", &name].map(str::to_owned).into();
    job.after = Some(Teardown::new(&docker, &name, launch.image_id, writable_by_root(&launch)));
    (job.before, job.env, job.program) = (create, client, docker);
    Ok(name)
}

fn writable_by_root(launch: &Launch) -> Vec<Writable> {
    let pipes = launch.mounts.iter().filter(|mount| mount.writable).map(|mount| Writable::Pipes(mount.path.clone()));
    let users = own_mounts(launch.container).filter(|mount| !mount.read_only);
    let all = pipes.chain(users.map(|mount| Writable::Users(mount.source.into())));
    if launch.container.as_root && !rustix::process::getuid().is_root() { all.collect() } else { Vec::new() }
}

fn caller_options() -> Vec<String> {
    let user = format!("--user={}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    [user, "--ipc=host".into()].into_iter().chain(group_options()).collect()
}

/// A shared model is often readable only by a group, and on NFS that holds for root too.
fn group_options() -> impl Iterator<Item = String> {
    rustix::process::getgroups().into_iter().flatten().map(|group| format!("--group-add={}", group.as_raw()))
}

/// What vendors' images expect, as far as the daemon can grant it. Fails if the image could not hand its files back.
fn root_options(image_id: &str) -> anyhow::Result<Vec<String>> {
    static BY_IMAGE: Mutex<BTreeMap<String, Vec<String>>> = Mutex::new(BTreeMap::new());
    let mut by_image = BY_IMAGE.lock().unwrap();
    if let Some(options) = by_image.get(image_id) {
        return Ok(options.clone());
    }
    // In the host's /dev/shm, what a killed server leaves would be root's for good.
    let memory = rustix::system::sysinfo();
    let shared_memory = format!("--shm-size={}", memory.totalram * u64::from(memory.mem_unit));
    let needed = ["--user=0:0", "--cap-add=SYS_NICE", "--cap-add=IPC_LOCK", &shared_memory].map(String::from);
    let with_groups: Vec<_> = needed.iter().cloned().chain(group_options()).collect();
    let with_all = [with_groups.clone(), vec!["--ulimit=memlock=-1".into()]].concat();
    // A daemon that is rootless or itself contained cannot raise the limit, and a rootless one knows no host groups.
    let tried = |options: Vec<String>| {
        let run = ["run", "--rm", "--network=none", "--entrypoint=chown"].into_iter();
        ask("docker", run.chain(options.iter().map(String::as_str)).chain([image_id, "--version"])).map(|_| options)
    };
    let options = tried(with_all).or_else(|_| tried(with_groups)).or_else(|_| tried(needed.into())).context(
        "cannot run as root, since the image needs GNU chown to hand its files back; set container.user = \"caller\"",
    )?;
    Ok(by_image.entry(image_id.into()).or_insert(options).clone())
}

/// Unlike `--volume`, this fails on a missing source rather than making it as root. Its fields are CSV.
pub(super) fn bind(source: &str, target: &str, read_only: bool) -> String {
    let [source, target] = [source, target].map(|path| path.replace('"', "\"\""));
    format!("--mount=type=bind,\"source={source}\",\"target={target}\"{}", if read_only { ",readonly" } else { "" })
}

fn gpu_options(gpus: &[String], vendor: Vendor) -> Vec<String> {
    match vendor {
        // CUDA images ask for every GPU, which a daemon whose default runtime is NVIDIA's grants.
        _ if gpus.is_empty() => vec!["--env=NVIDIA_VISIBLE_DEVICES=void".into()],
        // The inner quotes keep the commas from splitting the option's own CSV.
        Vendor::Nvidia => vec![format!("--gpus=\"device={}\"", gpus.join(","))],
        Vendor::Amd => {
            use std::os::unix::fs::MetadataExt;
            // Group names differ between host and image; the ids that own the devices do not.
            let devices = std::fs::read_dir("/dev/dri")
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .chain(["/dev/kfd".into()]);
            let groups: std::collections::BTreeSet<_> =
                devices.filter_map(|path| Some(path.metadata().ok()?.gid())).filter(|id| *id != 0).collect();
            let fixed =
                ["--device=/dev/kfd", "--device=/dev/dri", "--cap-add=SYS_PTRACE", "--security-opt=seccomp=unconfined"];
            fixed
                .into_iter()
                .map(str::to_owned)
                .chain(groups.into_iter().map(|id| format!("--group-add={id}")))
                .collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_leased_gpus_are_requested() {
        let leased = ["2".to_owned(), "3".to_owned()];
        assert_eq!(gpu_options(&leased, Vendor::Nvidia), ["--gpus=\"device=2,3\""]);
        assert!(
            gpu_options(&leased, Vendor::Amd).starts_with(&["--device=/dev/kfd".into(), "--device=/dev/dri".into()])
        );
        assert_eq!(gpu_options(&[], Vendor::Amd), ["--env=NVIDIA_VISIBLE_DEVICES=void"]);
    }
}

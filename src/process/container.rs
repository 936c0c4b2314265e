//! Running a job in Docker.
//!
//! The container is made by the supervisor's `before` step and removed by its `after` step, so it goes even when
//! `pipe` is killed. It runs as the caller, so it leaves no file that the caller cannot remove.

use anyhow::Context;
use camino::Utf8PathBuf;

use super::environment::{self, Variables, find_program};
use super::secret;
use super::{Job, ask};
use crate::host::gpu::Vendor;
use crate::render::Container;

/// A path that is the same inside and outside.
pub struct Mount {
    pub path: Utf8PathBuf,
    pub writable: bool,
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

/// What the `docker` client needs to find its daemon and its credentials.
pub fn client_environment() -> Variables {
    environment::base().clone().into_iter().chain(environment::matching(["DOCKER_*", "XDG_RUNTIME_DIR"])).collect()
}

/// Turns a job into one that runs the same command in a container, and returns the container's name.
pub fn contain(job: &mut Job, launch: Launch) -> anyhow::Result<String> {
    let docker = find_program("docker", &environment::base()["PATH"]).context("`docker` is not on the PATH")?;
    let name = format!("pipe-{}", pipe_cache::AttemptId::random());
    let user = format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let mut create: Vec<String> =
        [&docker, "create", "--name", &name, "--init", "--network=host", "--ipc=host", "--log-driver=none"]
            .into_iter()
            .chain(["--user", &user, "--workdir", job.folder.as_str(), "--entrypoint", &job.argv[0]])
            .map(str::to_owned)
            .chain(gpu_options(launch.gpus, launch.vendor))
            .collect();
    // Docker refuses two mounts at one place, and the stage's own wins.
    let taken: Vec<&str> =
        launch.container.mounts.iter().map(|mount| mount.split(':').nth(1).unwrap_or(mount)).collect();
    for Mount { path, writable } in launch.mounts.iter().filter(|mount| !taken.contains(&mount.path.as_str())) {
        create.push(format!("--mount={}", bind(path.as_str(), path.as_str(), !writable)));
    }
    for mount in &launch.container.mounts {
        let parts: Vec<_> = mount.split(':').collect();
        create.push(format!(
            "--mount={}",
            bind(parts[0], parts.get(1).unwrap_or(&parts[0]), parts.get(2) == Some(&"ro"))
        ));
    }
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
    let docker_command = |words: &[&str]| {
        std::iter::once(&*docker).chain(words.iter().copied()).chain([&*name]).map(str::to_owned).collect()
    };
    job.argv = docker_command(&["start", "--attach"]);
    job.after = docker_command(&["rm", "--force", "--volumes"]);
    (job.before, job.env, job.program) = (create, client, docker);
    Ok(name)
}

/// Unlike `--volume`, this fails on a missing source rather than making it as root. Its fields are CSV.
fn bind(source: &str, target: &str, read_only: bool) -> String {
    let [source, target] = [source, target].map(|path| path.replace('"', "\"\""));
    format!("type=bind,\"source={source}\",\"target={target}\"{}", if read_only { ",readonly" } else { "" })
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

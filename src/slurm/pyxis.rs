//! Running a job's command in a squashfs image, through Pyxis's options for `srun`.

use anyhow::Context as _;
use camino::Utf8PathBuf;
use pipe_cache::Tree;

use crate::process::Job;
use crate::process::container::Launch;
use crate::process::environment::{self, find_program};
use crate::run::Context;

fn image_path(image: &str) -> Utf8PathBuf {
    crate::places::current_folder().join(image)
}

pub fn image_id(context: &Context, image: &str) -> anyhow::Result<String> {
    let path = image_path(image);
    anyhow::ensure!(
        path.is_file(),
        "on Slurm an image is a squashfs file, and {path} is none; make one with `enroot import docker://{image}`"
    );
    Ok(format!("blake3:{}", Tree::of_input(&path, &context.memo, &[])?.items[0].digest))
}

/// `placement` is for a command outside a job, which `srun` must first find a node for.
pub fn contain(job: &mut Job, launch: Launch, placement: Option<Vec<String>>) -> anyhow::Result<()> {
    // Outside a job, this host's temporary folders are not the node's.
    let own = launch.mounts.iter().filter(|mount| placement.is_none() || !job.folder.starts_with(&mount.path));
    let own = own.map(|mount| format!("{0}:{0}{1}", mount.path, if mount.writable { "" } else { ":ro" }));
    let asked = launch
        .container
        .mounts
        .iter()
        .map(|mount| if mount.contains(':') { mount.clone() } else { format!("{mount}:{mount}") });
    let mounts: Vec<_> = own.chain(asked).collect();
    if let Some(mount) = mounts.iter().find(|mount| mount.contains(',')) {
        anyhow::bail!("Pyxis cannot mount a path with a comma: {mount}");
    }
    let in_job = vec!["--overlap".to_owned(), format!("--container-workdir={}", job.folder)];
    let mut srun =
        vec!["srun".to_owned(), "--nodes=1".into(), "--ntasks=1".into(), "--unbuffered".into(), "--export=ALL".into()];
    srun.extend(placement.unwrap_or(in_job));
    srun.push(format!("--container-image={}", image_path(&launch.container.image)));
    srun.extend(["--no-container-entrypoint", "--no-container-mount-home"].map(String::from));
    // This root is the caller under another name, so it leaves no file to hand back.
    let user: &[&str] = match launch.container.as_root {
        true => &["--container-remap-root", "--container-writable"],
        false => &["--no-container-remap-root"],
    };
    srun.extend(user.iter().map(|option| option.to_string()));
    srun.extend((!mounts.is_empty()).then(|| format!("--container-mounts={}", mounts.join(","))));
    // Without this, a variable that the image also sets keeps the image's value.
    srun.push(format!("--container-env={}", job.env.keys().map(String::as_str).collect::<Vec<_>>().join(",")));
    srun.extend(launch.container.args.iter().cloned());
    // A step is shown all of its job's GPUs, whatever `srun` was shown.
    let visible = job
        .env
        .iter()
        .filter(|(name, _)| name.ends_with("_VISIBLE_DEVICES"))
        .map(|(name, value)| format!("{name}={value}"));
    job.argv = srun.into_iter().chain(["env".into()]).chain(visible).chain(job.argv.drain(..)).collect();
    job.env.extend(environment::matching(["SLURM_*"]));
    job.env.entry("PATH".into()).or_insert_with(|| environment::base()["PATH"].clone());
    job.program = find_program("srun", &environment::base()["PATH"]).context("`srun` is not on the PATH")?;
    Ok(())
}

//! A server in an image that expects root, started by a user who is not.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::support::docker::Image;
use crate::support::processes::Background;
use crate::support::serving::{receipt, stand_in_engines};
use crate::support::{PIPE, Project, eventually};

const NOBODY: u32 = 65534;

/// What FlashInfer, transformers, Triton and NCCL write as an engine starts, some of it for root's eyes only.
const WRITES: &str = r#"
import os, pathlib, tempfile
home = pathlib.Path.home()
hub = pathlib.Path(os.environ.get("HF_HOME", home / ".cache/huggingface"))
for folder in [pathlib.Path(__file__).parent / "cubins", hub / "modules", pathlib.Path("traces/rank_0"), pathlib.Path("/data/users/me/kernels")]:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.mkstemp(dir=tempfile.mkdtemp(dir=folder))
tempfile.mkstemp(dir=tempfile.mkdtemp())
pathlib.Path("/dev/shm/$SCRATCH".replace("/tmp/", "/")).touch()
os.nice(-1)
"#;

/// The first stage stands for a download, which this user has no Python for.
const PIPELINE: &str = r#"
extends = "builtin:parts/server"
params = { engine = "vllm", run_mode = "docker", image = "IMAGE", mounts = ["$SCRATCH/data:/data"], wait = 0 }
[stages]
model.run = """mkdir snapshot; echo '{"revision": "r", "mount": ""}' > data.json"""
warmup.when = false
measure = { kind = "measure", needs = ["server"], run = "touch $SCRATCH/running; sleep {{ params.wait }}" }
"#;

struct AsNobody {
    project: Project,
    image: Image,
}

impl AsNobody {
    fn new() -> Self {
        let project = Project::empty();
        stand_in_engines(&project);
        let server = "engines/vllm/entrypoints/cli/main.py";
        project.write(server, &[WRITES, &project.read(server)].concat());
        let image = Image::with_engines(&project);
        project.write("p.toml", &PIPELINE.replace("IMAGE", &Image::name(&project)));
        std::fs::copy(PIPE, project.scratch.join("pipe")).unwrap();
        project.write("../data/users/me/mine", "");
        duct::cmd!("chown", "-R", NOBODY.to_string(), &project.scratch).run().unwrap();
        duct::cmd!("chown", "0", project.scratch.join("data/users")).run().unwrap();
        project.write("../data/users/me/roots/file", "");
        Self { project, image }
    }

    fn start(&self, args: &[&str]) -> Background {
        let usual = self.project.command(&[&["run", "p.toml", "measure", "--json"], args].concat());
        let mut command = Command::new(self.project.scratch.join("pipe"));
        command.args(usual.get_args()).current_dir(&self.project.dir).env_clear().env("PATH", "/usr/bin:/bin");
        command.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs([("HOME", self.project.scratch.clone()), ("HF_HOME", self.project.scratch.join("hf"))]);
        command.uid(NOBODY).gid(std::fs::metadata("/var/run/docker.sock").unwrap().gid());
        Background::start(command)
    }

    fn others_files(&self) -> Vec<String> {
        let find = duct::cmd!("find", &self.project.scratch, "!", "-uid", NOBODY.to_string(), "-printf", "%P\n");
        find.stderr_null().unchecked().read().unwrap().lines().map(str::to_owned).collect()
    }

    /// Only what was root's before is root's now.
    #[track_caller]
    fn assert_all_is_handed_back(&self) {
        eventually("the files are the user's", || {
            self.others_files() == ["data/users", "data/users/me/roots", "data/users/me/roots/file"]
        });
        assert!(self.project.scratch.join("data/users/me/kernels").read_dir().unwrap().next().is_some());
        assert!(!std::fs::exists(format!("/dev/shm/{}", self.project.scratch.file_name().unwrap())).unwrap());
        eventually("the containers are gone", || self.image.containers().is_empty());
    }
}

#[test]
#[ignore = "needs Docker, and root to become another user"]
fn the_server_writes_into_its_image_and_its_files_are_the_users_afterwards() {
    let user = AsNobody::new();
    let run = user.start(&[]).wait().ok();
    let server: Value = receipt(&run, "services/server");
    assert_eq!(server["process"]["env"]["VERSION"], "1", "{server}");
    user.assert_all_is_handed_back();
    let mut remove = Command::new("rm");
    remove.arg("-r").args([
        &user.project.cache,
        &user.project.dir,
        &user.project.scratch.join("data/users/me/kernels"),
    ]);
    assert!(remove.uid(NOBODY).status().unwrap().success());
}

#[test]
#[ignore = "needs Docker, and root to become another user"]
fn they_are_the_users_after_pipe_or_the_supervisor_is_killed() {
    for kills_pipe in [true, false] {
        let user = AsNobody::new();
        let running = user.start(&["--set", "wait=1000"]);
        user.project.until_exists("running");
        assert!(user.others_files().iter().any(|file| file.ends_with("traces/rank_0")), "the server is not root");
        if kills_pipe {
            running.signal(Signal::KILL);
        } else {
            let client = format!("docker start --attach {}", user.image.container_name());
            let supervisor =
                duct::cmd!("bash", "-c", "ps -o ppid= -p $(pgrep -f \"^[^ ]*$0$\")", client).read().unwrap();
            rustix::process::kill_process(Pid::from_raw(supervisor.trim().parse().unwrap()).unwrap(), Signal::KILL)
                .unwrap();
        }
        running.wait();
        user.assert_all_is_handed_back();
    }
}

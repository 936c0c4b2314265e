//! A real one-node Slurm on loopback, with two GPUs that are copies of the null device. It needs root.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use camino::Utf8PathBuf;

use super::processes::Background;
use super::{Ended, Project, eventually};

pub struct Slurm {
    folder: Utf8PathBuf,
    daemons: Vec<Child>,
    _root: tempfile::TempDir,
}

impl Slurm {
    pub fn start() -> Self {
        Self::hiding(None)
    }

    /// The node sees an empty folder in place of `hidden`.
    pub fn hiding(hidden: Option<&str>) -> Self {
        let root =
            tempfile::Builder::new().prefix("slurm").permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
        let folder = Utf8PathBuf::try_from(root.path().to_owned()).unwrap();
        let [control_port, node_port] =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap().port());
        let configuration = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={control_port}\nSlurmdPort={node_port}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={folder}/munge.sock\n\
             StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool\n\
             SlurmctldPidFile={folder}/control.pid\nSlurmdPidFile={folder}/node.pid\n\
             ProctrackType=proctrack/linuxproc\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
             SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\nSlurmdParameters=config_overrides\n\
             GresTypes=gpu\nKillWait=5\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
             NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=2000 Gres=gpu:2\n\
             PartitionName=main Nodes=ALL Default=YES PriorityTier=1\nPartitionName=urgent Nodes=ALL PriorityTier=2\n"
        );
        std::fs::write(folder.join("slurm.conf"), configuration).unwrap();
        std::fs::write(folder.join("gres.conf"), format!("Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n"))
            .unwrap();
        let mut slurm = Self { folder, daemons: Vec::new(), _root: root };
        slurm.shell("mkdir state spool; mungekey -c -k key; mknod gpu0 c 1 3; mknod gpu1 c 1 3");
        slurm.daemon(
            "exec munged -F --key-file=$PWD/key -S $PWD/munge.sock --pid-file=$PWD/munged.pid --seed-file=$PWD/seed",
        );
        eventually("munged listens", || slurm.folder.join("munge.sock").exists());
        slurm.daemon("exec slurmctld -D");
        slurm.daemon(&match hidden {
            Some(path) => {
                format!("exec unshare --mount sh -c 'mount -t tmpfs none {path} && exec slurmd -D -N localhost'")
            }
            None => "exec slurmd -D -N localhost".into(),
        });
        eventually("the node is idle", || slurm.shell("sinfo -ho %t -p main || true") == "idle");
        slurm
    }

    fn bash(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-ec", script]).current_dir(&self.folder).env("SLURM_CONF", self.folder.join("slurm.conf"));
        command
    }

    fn daemon(&mut self, script: &str) {
        self.daemons.push(self.bash(script).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        Ended::from(self.bash(script).output().unwrap()).ok().stdout.trim().to_owned()
    }

    /// The state of every job so far, oldest first.
    pub fn jobs(&self) -> Vec<String> {
        self.shell("squeue -h -t all -S i -o %T").lines().map(str::to_owned).collect()
    }

    /// `pipe VERB FILE --executor slurm ARGS`.
    pub fn command(&self, project: &Project, verb_and_file: [&str; 2], args: &[&str]) -> Command {
        let mut command = project.command(&[&verb_and_file[..], &["--executor", "slurm"], args].concat());
        command.env("SLURM_CONF", self.folder.join("slurm.conf"));
        command
    }

    pub fn run(&self, project: &Project, args: &[&str]) -> Background {
        Background::start(self.command(project, ["run", "p.toml"], &[&["--json"], args].concat()))
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        let drain = "scancel --user=$UID; for i in $(seq 100); do test -n \"$(squeue -h)\" || break; sleep 0.1; done";
        let _ = self.bash(drain).output();
        for mut daemon in self.daemons.drain(..).rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}

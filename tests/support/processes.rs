//! Running `pipe` in the background, and finding what it left.

use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal};

use super::{Ended, Project, eventually, fixture};

/// Takes a port. It names the interpreter itself, since a version manager's wrapper is slow to start.
pub fn test_server() -> &'static str {
    static COMMAND: LazyLock<String> = LazyLock::new(|| {
        let python = duct::cmd!("python3", "-c", "import sys; print(sys.executable)").read().unwrap();
        format!("{python} -S {}", fixture("server.py"))
    });
    &COMMAND
}

/// Is killed if its test ends first.
pub struct Background {
    child: Child,
    streams: [tempfile::NamedTempFile; 2],
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let streams = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let [stdout, stderr] = streams.each_ref().map(|file| file.reopen().unwrap());
        Self { child: command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap(), streams }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.streams[0].path()).unwrap()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.streams[1].path()).unwrap()
    }

    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        eventually(text, || self.stderr().contains(text));
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        eventually("pipe ends", || self.child.try_wait().unwrap().is_some());
        Ended { code: self.child.wait().unwrap().code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Project {
    /// [`Project::run`] in the background.
    pub fn start(&self, args: &[&str]) -> Background {
        Background::start(self.command(&[&["run", "p.toml", "--json"], args].concat()))
    }

    /// The command lines of the living processes that were given this project's cache.
    pub fn survivors(&self) -> Vec<String> {
        let mark = format!("PIPE_CACHE_DIR={}\0", self.cache);
        let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes
            .filter(|path| read(path.join("environ")).contains(&mark))
            .map(|path| read(path.join("cmdline")))
            .collect()
    }

    /// The lines that stages have appended to a file in `$SCRATCH`.
    pub fn lines(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.scratch.join(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn until_exists(&self, name: &str) {
        eventually(name, || self.scratch.join(name).exists());
    }

    pub fn touch(&self, name: &str) {
        std::fs::write(self.scratch.join(name), "").unwrap();
    }

    /// Puts a script first on the `PATH` of `command`.
    pub fn with_tool(&self, mut command: Command, name: &str, script: &str) -> Command {
        use std::os::unix::fs::PermissionsExt;
        let (source, tool) = (format!("bin/{name}.source"), self.dir.join("bin").join(name));
        self.write(&source, &format!("#!/bin/bash\n{script}"));
        // Copied by another process: a file that this one has open for writing while another test forks cannot be run.
        duct::cmd!("cp", "--remove-destination", self.dir.join(source), &tool).run().unwrap();
        std::fs::set_permissions(&tool, PermissionsExt::from_mode(0o755)).unwrap();
        command.env("PATH", format!("{}/bin:{}", self.dir, std::env::var("PATH").unwrap()));
        command
    }
}

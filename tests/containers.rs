//! Stages in Docker.

use rustix::process::Signal;

use crate::support::docker::Image;
use crate::support::{Ended, Project, eventually};

fn project(stages: &str) -> Project {
    let project = Project::empty();
    project.write("p.toml", &stages.replace("IMAGE", &Image::name(&project)));
    project
}

#[test]
#[ignore = "needs Docker"]
fn a_contained_stage_sees_what_it_mentions_and_keys_on_the_images_id() {
    let project = project(
        r#"
        [stages.before]
        run = "echo before > x"
        [stages.inside]
        container = { image = "IMAGE" }
        probes = ["echo $VERSION"]
        secrets = ["MY_PASS"]
        run = """
        cat {{ file('in, "1".txt') }} {{ stages.before.out }}/x > x
        echo {{ probed[0] }} $(id -u) ${#MY_PASS} >> x; echo $MY_PASS
        test ! -e $SCRATCH/work/p.toml
        if touch {{ stages.before.out }}/y; then exit 1; fi
        """
        "#,
    );
    project.write("in, \"1\".txt", "in\n");
    let run = || {
        let command = project.command(&["run", "p.toml", "--json"]);
        let real = duct::cmd!("bash", "-c", "type -P docker").read().unwrap();
        let mut command =
            project.with_tool(command, "docker", &format!("echo \"$@\" >> $SCRATCH/argv; exec {real} \"$@\""));
        Ended::from(command.env("MY_PASS", "s3cr3t").output().unwrap()).ok()
    };
    let first = Image::build(&project, "1");
    let uid = rustix::process::getuid().as_raw();
    assert_eq!(run().output("inside", "x"), format!("in\nbefore\n1 {uid} 6\n"));
    assert!(run().ran().is_empty());
    assert!(
        project
            .lines("argv")
            .iter()
            .any(|argv| argv.contains("--env=MY_PASS ") && argv.contains(&format!("--user={uid}:")))
    );
    assert_eq!(duct::cmd!("grep", "-rl", "s3cr3t", &project.scratch).unchecked().read().unwrap(), "");
    assert_eq!(first.containers(), "");

    let _retagged = Image::build(&project, "2");
    assert!(run().stage("inside")["reason"].as_str().unwrap().starts_with("image: sha256:"));
}

#[test]
#[ignore = "needs Docker"]
fn a_container_is_gone_after_pipe_is_interrupted_or_killed() {
    let project = project(
        r#"
        [stages.server]
        kind = "service"
        container = { image = "IMAGE" }
        run = "trap '' TERM; echo up; while :; do sleep 1; done"
        ready = { log = "up" }
        stop_timeout = "500ms"
        [stages.measure]
        needs = ["server"]
        run = "touch $SCRATCH/running; sleep 1000"
        "#,
    );
    let image = Image::build(&project, "1");
    for signal in [Signal::INT, Signal::KILL] {
        let running = project.start(&[]);
        project.until_exists("running");
        std::fs::remove_file(project.scratch.join("running")).unwrap();
        assert_ne!(image.containers(), "");
        running.signal(signal);
        running.wait();
        eventually("the container is gone", || image.containers().is_empty());
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_models_own_code_can_be_unpacked_though_the_hub_folder_is_read_only() {
    let project = project(
        r#"
        [stages.s]
        container = { image = "IMAGE", mounts = ["$SCRATCH/work:$SCRATCH/work:ro"] }
        run = "touch ${HF_MODULES_CACHE:-$HF_HOME/modules}; echo $HF_HOME > x"
        "#,
    );
    let _image = Image::build(&project, "1");
    let mut command = project.command(&["run", "p.toml", "--json"]);
    command.env("HF_HOME", &project.dir);
    assert_eq!(Ended::from(command.output().unwrap()).ok().output("s", "x"), format!("{}\n", project.dir));
}

#[test]
#[ignore = "needs Docker"]
fn an_image_that_could_not_hand_its_files_back_is_not_run_as_root() {
    let project = project(r#"stages.s = { container = { image = "IMAGE", user = "root" }, run = "touch x" }"#);
    let _image = Image::build(&project, "1");
    project.run(&[]).exits(1).says("the image needs GNU chown");
}

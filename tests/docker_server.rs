//! `run_mode = "docker"`: servers in a real container.

use crate::support::Project;
use crate::support::docker::Image;
use crate::support::serving::{SHA256_OF_ABC, receipt, stand_in_engines};

#[test]
#[ignore = "needs Docker"]
fn the_main_job_measures_a_server_in_a_container() {
    let project = Project::with_lasting_cache();
    let image = Image::build(&project, "1");
    project.write("patch", "abc");
    project.write(
        "p.toml",
        &format!(
            r#"
            extends = "builtin:agentx"
            [params]
            duration = 4
            run_mode = "docker"
            image = "{}"
            mounts = ["$SCRATCH/work/patch:/only/inside:ro"]
            overlays = {{ "/only/inside" = "{SHA256_OF_ABC}" }}
            "#,
            Image::name(&project)
        ),
    );
    let run = project.run(&[]).ok();
    assert_eq!(run.stage("rollup")["data"]["verdict"], "valid");
    let server = receipt(&run, "services/server");
    assert_eq!(server["image"]["id"], image.id);
    assert_eq!(server["process"]["env"]["VERSION"], "1", "the server did not run in the image");
    assert!(server["process"]["argv"][0].as_str().unwrap().ends_with("llama-server"), "{server}");
    assert_eq!(image.containers(), "");
    assert!(project.run(&[]).ok().ran().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn an_engine_is_probed_inside_its_container_and_an_edit_to_its_mounted_source_is_a_miss() {
    let project = Project::with_lasting_cache();
    stand_in_engines(&project);
    let _image = Image::with_engines(&project);
    project.write(
        "p.toml",
        r#"
        extends = "builtin:parts/server"
        [params]
        engine = "sglang"
        model_path = "model"
        run_mode = "docker"
        mounts = ["$SCRATCH/work/engines:/opt/engines:ro"]
        server_env = { PYTHONPATH = "/opt/engines" }
        [stages]
        server.env.HOME = "{{ shared('test-home') }}"
        warmup.when = false
        measure = { kind = "measure", needs = ["server"], run = "true" }
        "#,
    );
    let image = format!("image={}", Image::name(&project));
    let home = &receipt(&project.run(&["--set", &image]).ok(), "services/server")["process"]["env"]["HOME"];
    assert!(home.as_str().unwrap().ends_with("test-home"), "{home}");
    let measured = || project.run(&["--set", &image]).ok().stage("measure")["status"] == "ran";
    assert!(!measured());
    project.write("engines/sglang/__init__.py", "PATCHED = True");
    assert!(measured());

    std::fs::rename(project.dir.join("model"), project.dir.join("moved")).unwrap();
    project.run(&["--set", &image, "--set", "model_path=moved"]).ok();
}

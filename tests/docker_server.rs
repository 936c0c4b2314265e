//! `run_mode = "docker"`: real servers in a real container.

use crate::support::Project;
use crate::support::docker::Image;
use crate::support::serving::receipt;

#[test]
#[ignore = "needs Docker"]
fn the_main_job_measures_a_server_in_a_container() {
    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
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
            image.name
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

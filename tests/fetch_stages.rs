//! The library stages that fetch: git, hf-download and python-env.

use camino::Utf8Path;

use crate::support::Project;

fn git(folder: &Utf8Path, args: &str) -> String {
    std::fs::create_dir_all(folder).unwrap();
    let settings = "-c user.name=test -c user.email=test@example.com -c protocol.file.allow=always";
    duct::cmd("git", format!("{settings} {args}").split(' ')).dir(folder).stderr_null().read().unwrap()
}

fn commit(folder: &Utf8Path, file: &str, text: &str) -> String {
    git(folder, "init -b main");
    std::fs::write(folder.join(file), text).unwrap();
    git(folder, "add .");
    git(folder, "commit -m change");
    git(folder, "rev-parse HEAD")
}

const GIT: &str = r#"
    params = { rev = "main", submodules = [], mirrors = {} }
    [stages.source]
    uses = "git"
    with = { repo = "$SCRATCH/repo", rev = "{{ params.rev }}", submodules = "{{ params.submodules }}", mirrors = "{{ params.mirrors }}" }
"#;

#[test]
fn a_branch_is_followed_and_a_commit_needs_its_repository_once() {
    let project = Project::new(GIT);
    let repo = project.scratch.join("repo");
    let old = commit(&repo, "file", "old");
    git(&repo, "tag -a v1 -m v1");
    assert_eq!(project.run(&[]).ok().output("source", "tree/file"), "old");
    assert!(project.run(&[]).ok().ran().is_empty());
    commit(&repo, "file", "new");
    assert_eq!(project.run(&[]).ok().output("source", "tree/file"), "new");
    assert_eq!(project.run(&["--set", "rev=v1"]).ok().stage("source")["data"]["commit"], old);
    project.run(&["--set", "rev=nope"]).exits(1).says("has no branch or tag `nope`");

    std::fs::remove_dir_all(repo).unwrap();
    let from_mirror = project.run(&["--set", &format!("rev={old}"), "--force", "source"]).ok();
    assert_eq!(from_mirror.output("source", "tree/file"), "old");
}

#[test]
fn only_the_chosen_submodules_are_fetched_at_their_recorded_commits() {
    let project = Project::new(GIT);
    let (repo, tool) = (project.scratch.join("repo"), project.scratch.join("tool"));
    commit(&tool, "file", "recorded");
    commit(&repo, ".gitattributes", "* export-ignore");
    git(&repo, "submodule add ../tool deep/utils/tool");
    git(&repo, "submodule add ../tool other");
    commit(&repo, "file", "parent");
    git(&repo, "submodule deinit --all");
    commit(&tool, "file", "later");

    let chosen = ["--set", r#"submodules=["utils/tool"]"#];
    let run = project.run(&chosen).ok();
    assert_eq!(run.output("source", "tree/file"), "parent");
    assert_eq!(run.output("source", "tree/deep/utils/tool/file"), "recorded");
    assert!(!run.out("source").join("tree/other/file").exists());
    project.run(&["--set", r#"submodules=["nope"]"#]).exits(1).says(r#"["deep/utils/tool", "other"]"#);
    let mirror = format!(r#"mirrors={{ "utils/tool" = "{}/gone" }}"#, project.scratch);
    project.run(&[&chosen[..], &["--set", &mirror]].concat()).exits(1).says("/gone");
}

const HUB: &str = r#"
    params = { path = "", nonce = "$SCRATCH" }
    [stages.model]
    uses = "hf-download"
    env = { TEST_RUN = "{{ params.nonce }}" }
    with = { repo = "HuggingFaceTB/SmolLM2-135M-Instruct", include = ["config.json"], path = "{{ params.path and file(params.path) }}" }
    [stages.read]
    cache = false
    run = "cp {{ stages.model.out }}/snapshot/config.json ."
"#;

#[test]
fn a_model_stays_in_the_hub_cache_and_is_fetched_again_when_that_is_cleared() {
    let project = Project::with_lasting_cache();
    project.write("p.toml", HUB);
    let hub = project.scratch.join("hub");
    let run = || {
        crate::support::Ended::from(
            project.command(&["run", "p.toml", "--json"]).env("HF_HUB_CACHE", &hub).output().unwrap(),
        )
        .ok()
    };
    let first = run();
    assert_eq!(first.stage("model")["data"]["revision"].as_str().unwrap().len(), 40);
    assert!(first.out("model").join("snapshot").canonicalize().unwrap().starts_with(&hub));
    assert_eq!(run().ran(), ["read"]);
    std::fs::remove_dir_all(&hub).unwrap();
    assert!(run().output("read", "config.json").contains("LlamaForCausalLM"));
}

#[test]
fn a_local_model_is_read_from_the_folder_that_was_named() {
    let project = Project::with_lasting_cache();
    project.write("p.toml", HUB);
    project.write("a/config.json", "same");
    project.write("b/config.json", "same");
    project.run(&["--set", "path=a"]).ok();
    project.write("a/config.json", "edited");
    assert_eq!(project.run(&["--set", "path=b"]).ok().output("read", "config.json"), "same");
    assert_eq!(project.run(&["--set", "path=a"]).ok().output("read", "config.json"), "edited");
}

#[test]
fn an_environment_has_bytecode_and_refuses_a_package_of_another_hash() {
    let project = Project::with_lasting_cache();
    project.write("p.toml", "[stages.env]\nuses = 'python-env'\nwith.lock = \"{{ file('lock.txt') }}\"");
    project.write("lock.txt", "\u{feff}six==1.16.0\r\n\r\n");
    let python = project.run(&[]).ok().out("env").join("bin/python");
    let check = "import os, six; assert os.path.exists(six.__cached__) and os.stat(six.__file__).st_nlink == 1";
    duct::cmd!(python.as_std_path(), "-B", "-c", check).run().unwrap();
    project.write("lock.txt", &format!("six==1.16.0 --hash=sha256:{}", "0".repeat(64)));
    project.run(&[]).exits(1).says("Hash mismatch");
}

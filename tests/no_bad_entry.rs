//! A failed, invalid or damaged attempt is never served.

use crate::support::Project;

const CHAIN: &str = r#"
[params]
n = 1
[stages.a]
run = "echo good > x"
[stages.b]
run = "cat {{ stages.a.out }}/x > y; echo {{ params.n }} >> y"
"#;

#[test]
fn a_failed_attempt_is_no_hit_and_blocks_only_what_needs_it() {
    let project = Project::new(
        r#"
        [stages.flaky]
        run = "echo partial > x; echo the cause >&2; test -e $SCRATCH/fixed"
        [stages.after]
        run = "cat {{ stages.flaky.out }}/x"
        [stages.apart]
        run = "true"
        "#,
    );
    let failed = project.run(&[]).exits(1).says("flaky: exited with status 1\n  | the cause");
    assert_eq!(
        [failed.with_status("failed"), failed.with_status("blocked"), failed.ran()],
        [["flaky"], ["after"], ["apart"]]
    );
    assert_eq!(project.read(failed.results().join("records/flaky/log")), "the cause\n");
    assert_eq!(project.read(failed.results().join("records/flaky/out/x")), "partial\n");
    project.touch("fixed");
    assert_eq!(project.run(&[]).ok().ran(), ["after", "flaky"]);
}

#[test]
fn a_result_that_calls_itself_invalid_fails_and_is_kept_for_inspection() {
    let project = Project::new(
        r#"
        [stages.measure]
        kind = "measure"
        run = """echo '{"verdict": "invalid", "reasons": ["half of the requests failed"]}' > data.json"""
        "#,
    );
    for _ in 0..2 {
        let run = project.run(&[]).exits(1).says("invalid: half of the requests failed");
        assert!(run.results().join("records/measure/out/data.json").exists());
    }
}

#[test]
fn a_damaged_entry_is_rebuilt_before_it_is_fed_or_kept() {
    let project = Project::new(CHAIN);
    let first = project.run(&[]).ok();
    std::fs::write(first.out("a").join("x"), "evil\n").unwrap();
    assert!(project.pipe(&["cache", "verify"]).exits(1).stdout.contains("damaged: a of p"));

    let fed = project.run(&["--set", "n=2"]).ok();
    assert_eq!(fed.output("b", "y"), "good\n2\n");
    assert_eq!(fed.stage("a")["reason"], "its cached output was damaged");

    std::fs::remove_file(fed.out("b").join("y")).unwrap();
    let kept = project.run(&["--set", "n=2"]).ok();
    assert_eq!(kept.ran(), ["b"]);
    assert_eq!(project.read(kept.results().join("outputs/b/y")), "good\n2\n");
    project.pipe(&["cache", "verify"]).ok();
}

#[test]
fn a_stage_that_writes_into_what_it_is_fed_publishes_nothing() {
    let project = Project::new(&CHAIN.replace("echo {{ params.n }} >> y", "echo more >> {{ stages.a.out }}/x"));
    project.run(&[]).exits(1).says("the output of a changed while it ran");
}

#[test]
fn valid_while_is_tried_only_before_an_output_is_fed() {
    let project = Project::new(
        r#"
        [params]
        n = 1
        [stages.fetch]
        run = "echo blob > {{ shared('blobs') }}/b; ln -s {{ shared('blobs') }}/b link"
        valid_while = "test -e {{ out }}/link"
        [stages.read]
        run = "cat {{ stages.fetch.out }}/link > x; : {{ params.n }}"
        "#,
    );
    project.run(&[]).ok();
    assert_eq!(project.run(&["--set", "n=2"]).ok().ran(), ["read"]);
    std::fs::remove_dir_all(project.cache.join("shared/blobs")).unwrap();
    assert!(project.run(&[]).ok().ran().is_empty());
    let run = project.run(&["--set", "n=3"]).ok();
    assert_eq!(run.stage("fetch")["reason"], "its valid_while failed");
    assert_eq!(run.output("read", "x"), "blob\n");
}

#[test]
fn a_timeout_ends_a_stage_and_a_retry_keeps_the_first_cause() {
    let project = Project::new(
        r#"
        [stages.s]
        run = "if test -e $SCRATCH/tried; then echo second; exit 3; fi; touch $SCRATCH/tried; echo first; sleep 100"
        timeout = "1s"
        retries = 1
        "#,
    );
    let run = project
        .run(&[])
        .exits(1)
        .says("s (its first try): timed out after 1.0s\n  | first")
        .says("s: exited with status 3");
    assert_eq!(project.read(run.results().join("records/s.try1/log")), "first\n");
}

#[test]
fn valid_while_also_guards_probes_and_what_points_into_an_output() {
    let project = Project::new(
        r#"
        [params]
        n = 1
        [stages.env]
        run = "echo tool > {{ shared('s') }}/tool; ln -s {{ shared('s') }}/tool ."
        valid_while = "test -e tool"
        [stages.probed]
        run = "true"
        probes = ["cat {{ stages.env.out }}/tool"]
        [stages.link]
        run = "ln -s {{ stages.env.out }}/tool ."
        [stages.far]
        run = "cat {{ stages.link.out }}/tool > n{{ params.n }}"
        "#,
    );
    project.run(&[]).ok();
    for args in [&["probed"][..], &["far", "--set", "n=2"]] {
        std::fs::remove_dir_all(project.cache.join("shared")).unwrap();
        assert_eq!(project.run(args).ok().stage("env")["reason"], "its valid_while failed");
    }
}

#[test]
fn a_damaged_record_of_a_service_is_not_fed_on() {
    let project = Project::new(
        r#"
        [stages.server]
        kind = "service"
        run = "echo trace | tee t; sleep 99"
        ready = { log = "trace" }
        stop_timeout = "1s"
        [stages.measure]
        needs = ["server"]
        run = "true"
        [stages.read]
        run = "cp {{ stages.measure.record }}/services/server/log ."
        "#,
    );
    std::fs::write(project.run(&["measure"]).ok().out("measure").with_file_name("services/server/log"), "junk")
        .unwrap();
    project.pipe(&["cache", "verify"]).exits(1);
    assert!(project.run(&[]).ok().output("read", "log").starts_with("trace"));
}

#[test]
fn a_point_whose_rebuild_fails_blocks_its_gathering_stage() {
    let pipeline = "[params]\nn = 1\n[sweep]\nn = [1, 2]\n[stages.p]\nrun = 'test ! -e $SCRATCH/broken; touch n{{ params.n }}'\n[stages.table]\nrun = 'ls {% for p in points.p %}{{ p.out }} {% endfor %}'";
    let project = Project::new(pipeline);
    std::fs::remove_dir_all(project.run(&[]).ok().out("p")).unwrap();
    project.touch("broken");
    assert_eq!(project.run(&["--force", "table"]).exits(1).with_status("blocked"), ["table"]);
}

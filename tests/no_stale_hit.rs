//! What is in a key, and what is not.

use std::fs::File;

use crate::support::Project;

const COPY: &str = r#"
[stages.copy]
run = "cp {{ file('in.txt') }} x"
[stages.count]
run = "wc -c < {{ stages.copy.out }}/x > n"
[stages.last]
run = "cp {{ stages.count.out }}/n n"
"#;

#[test]
fn an_edit_that_keeps_size_and_mtime_is_seen() {
    let project = Project::new(COPY);
    let path = project.dir.join("in.txt");
    // Large enough for its digest to be remembered.
    project.write("in.txt", &"a".repeat(2 << 20));
    let modified = path.metadata().unwrap().modified().unwrap();
    project.run(&[]).ok();
    assert!(project.run(&[]).ok().ran().is_empty());

    project.write("in.txt", &"b".repeat(2 << 20));
    File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    let run = project.run(&[]).ok();
    assert_eq!(run.ran(), ["copy", "count"], "`last` hits, since `count` gave the same output");
    assert_eq!(run.stage("copy")["reason"], "file in.txt changed");
    assert!(run.output("copy", "x").starts_with('b'));
}

#[test]
fn names_comments_unread_params_limits_and_the_checkouts_path_are_in_no_key() {
    let project = Project::new(COPY);
    project.write("in.txt", "a");
    project.run(&[]).ok();
    let renamed =
        COPY.replace("copy", "clone").replace("[stages.count]", "# why\n[stages.count]\ntimeout = '1h'\nretries = 2");
    project.write("else where/ünï/q.toml", &format!("[params]\nunread = 1\n{renamed}"));
    project.write("else where/ünï/in.txt", "a");
    assert!(project.pipe(&["run", "else where/ünï/q.toml", "--json"]).ok().ran().is_empty());
}

#[test]
fn an_input_edited_while_its_stage_runs_publishes_nothing() {
    for undo in ["", "echo a > $SCRATCH/work/in.txt"] {
        let edit = format!("sleep 0.03; echo b > $SCRATCH/work/in.txt; cp {{{{ file('in.txt') }}}} x; {undo}");
        let project = Project::new(&format!("[stages.s]\nrun = \"{edit}\""));
        project.write("in.txt", "a\n");
        project.run(&[]).exits(1).says("in.txt changed while it ran");
        project.write("in.txt", "a\n");
        assert_eq!(project.pipe(&["plan", "p.toml", "--json"]).ok().stage("s")["status"], "run");
    }
}

#[test]
fn folders_globs_probes_and_passed_variables_are_in_the_key() {
    let project = Project::new(
        r#"
        [stages.folder]
        run = "ls {{ file('d') }} > x"
        [stages.glob]
        run = "cat {{ files('d/*.txt') }} > x"
        [stages.probe]
        run = "echo {{ probed[0] }} > x"
        probes = ["cat $SCRATCH/work/version"]
        [stages.passed]
        run = "echo ${TUNE_A:-} ${OTHER:-unset} > x"
        pass_env = ["TUNE_*"]
        "#,
    );
    project.write("d/a.txt", "a");
    project.write("version", "1.0");
    let run = |tune| {
        crate::support::Ended::from(
            project.command(&["run", "p.toml", "--json"]).env("TUNE_A", tune).env("OTHER", tune).output().unwrap(),
        )
        .ok()
    };
    run("1");
    project.write("d/b.csv", "b");
    assert_eq!(run("1").ran(), ["folder"]);
    project.write("d/c.txt", "c");
    project.write("version", "2.0");
    let changed = run("2");
    assert_eq!(changed.output("glob", "x"), "ac");
    assert_eq!(changed.stage("glob")["reason"].as_str().unwrap().split("; ").next(), Some("file d/c.txt is new"));
    assert_eq!(changed.output("probe", "x"), "2.0\n");
    assert!(changed.stage("probe")["reason"].as_str().unwrap().starts_with("probe `cat version`: 1.0 -> 2.0"));
    assert_eq!(changed.output("passed", "x"), "2 unset\n");
    assert_eq!(changed.stage("passed")["reason"], "$TUNE_A: 1 -> 2");
}

#[test]
fn an_output_that_links_to_an_input_follows_that_input() {
    let project = Project::new(
        r#"
        [stages.link]
        run = "ln -s {{ file('in.txt') }} x"
        [stages.read]
        run = "cat {{ stages.link.out }}/x > y"
        "#,
    );
    for content in ["a", "b"] {
        project.write("in.txt", content);
        assert_eq!(project.run(&[]).ok().output("read", "y"), content);
    }
}

#[test]
fn only_the_values_read_from_data_are_in_the_key() {
    let project = Project::new(
        r#"
        [params]
        used = 1
        unused = 1
        [stages.compute]
        run = """echo '{"argv": ["touch", "n {{ params.used }}"], "other": {{ params.unused }}}' > data.json"""
        [stages.use]
        run = "{{ stages.compute.data.argv }}"
        "#,
    );
    assert!(project.run(&[]).ok().out("use").join("n 1").exists());
    assert_eq!(project.run(&["--set", "unused=2"]).ok().ran(), ["compute"]);
    assert_eq!(project.run(&["--set", "used=2"]).ok().ran(), ["compute", "use"]);
}

#[test]
fn cache_false_needs_and_fingerprint_decide_what_follows() {
    let project = Project::new(
        r#"
        [params]
        n = 1
        [stages.always]
        run = "echo same > x"
        cache = false
        [stages.noisy]
        run = "date +%N > x; : {{ params.n }}"
        fingerprint = "inputs"
        [stages.reads]
        run = "cat {{ stages.always.out }}/x {{ stages.noisy.out }}/x > y"
        [stages.waits]
        run = "true"
        needs = ["noisy"]
        "#,
    );
    project.run(&[]).ok();
    assert_eq!(project.run(&["--force", "noisy"]).ok().ran(), ["always", "noisy"]);
    assert_eq!(project.run(&["--set", "n=2"]).ok().ran(), ["always", "noisy", "reads", "waits"]);
}

#[test]
fn a_path_starts_from_where_its_value_was_set() {
    let project = Project::empty();
    project.write(
        "base/b.toml",
        "[params]\nf = 'in.txt'\n[stages.s]\nrun = \"cat {{ file(params.f) }} {{ file('own') }} > x\"",
    );
    project.write("mine/m.toml", "extends = '../base/b.toml'\n[params]\nf = 'in.txt'");
    for (name, text) in [("base/in.txt", "base"), ("base/own", "!"), ("mine/in.txt", "mine"), ("in.txt", "here")] {
        project.write(name, text);
    }
    let output = |args: &[&str]| project.pipe(&[&["run", "--json"], args].concat()).ok().output("s", "x");
    assert_eq!(output(&["base/b.toml"]), "base!");
    assert_eq!(output(&["mine/m.toml"]), "mine!");
    assert_eq!(output(&["mine/m.toml", "--set", "f=in.txt"]), "here!");
}

#[test]
fn a_link_to_an_input_is_not_served_to_another_checkout() {
    let project = Project::empty();
    let pipeline = "[params]\nn = 1\n[stages.link]\nrun = \"ln -s {{ file('in') }} x\"\n[stages.read]\nrun = 'cat {{ stages.link.out }}/x > y{{ params.n }}'";
    for checkout in ["a", "b"] {
        project.write(&format!("{checkout}/p.toml"), pipeline);
        project.write(&format!("{checkout}/in"), "same");
    }
    project.pipe(&["run", "a/p.toml"]).ok();
    project.write("a/in", "edited");
    assert_eq!(project.pipe(&["run", "b/p.toml", "--json", "--set", "n=2"]).ok().output("read", "y2"), "same");
}

#[test]
fn a_needed_stage_that_is_mentioned_but_not_read_is_in_the_key() {
    let project = Project::new(
        "[params]\nv = 1\n[stages.a]\nrun = ': {{ params.v }}'\n[stages.b]\nneeds = ['a']\nrun = ': {{ stages.a is defined }}'",
    );
    project.run(&[]).ok();
    assert_eq!(project.run(&["--set", "v=2"]).ok().ran(), ["a", "b"]);
}

#[test]
fn a_literal_path_and_a_tables_other_keys_keep_their_own_folder() {
    let project = Project::new("extends = 'base/b.toml'\n[params]\nmine = 'in'");
    let run = "cat {{ file('in') }} {{ file(params.mine) }} {{ file(params.o.path) }} > x";
    project
        .write("base/b.toml", &format!("[params]\nmine = ''\no = {{ path = 'other' }}\n[stages.s]\nrun = \"{run}\""));
    for (name, text) in [("base/in", "base "), ("in", "mine "), ("base/other", "table"), ("other", "wrong")] {
        project.write(name, text);
    }
    assert_eq!(project.run(&["--set", "o.n=2"]).ok().output("s", "x"), "base mine table");
}

#[test]
fn results_are_no_input_and_a_late_match_of_a_glob_is_one() {
    let project = Project::empty();
    project.write("a.json", "a");
    project.write(
        "sub/p.toml",
        r#"
        [stages.first]
        run = "printf b > $SCRATCH/work/b.json"
        [stages.glob]
        needs = ["first"]
        run = "cat {{ files('../**/*.json') }} > x; ls {{ file('..') }}"
        "#,
    );
    assert_eq!(project.pipe(&["run", "sub/p.toml", "--json"]).ok().output("glob", "x"), "ab");
    assert!(project.pipe(&["run", "sub/p.toml", "--json"]).ok().ran().is_empty());
}

#[test]
fn one_runs_results_never_come_from_two_builds() {
    let project = Project::new(
        "[params]\nn = 1\n[stages.build]\nrun = 'date +%N > bin'\n[stages.use]\nrun = 'cp {{ stages.build.out }}/bin .; : {{ params.n }}'",
    );
    std::fs::remove_dir_all(project.run(&["--sweep", "n=1,2"]).ok().out("build")).unwrap();
    let run = project.run(&["--sweep", "n=1,2,3"]).ok();
    for n in 1..=3 {
        assert_eq!(project.read(run.results().join(format!("outputs/use@n={n}/bin"))), run.output("build", "bin"));
    }
}

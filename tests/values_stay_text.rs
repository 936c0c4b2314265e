//! Params reach commands unchanged, and secrets reach nothing else.

use crate::support::{Ended, Project};

const HOSTILE: &str = "a b'c\"$(touch pwned)`touch pwned`;*\\ {{ 1 }}\n#é";

#[test]
fn a_param_is_never_interpreted() {
    let project = Project::new(
        r#"
        [params]
        v = ""
        list = ["a b", "$c"]
        [stages.script]
        run = '''
        printf %s {{ params.v }} > bare
        printf %s '{{ params.v }}' > single
        printf %s "{{ params.v }}" > double
        printf %s "$V" > env
        printf %s {{ params.v | tojson }} > json
        {% set captured %}{{ params.v }}{% endset %}printf %s {{ captured }} > captured
        words=({{ params.list }}); echo ${#words[@]} "${words[1]}" > list
        {% set words %}{{ params.list }}{% endset %}echo {{ words }} > words
        {{ 'echo raw > raw' | raw }}
        '''
        env = { V = "{{ params.v }}" }
        [stages.argv]
        run = ["sh", "-c", 'printf "<%s>" "$@" > argv', "sh", "{{ params.v }}", "{{ params.list }}", "{{ none }}", "n={{ 1 + 1 }}"]
        "#,
    );
    let run = project.run(&["--set", &format!("v={HOSTILE}")]).ok();
    for file in ["bare", "single", "double", "env", "captured"] {
        assert_eq!(run.output("script", file), HOSTILE, "{file}");
    }
    assert_eq!(serde_json::from_str::<String>(&run.output("script", "json")).unwrap(), HOSTILE);
    assert_eq!(run.output("script", "list") + &run.output("script", "raw"), "2 $c\nraw\n");
    assert_eq!(run.output("script", "words"), "a b $c\n");
    assert_eq!(run.output("argv", "argv"), format!("<{HOSTILE}><a b><$c><n=2>"));
    assert!(!run.out("script").join("pwned").exists());
}

#[test]
fn what_a_block_or_macro_captures_is_plain_text() {
    let project = Project::new(
        r#"
        [params]
        v = "a 'b"
        [stages.s]
        run = '''
        {% set x %}{{ params.v if params.v else 1 }}{{ 2 if false }}{% endset %}
        {% macro twice(text) %}{% for _ in [1, text] %}{{ text }}{% endfor %}{% endmacro %}
        {% macro check() %}{{ caller() == params.v }}{% endmacro %}
        printf '<%s>' {{ x == params.v }} {{ x | length }} {{ x | tojson }} {{ twice(x)[3:6] }} \
          {% call check() %}{{ x }}{% endcall %} {% filter reverse %}{{ x }}{% endfilter %} > x
        '''
        "#,
    );
    assert_eq!(project.run(&[]).ok().output("s", "x"), r#"<true><4><"a 'b"><ba ><true><b' a>"#);
}

#[test]
fn a_lone_probe_keeps_its_values_text() {
    let project = Project::new(
        "[params]\nv = ''\n[stages.s]\nprobes = 'printf %s {{ params.v }}'\nrun = 'printf %s {{ probed[0] }} > x'",
    );
    assert_eq!(project.run(&["--set", "v=a $(echo b)"]).ok().output("s", "x"), "a $(echo b)");
}

#[test]
fn an_item_is_left_out_only_where_the_template_says_so() {
    let project = Project::new(
        r#"
        [params]
        o = { a = 1 }
        [stages.s]
        pass_env = "{{ ['A', 'B' if false] }}"
        run = """echo {{ [1, 2 if false, none] }} {{ [params.o.b, 2] | select('defined') }} \
          {{ [params.o, {}] | map(attribute='a') | map('default', 3) }} > x"""
        "#,
    );
    assert_eq!(project.run(&[]).ok().output("s", "x"), "1 2 1 3\n");
}

#[test]
fn a_swept_value_cannot_leave_the_results_folder() {
    let project = Project::new(
        "[params]\nv = ''\n[sweep]\nv = ['../../x', '../..?x']\n[stages.s]\nrun = 'echo {{ params.v }} > x'",
    );
    let run = project.run(&[]).ok();
    let kept: Vec<_> = run
        .stages("s")
        .iter()
        .map(|stage| project.read(run.results().join(stage["kept"].as_str().unwrap()).join("x")))
        .collect();
    assert_eq!(kept, ["../../x\n", "../..?x\n"]);
    assert_eq!(run.results().join("outputs").read_dir().unwrap().count(), 2);
}

#[test]
fn a_script_longer_than_one_argument_runs() {
    let project = Project::new("[stages.s]\nrun = 'printf %s {{ \"x\" * 200000 }} | wc -c > n'");
    assert_eq!(project.run(&[]).ok().output("s", "n"), "200000\n");
}

#[test]
fn secrets_are_stored_nowhere_and_are_in_no_key() {
    let project = Project::new(
        r#"
        [stages.server]
        kind = "service"
        run = "echo key $MY_PASS $SRV_API_KEY $https_proxy; $SERVER {{ port }}"
        secrets = ["MY_PASS"]
        pass_env = ["MY_*", "SRV_*"]
        probes = ["echo probed $MY_PASS", "echo $https_proxy"]
        receipt = { index = "{{ 'https://me:url-s3' ~ 'cr3t@example.org' }}" }
        [stages.measure]
        kind = "measure"
        needs = ["server"]
        run = "echo $MY_PASS > $PIPE_PROGRESS; sleep 0.4; printf 'half %s' ${MY_PASS:0:4}; sleep 0.1; echo ${MY_PASS:4}; echo ${#MY_PASS} > length"
        secrets = ["MY_PASS"]
        "#,
    );
    let run = |secret: &str| {
        let mut command = project.command(&["run", "p.toml", "--json"]);
        command
            .env("MY_PASS", secret)
            .env("SRV_API_KEY", "undeclared-s3cr3t")
            .env("https_proxy", "http://me:proxy-s3cr3t@127.0.0.1:9");
        Ended::from(command.output().unwrap()).ok()
    };
    let first = run("one-s3cr3t");
    assert_eq!(first.output("measure", "length"), "10\n");
    assert_eq!(project.pipe(&["logs", "measure"]).stdout, "half ***\n");
    assert!(run("another-s3cr3t").ran().is_empty());
    assert!(!format!("{}{}", first.stdout, first.stderr).contains("s3cr3t"));
    assert_eq!(duct::cmd!("grep", "-rl", "s3cr3t", &project.scratch).unchecked().read().unwrap(), "");
}

#[test]
fn a_stage_gets_a_small_environment_and_a_lost_tuning_variable_is_named() {
    let project = Project::new("[stages.s]\nrun = 'env > env; touch $TMPDIR/left'");
    let run = Ended::from(
        project.command(&["run", "p.toml", "--json"]).env("VLLM_USE_V1", "1").env("no_proxy", "corp").output().unwrap(),
    );
    let run = run.ok().says("VLLM_USE_V1 is set, but no stage receives it");
    let env = run.output("s", "env");
    assert!(!env.contains("VLLM_USE_V1") && !env.contains("CARGO"), "{env}");
    assert!(env.lines().any(|line| line.starts_with("no_proxy=corp,") && line.contains("127.0.0.1")), "{env}");
    let tmpdir = env.lines().find_map(|line| line.strip_prefix("TMPDIR=")).unwrap();
    assert!(tmpdir.len() < 40 && !std::path::Path::new(tmpdir).exists(), "{tmpdir}");
}

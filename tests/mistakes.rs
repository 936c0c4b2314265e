//! Each kind of mistake is refused before anything runs, with its place and a likely fix.

use crate::support::Project;

fn refusal(pipeline: &str, args: &[&str]) -> String {
    let project = Project::new(&format!("{}\n[stages.innocent]\nrun = 'touch $SCRATCH/ran'\n", pipeline.trim_start()));
    project.write("traces.jsonl", "");
    project.write(
        "mine.toml",
        "[inputs]\nlock = { type = 'string' }\nsize = { default = 1 }\n[stage]\nrun = 'echo {{ inputs.lock }}'",
    );
    let stderr = project.run(args).exits(2).stderr;
    assert!(!project.scratch.join("ran").exists() && !project.dir.join("results").exists());
    assert_eq!(project.pipe(&[&["check", "p.toml"], args].concat()).exits(2).stderr, stderr);
    stderr.replace(project.scratch.as_str(), "SCRATCH")
}

macro_rules! refused {
    ($($name:ident: $pipeline:expr, $args:expr;)*) => {$(
        #[test]
        fn $name() {
            insta::assert_snapshot!(refusal($pipeline, &$args));
        }
    )*};
}

refused! {
    bad_toml: "[stages.a]\nrun = echo hi", [];
    unknown_field: "[stage.a]\n[stages.b]\nrun = 'true'\ntimout = '1s'\nkind = 'service'\nready = { htp = '/' }", [];
    unknown_param: "[params]\nconc = 1\n[sweep]\nconcs = [1]\n[stages.a]\nrun = '''\ntrue\necho {{ params.cocn }} {{ conc }}\necho {{ params.batch }}'''\nenv.A = '{{ params.cnoc }}'", ["--set", "con=2", "--preset", "big"];
    misspelt_param_in_a_template: "[params]\nconc = 1\n[stages.a]\nrun = '''\ntrue\necho {% if false %}{{ params.cocn }}{% endif %}'''", [];
    unknown_stage: "[stages.client]\nrun = 'true'\n[stages.a]\nrun = 'ls {{ stages.cleint.out }}'\nneeds = ['clients']\n[stages.b]\nrun = 'ls {{ stages.client.output }}'\n[stages.c]\nuses = 'python-evn'", [];
    removed_stage: "[stages.a]\nwhen = false\nrun = 'true'\n[stages.b]\nrun = 'ls {{ stages.a.out }}'", [];
    wrong_type: "[params]\nconc = 1\n[sweep]\nconc = [1, 'two']\n[stages.a]\nrun = 'true'\ngpus = 'four'\ntimeout = 'soon'\ncache = 'no'", ["--set", "conc=1.5"];
    wrong_inputs: "[stages.a]\nuses = './mine.toml'\nwith = { lok = 'x' }\n[stages.b]\nuses = './mine.toml'\nwith = { lock = 'x', size = 'big' }", [];
    cycle: "[stages.a]\nrun = 'ls {{ stages.c.out }}'\n[stages.b]\nrun = 'true'\nneeds = ['a']\n[stages.c]\nrun = 'ls {{ stages.b.out }}'", [];
    cycle_through_a_trial: "[stages.server]\nkind = 'service'\nrun = 'ls {{ stages.measure.out }}'\n[stages.measure]\nrun = 'curl {{ stages.server.url }}'", [];
    not_a_service: "[stages.server]\nrun = 'serve'\nready = { tcp = true }\n[stages.a]\nrun = 'curl {{ stages.server.url }}'\n[stages.b]\nkind = 'warmup'\nrun = 'true'\n[stages.c]", [];
    missing_file: "[stages.a]\nrun = \"cat {{ file('trace.jsonl') }}\"\n[stages.b]\nrun = \"cat {{ files('*.csv') }}\"", [];
    missing_base: "extends = 'builtin:agentz'", [];
    extends_itself: "extends = '../work/p.toml'", [];
    bad_template: "[stages.a]\nrun = 'docker inspect -f {{.Id}} x'", [];
    text_in_a_here_document: "[params]\nv = 'x'\n[stages.a]\nrun = '''\ncat <<END\n{{ params.v }}\nEND'''", [];
    too_many_instances: "[params]\na = 1\nb = 1\n[sweep]\na = [1, 2, 3]\n[stages.s]\nrun = 'true'", ["--repeat", "100000"];
    too_much_text: "[stages.a]\nrun = 'echo {{ \"x\" * 1100000 }}'", [];
    too_much_template_work: "[stages.a]\nrun = '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'", [];
    pasted_characters: "[params]\n\u{a0}\u{a0}a = 1\nb =\u{a0}1\nc = “two words”\nd = ‘x’\ne = \"x”\nf = –1\ng\u{200b} = 1\nh = [1，2]\nfine = '“\u{a0}” – ，' # ’", [];
    pasted_characters_in_a_template: "[stages.a]\nrun = 'cat {{ file(‘traces.jsonl’) }}'\nenv.A = '{{\u{a0}out }}'\nenv.FINE = '“{{ out }}”'", [];
    dash_in_a_mention: "[stages.my-client]\nrun = 'true'\n[stages.a]\nrun = 'ls {{ stages.my-client.out }}'", [];
    when_that_gives_text: "[params]\nn = 1\n[stages.a]\nwhen = '{{ params.n }} > 1'\nrun = 'true'", [];
    like_itself: "[stages.a]\nlike = 'b'\nrun = 'true'\n[stages.b]\nlike = 'a'\nrun = 'true'", [];
    unknown_filter_in_any_branch: "[stages.a]\nrun = 'echo {% if false %}{{ out | jion }} {{ out is numbr }}{% endif %}'", [];
    stage_as_a_value: "[stages.a]\nrun = 'true'\n[stages.b]\nrun = 'ls {{ stages.a ~ \"/x\" }}'\n[stages.c]\nrun = ['ls', '{{ [stages.a] }}']", [];
    not_a_variable_name: "[stages.a]\nrun = 'true'\npass_env = 'A, B'\nsecrets = ['HF_*', '$TOKEN']", [];
    too_many_brackets: &format!("[stages.a]\nrun = '{{% set {}a{} = 1 %}}'", "(".repeat(900), ")".repeat(900)), [];
    too_large_a_file: &"#".repeat(17 << 20), [];
}

#[test]
fn a_point_is_never_turned_into_text() {
    for text in ["points.a[0] ~ \"/x\"", "points.a | join(\" \")", "points.a | map(\"string\") | list"] {
        let project = Project::new(&format!("[stages.a]\nrun = 'true'\n[stages.b]\nrun = 'echo {{{{ {text} }}}}'"));
        project.run(&[]).exits(1).says("a stage, point or function is not a value");
    }
}

#[test]
fn an_undefined_item_is_refused_wherever_its_list_or_table_goes() {
    for field in [
        "run = 'echo {{ [1, params.o.b] }}'",
        "run = ['echo', '{{ [1, params.o.b] }}']",
        "run = 'echo {{ (1, params.o.b) | join }}'",
        "run = 'echo {{ [[params.o.b]] | tojson }}'",
        "run = 'echo {{ flags([{\"b\": params.o.b}]) }}'",
        "run = 'true'\nenv = '{{ dict(B=params.o.b) }}'",
        "run = 'true'\nwhen = '1 in [params.o.b]'",
    ] {
        let stderr = refusal(&format!("[params]\no = {{ a = 1 }}\n[stages.a]\n{field}"), &[]);
        assert!(stderr.contains("`params.o.b` is undefined"), "{field}: {stderr}");
    }
    let mapped = "[stages.a]\nrun = \"echo {{ [{'a': 1}, {}] | map(attribute='a') | sum }}\"";
    assert!(refusal(mapped, &[]).contains("undefined"));
}

#[test]
fn a_chain_is_refused_before_it_overflows_the_stack() {
    // With this many stages, templates are compiled on threads that have small stacks.
    let others: String = (0..200).map(|index| format!("[stages.s{index}]\nrun = 'true'\n")).collect();
    let chains = [
        ("{{ 1", " + 1", " }}", 499),
        ("{{ out", " | trim", " }}", 499),
        ("{{ ", "not ", "out }}", 999),
        ("{{ ", "- ", "port }}", 999),
        ("{{ ", "1 if out else ", "1 }}", 249),
        ("{% if out %}", "{% elif out %}", "{% endif %}", 500),
    ];
    for (start, link, end, most) in chains {
        let pipeline = |links| format!("{others}[stages.a]\nrun = ': {start}{}{end}'", link.repeat(links));
        Project::new(&pipeline(most)).pipe(&["check", "p.toml"]).ok();
        for links in [most + 1, 50_000] {
            Project::new(&pipeline(links)).pipe(&["check", "p.toml"]).exits(2).says("is over the limit of");
        }
    }
    let long_list = format!("[stages.a]\nrun = 'echo {{{{ [{}] | sum }}}} > x'", "1 + 1, ".repeat(5000));
    assert_eq!(Project::new(&long_list).run(&[]).ok().output("a", "x"), "10000\n");
}

#[test]
fn a_misspelt_param_in_an_extending_file_is_refused() {
    let project = Project::new("extends = 'base.toml'\n[params]\ncnoc = 8");
    project.write("base.toml", "[params]\nconc = 1\n[stages.a]\nrun = 'echo {{ params.conc }}'");
    project.run(&[]).exits(2).says("p.toml:3").says("did you mean `conc`?");
}

#[test]
fn a_bom_crlf_and_an_awkward_folder_give_the_same_result() {
    let pipeline = "[params]\nv = 'é'\n\n[stages.s]\nrun = '''\ncat {{ file('in.txt') }} \\\n  > x\necho {{ params.v }} >> x\n'''\n";
    let saved = [pipeline.to_owned(), format!("\u{feff}{}", pipeline.replace('\n', "\r\n"))];
    let keys = saved.into_iter().zip(["plain", "my 'runs' – größe $HOME"]).map(|(text, folder)| {
        let mut project = Project::empty();
        (project.dir, project.cache) = (project.dir.join(folder), project.scratch.join(folder));
        project.write("p.toml", &text);
        project.write("in.txt", "in\n");
        let run = project.run(&[]).ok();
        assert_eq!(run.output("s", "x"), "in\né\n");
        run.stage("s")["key"].clone()
    });
    let keys: Vec<_> = keys.collect();
    assert_eq!(keys[0], keys[1]);
}

//! `pipe report` as Markdown and CSV, of runs and of InferenceX's files.

use serde_json::{Value, json};

use crate::support::sweep::project;
use crate::support::{Ended, Project, fixture};

#[test]
fn a_page_is_written_only_by_a_run_that_measured() {
    let project = project("");
    assert!(project.run(&[]).ok().results().join("report.html").exists());
    let page = project.run(&[]).ok().results().join("report.html");
    assert!(!page.exists());
    assert_eq!(project.pipe(&["report"]).ok().stdout.trim(), page);
    assert!(project.read(page).contains("From the cache, taken"));
}

#[test]
fn a_page_holds_no_key_and_none_of_the_callers_environment() {
    let project = project("[stages.server.env]\nTUNING = 'declared-value'\n");
    let mut command = project.command(&["run", "p.toml"]);
    Ended::from(command.env("PIP_INDEX_URL", "http://127.0.0.1/private-index").output().unwrap()).ok();
    let page = project.read("results/p/latest/report.html");
    assert!(page.contains("declared-value") && page.contains("--api-key ***"));
    assert!(!page.contains("private-index") && !page.contains("hunter2"));
}

#[test]
fn a_key_is_masked_wherever_the_page_would_show_it() {
    let project = Project::new(
        r#"params = { args = ["--api-key", "hunter2"], json = { api_key = "hunter2" }, password = 8675309, repo = "https://hunter2@host/a" }
        [stages.m]
        kind = "measure"
        run = ": {{ params.args }} {{ params.json }} -H 'Authorization: Bearer hunter2'"
        env.HUGGING_FACE_HUB_TOKEN = "hunter2"
        probes = ["echo --api-key hunter2"]"#,
    );
    let page = project.read(project.run(&[]).ok().results().join("report.html"));
    assert!(page.contains("Bearer ***") && !page.contains("hunter2"), "{page}");
    assert!(!page.contains("8675309"), "{page}");
}

#[test]
fn a_swept_key_is_masked_and_its_points_stay_apart() {
    let project = Project::new(
        r#"params = { args = "", api_key = "" }
        sweep = { args = ["--api-key hunter2 -b 1", "--api-key hunter2 -b 2"], api_key = ["hunter3", "hunter4"] }
        [stages.m]
        kind = "measure"
        env = { ARGS = "{{ params.args }}", API_KEY = "{{ params.api_key }}" }
        run = """echo '{"figures": {"tput": 1}}' > data.json""""#,
    );
    let ended = project.run(&[]).ok();
    let page = project.read(ended.results().join("report.html"));
    let [markdown, csv] = ["md", "csv"].map(|format| project.pipe(&["report", "--format", format]).ok().stdout);
    for text in [&page, &markdown, &csv, &ended.stderr] {
        assert!(text.contains("--api-key") && !text.contains("hunter"), "{text}");
    }
    assert_eq!(csv.lines().count(), 5, "{csv}");
}

#[test]
fn points_that_read_the_same_once_masked_are_not_merged() {
    let project = Project::new(
        r#"params = { conc = 1, api_key = "" }
        sweep = { conc = [1, 2], api_key = ["a", "b"] }
        [stages.m]
        kind = "measure"
        run = """: {{ params.api_key }}; echo '{"figures": {"tput": {{ params.conc }} }}' > data.json""""#,
    );
    let page = project.read(project.run(&[]).ok().results().join("report.html"));
    assert_eq!(page.matches(r#"<g class="line "#).count(), 2, "a line for each key");

    let row = |user| json!({ "conc": 4, "tput_per_gpu": 1.0, "model": format!("https://{user}@host/m") });
    project.write("rows.json", &json!([row("a"), row("b")]).to_string());
    assert_eq!(project.pipe(&["report", "rows.json", "--format", "csv"]).ok().stdout.lines().count(), 3);
}

#[test]
fn each_variant_of_a_summary_is_a_point() {
    let project = project(
        r#"
        [stages.goodput]
        run = """: {{ stages.measure.out }}; echo '{"figures": {"met": {{ params.isl }}}}' > data.json""""#,
    );
    project.run(&["--set", "conc=4", "--sweep", "isl=1,2", "--sweep", "label=a,b"]).ok();
    let csv = project.pipe(&["report", "--format", "csv"]).ok().stdout;
    let column = |name| {
        let index = csv.lines().next().unwrap().split(',').position(|heading| heading == name).unwrap();
        csv.lines().skip(1).map(|line| line.split(',').nth(index).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(column("met"), column("isl"));
    assert_eq!(column("intvty_p90"), ["25"; 4]);
}

#[test]
fn users_text_stays_text_in_markdown_and_csv() {
    let project = project("[[sweep]]\nconc = [1]\nlabel = ['=1+1', \"@all <b>|*x*\\n[a](b)\"]\n");
    project.write("p.toml", &project.read("p.toml").replace("[sweep]\nconc = [1, 4]", ""));
    project.run(&["-j", "1"]).ok();
    project.pipe(&["report", "-o", "table.md"]).ok();
    let markdown = project.read("table.md");
    let rows: Vec<_> = markdown.lines().skip(4).collect();
    assert_eq!(rows.len(), 2, "{markdown}");
    assert!(
        rows[1].contains(r"| @&#8203;all &lt;b&gt;\|\*x\* \[a\](b) | valid | 100 | 100 | 1 | 9 | 50 | 700 |"),
        "{markdown}"
    );

    let csv = project.pipe(&["report", "--format", "csv"]).ok().stdout;
    assert!(csv.contains("'=1+1,valid,1,100.") && csv.contains("\"'@all <b>|*x*\n[a](b)\",valid"), "{csv}");
}

#[test]
fn inferencex_files_are_reported_with_their_own_figures() {
    let project = Project::empty();
    let text = std::fs::read_to_string(fixture("agentx-clean/expected.json")).unwrap();
    let mut row: Value = serde_json::from_str(&text).unwrap();
    let throughput = row["request_metrics"]["throughput"]["per_gpu"]["total_tput_tps"].clone();
    project.write("a.json", &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    row["conc"] = json!(16);
    row["request_accounting"] =
        json!({ "records_profiled": 80, "records_dropped_total": 25, "records_warmup_dropped": 5 });
    project.write("b.json", &row.to_string());

    let csv = project.pipe(&["report", "b.json", "a.json", "a.json", "--format", "csv"]).ok().stdout;
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with("conc,verdict,samples,tput_per_gpu,"), "{csv}");
    assert!(lines[1].starts_with(&format!("2,valid,1,{throughput},")), "{csv}");
    assert!(lines[2].starts_with("16,invalid,") && lines[2].contains("20% of the measured requests failed"), "{csv}");

    project.write(
        "rows.json",
        r#"[{"conc": 4, "tput_per_gpu": 900.5, "median_ttft": 0.25}, {"conc": 8, "tput_per_gpu": 1e3}]"#,
    );
    assert!(project.pipe(&["report", "rows.json", "--format", "csv"]).ok().stdout.contains("\n4,valid,1,900.5,0.25,"));
}

#[test]
fn bad_input_is_named_and_overwrites_nothing() {
    let project = Project::empty();
    project.write("other.json", r#"{"name": "x"}"#);
    project.write("old.html", "kept");
    project.pipe(&["report", "other.json", "-o", "old.html"]).exits(2).says("other.json is not one of InferenceX's");
    project.pipe(&["report", "-o", "other.json"]).exits(2).says("name the output .html");
    project.pipe(&["report", "gone.json"]).exits(2).says("cannot read gone.json");
    project.pipe(&["report"]).exits(2).says("there are no runs in results");
    assert_eq!(project.read("old.html"), "kept");
}

//! A relative path starts from the file that set it.

use crate::support::Project;

/// The content of the file that each expression names, where `base/`, `mine/` and the current folder each have their own.
fn files_read(expressions: &[&str]) -> Result<String, String> {
    let project = Project::empty();
    let files: String = expressions.iter().map(|expression| format!("{{{{ {expression} }}}} ")).collect();
    let base = r#"
        [params]
        base = "in"
        mine = ""
        here = ""
        part = ""
        o = { base = "in", list = ["in"] }
        [stages.s]
        uses = "../lib/stage.toml"
        with = { base = "in", mine = "{{ params.mine }}", list = ["in", "{{ params.here }}.txt"] }
    "#;
    project.write("base/b.toml", base);
    project.write("mine/m.toml", "extends = '../base/b.toml'\n[params]\nmine = 'in'");
    let inputs = "[inputs]\nbase = ''\nmine = ''\nlist = []\nlib = 'in'";
    project.write("lib/stage.toml", &format!("{inputs}\n[stage]\nrun = \"cat {files} | xargs > x\""));
    for (folder, text) in [("base", "base\n"), ("mine", "mine\n"), ("lib", "lib\n"), (".", "here\n")] {
        project.write(&format!("{folder}/in"), text);
        project.write(&format!("{folder}/in.txt"), text);
    }
    let ended = project.pipe(&["run", "mine/m.toml", "--json", "--set=here=in", "--set=o.here=in", "--set=part=in#2"]);
    if ended.code == Some(0) { Ok(ended.output("s", "x")) } else { Err(ended.stderr) }
}

#[test]
fn paths_with_equal_text_each_start_from_where_they_were_set() {
    let (expressions, folders): (Vec<_>, Vec<_>) = [
        ("file(params.part | split('#') | first or 'in')", "here"),
        ("file(params.base)", "base"),
        ("file(params.mine)", "mine"),
        ("file(params.here)", "here"),
        ("file(params.o.base)", "base"),
        ("file(params.o.here)", "here"),
        ("file(params.o.list[0])", "base"),
        ("file([params.base, params.mine] | last)", "mine"),
        ("file('in' if params.here else params.mine)", "lib"),
        ("file({'in': 'in.txt'}[params.here])", "lib"),
        ("file('in.' ~ ('txt' if params.here))", "lib"),
        ("files('in', optional=true)", "lib"),
        ("file(inputs.base)", "base"),
        ("file(inputs.mine)", "mine"),
        ("file(inputs.lib)", "lib"),
        ("file(inputs.list[0])", "base"),
        ("file(inputs.list[1])", "here"),
    ]
    .into_iter()
    .unzip();
    assert_eq!(files_read(&expressions).unwrap(), folders.join(" ") + "\n");
    assert_eq!(files_read(&["file(params.mine ~ '.txt')", "file('in.' ~ 'txt')"]).unwrap(), "mine lib\n");
    let refusal = files_read(&["file(params.base)", "file(params.mine ~ '.txt')"]).unwrap_err();
    assert!(refusal.contains("set in different folders"), "{refusal}");
}

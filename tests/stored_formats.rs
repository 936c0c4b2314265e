//! What a released `pipe` stored still opens. Each archive is a cache and a workspace as one format version left them,
//! and is never made again.

use crate::support::{Project, fixture};

#[test]
fn a_run_and_a_cache_of_format_1_open_whole() {
    let project = Project::empty();
    duct::cmd!("tar", "-xzf", fixture("format-1.tar.gz"), "--no-same-owner", "-C", &project.scratch).run().unwrap();
    assert!(project.pipe(&["runs"]).ok().stdout.ends_with("ok      5 ran\n"));
    assert_eq!(project.pipe(&["logs", "load@conc=2"]).ok().stdout, "loaded\n");
    project.pipe(&["report", "-o", "table.csv"]).ok();
    assert!(project.read("table.csv").contains("200"));

    assert_eq!(project.pipe(&["cache", "verify"]).ok().stdout, "3 outputs checked, 0 damaged\n");
    let run = project.run(&[]).ok();
    assert_eq!(run.with_status("cached"), ["client", "load@conc=1", "load@conc=2"]);
    assert_eq!(run.stages("load")[1]["data"]["figures"]["tput_per_gpu"], 200);
}

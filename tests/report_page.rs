//! The report as a browser shows it.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::sweep::{project, set};
use crate::support::{Ended, Project};

const HOSTILE: &str = "</title></style><script>document.title='x'</script><img src=x>\"'&amp;";

const CAPTURES: &str = r#"
[stages.profile]
run = """: {{ stages.measure.out }}; printf %s {{ {'captures': [{'folder': 'profile_001', 'summary':
  {'busy_share': 0.875, 'top': [{'name': params.label, 'calls': 3, 'ms': 1.5, 'share': 0.5}]}}]} }} > data.json"""
"#;

/// The report allows no script, so a frame around it does the looking.
const INSPECTOR: &str = r##"<!doctype html><iframe src="report.html" style="width: WIDTHpx; height: 900px"></iframe><pre></pre>
<script>onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  const outside = mark => {
    const a = mark.getBoundingClientRect(), b = mark.closest("svg").getBoundingClientRect();
    return !a.width || a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
  };
  const brightness = colour => Number(colour.match(/\d+/)[0]), body = frames[0].getComputedStyle(page.body);
  document.querySelector("pre").textContent = JSON.stringify({
    sections: all("section").map(section => section.id),
    marks: all("#pareto circle").length,
    nights: all("#trends tbody tr:first-child td:nth-of-type(1) circle").length,
    stray: all("circle").filter(outside).length,
    brokenLinks: all("a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
    active: all("script, img, iframe, object").length + frames[0].performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    dark: brightness(body.backgroundColor) < 64 && brightness(body.color) > 192,
    text: encodeURIComponent(page.body.innerText),
  });
}</script>"##;

fn inspect(project: &Project, width: u32, dark: bool) -> Value {
    project.write("inspect.html", &INSPECTOR.replace("WIDTH", &width.to_string()));
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]);
    chromium.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    chromium.arg(format!("--user-data-dir={}/chromium", project.scratch));
    chromium.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
    let dom = Ended::from(chromium.arg(format!("file://{}/inspect.html", project.dir)).output().unwrap()).ok().stdout;
    serde_json::from_str(dom.split_once("<pre>").unwrap().1.split_once("</pre>").unwrap().0).unwrap()
}

fn encoded(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.!~*'()".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}

#[test]
#[ignore = "needs Chromium"]
fn every_section_shows_in_light_and_dark_and_on_a_phone() {
    let project = project(CAPTURES);
    let labels = format!("[sweep]\nlabel = {}", json!(["plain", HOSTILE]));
    project.write("p.toml", &project.read("p.toml").replace("[sweep]", &labels));
    for _ in 0..4 {
        project.pipe(&["schedule", "p.toml", "--once"]).ok();
    }
    set(&project, "speed", "50");
    set(&project, "version", HOSTILE);
    project.pipe(&["schedule", "p.toml", "--once"]).exits(3);
    project.pipe(&["report", "-o", "report.html"]).ok();

    let sections = [
        "regressions",
        "pareto",
        "table",
        "latency",
        "figures",
        "settings",
        "trends",
        "timeline",
        "captures",
        "evidence",
    ];
    for (width, dark) in [(1280, false), (390, true)] {
        let mut found = inspect(&project, width, dark);
        let text = found.as_object_mut().unwrap().remove("text").unwrap();
        for shown in [HOSTILE, "Pareto front", "Prefix cache hits", "Power", "87.5%", "server idle", "--boost 1"] {
            assert!(text.as_str().unwrap().contains(&encoded(shown)), "{shown} is not on the page");
        }
        let expected = json!({
            "sections": sections, "marks": 4, "nights": 5, "stray": 0, "brokenLinks": 0, "active": 0, "overflows": false, "dark": dark,
        });
        assert_eq!(found, expected);
    }
}

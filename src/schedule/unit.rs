//! A systemd user unit that keeps the scheduler running.

use anyhow::ensure;
use camino::Utf8Path;

use crate::places::variable;

/// A unit starts with almost no environment. These say where things are, and none is a secret.
const CARRIED: [&str; 6] = ["PATH", "PIPE_CACHE_DIR", "PIPE_HOST_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME"];

pub fn render(names: &[&str], folder: &Utf8Path, argv: &[String]) -> anyhow::Result<String> {
    let (names, folder) = (names.join(", "), folder.as_str());
    ensure!(
        ![&names, folder].iter().any(|text| text.contains(char::is_control)),
        "systemd cannot take a name or folder with a line break in it"
    );
    let [names, folder] = [&names, folder].map(|text| text.replace('%', "%%"));
    // systemd expands variables in the arguments, but not in the program's path.
    let word =
        |(index, word): (usize, &String)| quoted(&if index == 0 { word.clone() } else { word.replace('$', "$$") });
    let command = argv.iter().enumerate().map(word).collect::<Vec<_>>().join(" ");
    let set = |name: &&str| Some(format!("Environment={}\n", quoted(&format!("{name}={}", variable(name)?))));
    let environment: String = CARRIED.iter().filter_map(set).collect();
    Ok(format!(
        "\
[Unit]
Description=pipe schedule ({names})

[Service]
WorkingDirectory={folder}/
ExecStart={command}
{environment}# Secrets such as HF_TOKEN go in this file, as NAME=value lines.
EnvironmentFile=-%E/pipe/schedule.env
# Only the scheduler is signalled, so that it can stop its servers in order.
KillMode=mixed
OOMPolicy=continue
SuccessExitStatus=143
Restart=on-failure
RestartSec=60

[Install]
WantedBy=default.target
"
    ))
}

fn quoted(word: &str) -> String {
    let escaped =
        word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r").replace('%', "%%");
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stay_words() {
        let argv = ["/bin/pipe", "100% \"$HOME\"\nUser=root\\"].map(String::from);
        let unit = render(&["a"], "/my 50% runs".into(), &argv).unwrap();
        assert!(unit.contains("\nWorkingDirectory=/my 50%% runs/\n"));
        assert!(unit.contains(r#"ExecStart="/bin/pipe" "100%% \"$$HOME\"\nUser=root\\""#));
        assert!(render(&["a"], "/a\nb".into(), &argv).is_err());
    }
}

//! `pipe graph`: one node a stage, however many points it runs at.

use std::collections::BTreeMap;
use std::process::ExitCode;

use crate::graph::Graph;
use crate::pipeline::stage::Kind;
use crate::template::Mention;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: super::Selection,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Mermaid,
    Dot,
}

struct Node {
    name: &'static str,
    kind: Kind,
    instances: usize,
    after: Vec<&'static str>,
}

impl Node {
    fn label(&self) -> String {
        let kind = (self.kind != Kind::Task).then(|| format!(" ({})", self.kind.name()));
        let count = (self.instances > 1).then(|| format!(" x{}", self.instances));
        format!("{}{}{}", self.name, kind.unwrap_or_default(), count.unwrap_or_default())
    }
}

fn nodes(graph: &Graph) -> (Vec<Node>, BTreeMap<&'static str, usize>) {
    let (mut nodes, mut index) = (Vec::<Node>::new(), BTreeMap::new());
    for stage in graph.units.iter().flat_map(|unit| &unit.trial.members).chain(&graph.unconsumed) {
        let at = *index.entry(stage.name).or_insert(nodes.len());
        if at == nodes.len() {
            nodes.push(Node { name: stage.name, kind: stage.kind, instances: 0, after: Vec::new() });
        }
        nodes[at].instances += 1;
        let mentioned = stage.mentions.iter().filter_map(|mentioned| match mentioned.what {
            Mention::Stage { name, .. } | Mention::Points(name) => Some(name),
            _ => None,
        });
        for name in mentioned.chain(stage.needs.iter().chain(&stage.during).map(|(name, _)| *name)) {
            if !nodes[at].after.contains(&name) {
                nodes[at].after.push(name);
            }
        }
    }
    nodes.iter_mut().for_each(|node| node.after.retain(|name| index.contains_key(name)));
    (nodes, index)
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (nodes, index) = nodes(args.selection.check()?.graph);
    let lines = |node: &dyn Fn(usize, String) -> String, edge: &dyn Fn(usize, usize) -> String| -> String {
        let edges = nodes.iter().enumerate().flat_map(|(to, node)| node.after.iter().map(move |from| (*from, to)));
        nodes
            .iter()
            .enumerate()
            .map(|(at, one)| node(at, one.label()))
            .chain(edges.map(|(from, to)| edge(index[from], to)))
            .collect()
    };
    super::print(&match args.format {
        Format::Text => {
            let after = |node: &Node| {
                if node.after.is_empty() { String::new() } else { format!("<- {}", node.after.join(", ")) }
            };
            crate::ui::table(&nodes.iter().map(|node| vec![node.label(), after(node)]).collect::<Vec<_>>(), 0..0)
        }
        Format::Mermaid => {
            format!(
                "flowchart LR\n{}",
                lines(&|at, label| format!("  s{at}[\"{label}\"]\n"), &|from, to| format!("  s{from} --> s{to}\n"))
            )
        }
        Format::Dot => {
            let body = lines(&|at, label| format!("  s{at} [label=\"{label}\"];\n"), &|from, to| {
                format!("  s{from} -> s{to};\n")
            });
            format!("digraph pipeline {{\n  rankdir=LR;\n  node [shape=box];\n{body}}}\n")
        }
    })
}

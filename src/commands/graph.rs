//! `pipe graph`: one node a stage, however many points it runs at.

use std::process::ExitCode;

use rustc_hash::FxHashMap;

use crate::graph::Graph;
use crate::pipeline::stage::{Kind, Stage};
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
    /// The nodes that it follows, by index.
    after: Vec<usize>,
}

impl Node {
    fn label(&self) -> String {
        let kind = (self.kind != Kind::Task).then(|| format!(" ({})", self.kind.name()));
        let count = (self.instances > 1).then(|| format!(" x{}", self.instances));
        format!("{}{}{}", self.name, kind.unwrap_or_default(), count.unwrap_or_default())
    }
}

/// The names of the stages that it mentions, needs or accompanies.
fn named_by(stage: &Stage) -> impl Iterator<Item = &'static str> {
    let mentioned = stage.mentions.iter().filter_map(|mentioned| match mentioned.what {
        Mention::Stage { name, .. } | Mention::Points(name) => Some(name),
        _ => None,
    });
    mentioned.chain(stage.needs.iter().chain(&stage.during).map(|(name, _)| *name))
}

fn nodes(graph: &Graph) -> Vec<Node> {
    let instances = || graph.units.iter().flat_map(|unit| &unit.trial.members).chain(&graph.unconsumed);
    let (mut nodes, mut index) = (Vec::new(), FxHashMap::default());
    for stage in instances() {
        index.entry(stage.name).or_insert_with(|| {
            nodes.push(Node { name: stage.name, kind: stage.kind, instances: 0, after: Vec::new() });
            nodes.len() - 1
        });
    }
    for stage in instances() {
        let node = &mut nodes[index[stage.name]];
        node.instances += 1;
        for earlier in named_by(stage).filter_map(|name| index.get(name)) {
            if !node.after.contains(earlier) {
                node.after.push(*earlier);
            }
        }
    }
    nodes
}

fn edges(nodes: &[Node]) -> impl Iterator<Item = (usize, usize)> {
    nodes.iter().enumerate().flat_map(|(to, node)| node.after.iter().map(move |from| (*from, to)))
}

fn text(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        let after: Vec<_> = node.after.iter().map(|earlier| nodes[*earlier].name).collect();
        vec![node.label(), if after.is_empty() { String::new() } else { format!("<- {}", after.join(", ")) }]
    };
    crate::ui::table(&nodes.iter().map(row).collect::<Vec<_>>(), 0..0)
}

fn mermaid(nodes: &[Node]) -> String {
    let mut text = String::from("flowchart LR\n");
    text.extend(nodes.iter().enumerate().map(|(index, node)| format!("  s{index}[\"{}\"]\n", node.label())));
    text.extend(edges(nodes).map(|(from, to)| format!("  s{from} --> s{to}\n")));
    text
}

fn dot(nodes: &[Node]) -> String {
    let mut text = String::from("digraph pipeline {\n  rankdir=LR;\n  node [shape=box];\n");
    text.extend(nodes.iter().enumerate().map(|(index, node)| format!("  s{index} [label=\"{}\"];\n", node.label())));
    text.extend(edges(nodes).map(|(from, to)| format!("  s{from} -> s{to};\n")));
    text + "}\n"
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let nodes = nodes(args.selection.check()?.graph);
    super::print(&match args.format {
        Format::Text => text(&nodes),
        Format::Mermaid => mermaid(&nodes),
        Format::Dot => dot(&nodes),
    })
}

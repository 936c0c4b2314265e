//! Ordering stages, and naming the cycle where that cannot be done.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::pipeline::source::At;
use crate::pipeline::{Problem, Problems};

/// `(first, then, where that is written)`.
pub type Edge = (usize, usize, At);

/// Nodes `0..count`, each after all that it needs and otherwise as they were written.
pub fn order(count: usize, edges: &[Edge], name: impl Fn(usize) -> &'static str) -> Result<Vec<usize>, Problems> {
    let mut graph = DiGraph::<(), At>::with_capacity(count, edges.len());
    for _ in 0..count {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.iter().map(|&(first, then, at)| (first as u32, then as u32, at)));
    let mut waiting: Vec<usize> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let mut free: BinaryHeap<_> = (0..count).filter(|node| waiting[*node] == 0).map(Reverse).collect();
    let mut ordered = Vec::with_capacity(count);
    while let Some(Reverse(node)) = free.pop() {
        ordered.push(node);
        for next in graph.neighbors(NodeIndex::new(node)).map(NodeIndex::index) {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                free.push(Reverse(next));
            }
        }
    }
    if ordered.len() == count {
        return Ok(ordered);
    }
    Err(petgraph::algo::kosaraju_scc(&graph).into_iter().filter_map(|knot| cycle(&graph, knot, &name)).collect())
}

fn cycle(graph: &DiGraph<(), At>, mut knot: Vec<NodeIndex>, name: impl Fn(usize) -> &'static str) -> Option<Problem> {
    knot.sort_unstable();
    let start = knot[0];
    let needed = graph.neighbors_directed(start, Incoming).find(|node| knot.binary_search(node).is_ok())?;
    let (_, path) = petgraph::algo::astar(graph, start, |node| node == needed, |_| 1, |_| 0)?;
    let names: Vec<_> = std::iter::once(start).chain(path.into_iter().rev()).map(|node| name(node.index())).collect();
    let at = graph[graph.find_edge(needed, start)?].narrow(name(needed.index()));
    Some(
        Problem::at(at, format!("these stages form a cycle: {}", names.join(" -> ")))
            .help("each waits for the next: remove one mention or `needs`"),
    )
}

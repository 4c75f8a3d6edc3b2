//! The order in which nodes are imported.

use raddle_ops::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::proto;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    OnPath,
    Done,
}

/// Each node after those that it reads, and otherwise as in the file. The format asks for that
/// order, but hand-edited models often lack it.
pub fn sorted(nodes: &[proto::Node]) -> Result<Vec<&proto::Node>> {
    let mut producers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name, position).is_none(), "`{name}` is computed twice");
        }
    }
    let mut marks = vec![Mark::Unseen; nodes.len()];
    let mut order = Vec::new();
    for root in 0..nodes.len() {
        if marks[root] == Mark::Done {
            continue;
        }
        marks[root] = Mark::OnPath;
        let mut path = vec![(root, nodes[root].reads().into_iter())];
        while let Some((position, unread)) = path.last_mut() {
            let Some(name) = unread.next() else {
                marks[*position] = Mark::Done;
                order.push(&nodes[*position]);
                path.pop();
                continue;
            };
            let Some(&source) = producers.get(name) else { continue };
            match marks[source] {
                Mark::Done => {}
                Mark::Unseen => {
                    marks[source] = Mark::OnPath;
                    path.push((source, nodes[source].reads().into_iter()));
                }
                Mark::OnPath => {
                    return Err(error!(
                        "the graph has a cycle: node `{}` reads `{name}`, which depends on its \
                         own result",
                        nodes[*position].label()
                    ));
                }
            }
        }
    }
    Ok(order)
}

//! Leaves each vector loop directly around one block, and at most a few vectors long.

use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, DType, Graph, Index, Tensor, Var};
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, Vars, loops, sites};
use raddle_target::Target;

/// A vector loop of up to this many vectors is written out in full.
const MAX_VECTORS: i64 = 8;
/// A vector loop around another is unrolled up to this extent.
const MAX_OUTER_EXTENT: i64 = 16;

/// The lanes that a stage is computed with.
pub fn width(tensor: &Tensor, target: &Target) -> i64 {
    target.lanes(tensor.lane_bytes())
}

pub fn normalize(graph: &Graph, nodes: &[Node], target: &Target) -> Vec<Node> {
    Normalizer { graph, target, vars: Vars::after(nodes) }.nodes(nodes, None)
}

struct Normalizer<'a> {
    graph: &'a Graph,
    target: &'a Target,
    vars: Vars,
}

impl Normalizer<'_> {
    /// `sinking` is a vector loop from further out that is to go around each block.
    fn nodes(&mut self, nodes: &[Node], sinking: Option<&Loop>) -> Vec<Node> {
        let mut result = Vec::new();
        for node in nodes {
            match (node, sinking) {
                (Node::Block(_), None) => result.push(node.clone()),
                (Node::Block(block), Some(vector)) => result.extend(self.in_strips(vector, block)),
                (Node::Loop(each), _) => match self.kind(each) {
                    LoopKind::Vector => result.extend(self.nodes(&each.body, Some(each))),
                    kind => result.push(Node::Loop(Loop {
                        kind,
                        body: self.nodes(&each.body, sinking),
                        ..each.clone()
                    })),
                },
            }
        }
        result
    }

    fn kind(&self, each: &Loop) -> LoopKind {
        let uses = |indices: &[Index]| indices.iter().any(|index| index.uses(each.var));
        let lanes_collide = || {
            sites(&each.body).iter().any(|site| {
                uses(site.block.spatial(self.graph)) && uses(site.block.reduction(self.graph))
            })
        };
        let holds_vectors = || {
            loops(&each.body).iter().any(|inner| inner.kind == LoopKind::Vector && inner.extent > 1)
        };
        match each.kind {
            _ if each.extent == 1 => LoopKind::Unrolled,
            LoopKind::Vector if holds_vectors() || lanes_collide() => {
                if each.extent <= MAX_OUTER_EXTENT { LoopKind::Unrolled } else { LoopKind::Serial }
            }
            kind => kind,
        }
    }

    fn in_strips(&mut self, vector: &Loop, block: &Block) -> Vec<Node> {
        let tensor = &self.graph[block.stage];
        let (width, body) = (width(tensor, self.target), block.body(self.graph));
        // Enough independent work to hide latency, without a long body many times over.
        let (most, per_strip) = match body.cost() {
            ..=80 => (MAX_VECTORS, 4),
            // The functions of `f64` are the longest chains.
            81..=400 if tensor.dtype == DType::F64 && body.cost() > body.size() => {
                (MAX_VECTORS / 2, 4)
            }
            81..=400 => (MAX_VECTORS / 2, 2),
            _ => (1, 1),
        };
        let (mut block, mut inner) =
            (block.clone(), Loop { var: self.vars.fresh(), ..vector.header() });
        let rename = |block: &mut Block, value: Index| {
            block.substitute(&|var: Var| (var == vector.var).then(|| value.clone()))
        };
        if vector.extent <= most * width {
            rename(&mut block, inner.var.into());
            return inner.around(vec![Node::Block(block)]);
        }
        inner.extent = per_strip * width;
        let outer = Loop {
            var: self.vars.fresh(),
            extent: ceil_div(vector.extent, inner.extent),
            kind: LoopKind::Serial,
            ..vector.header()
        };
        let value = Index::from(outer.var) * inner.extent + inner.var;
        rename(&mut block, value.clone());
        block.guards.extend(
            (vector.extent % inner.extent != 0).then(|| Condition::less(value, vector.extent)),
        );
        outer.around(inner.around(vec![Node::Block(block)]))
    }
}

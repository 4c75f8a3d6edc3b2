//! A scheduled program: loop trees whose leaves evaluate stages.

use raddle_ir::{
    Atom, Condition, Dot, Expr, Graph, Index, Ranges, Subscript, TensorId, TimeLoop, Var,
};
use rustc_hash::FxHashMap;

use crate::Refusal;
use crate::gpu::{GpuIndex, GpuSteps};

#[derive(Clone, Debug)]
pub struct Nest {
    /// The graph after the steps that change stages.
    pub graph: Graph,
    /// In the order in which they run.
    pub kernels: Vec<Kernel>,
    /// The storage of the tensors that no loop holds.
    pub buffers: FxHashMap<TensorId, Storage>,
    /// The stages that hardly any iteration needs.
    pub rare: Vec<TensorId>,
    pub warnings: Vec<Refusal>,
    pub gpu: GpuSteps,
    /// For each product that `round_up` made, the extents that its axes had.
    pub originals: FxHashMap<TensorId, Vec<Index>>,
    /// If it runs on several ranks, what each computes of a stage. The verifier sees them all as one.
    pub shares: FxHashMap<TensorId, Vec<Share>>,
}

/// The points whose `position` is from `first` to before `end`, which are functions of the sizes.
#[derive(Clone, Debug)]
pub struct Share {
    pub position: Index,
    pub first: Index,
    pub end: Index,
    /// Positions that are so far apart count as the same.
    pub period: Option<i64>,
    /// If not, other points may be computed too.
    pub is_exact: bool,
}

impl Share {
    /// Stands for the step of the time loop.
    pub const STEP: Var = Var::Sum(0);
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// The stage that owns the outermost loops.
    pub root: TensorId,
    /// Whether it depends on no input, and so runs once, when loading.
    pub is_setup: bool,
    /// The time loop whose steps it takes, all of them.
    pub time_loop: Option<TimeLoop>,
    pub body: Vec<Node>,
}

#[derive(Clone, Debug)]
pub enum Node {
    Loop(Loop),
    Block(Block),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    Serial,
    Parallel,
    Unrolled,
    Vector,
}

#[derive(Clone, Debug)]
pub struct Loop {
    /// Distinct within the kernel. It runs from 0.
    pub var: Var,
    pub extent: i64,
    pub kind: LoopKind,
    pub name: String,
    pub owner: TensorId,
    /// Whether it comes from its owner's reduction axes.
    pub reduces: bool,
    /// The name that `accumulate` gives to a buffer for the owner's results during each iteration.
    pub accumulator: Option<String>,
    /// Where those results are kept, once the target is known.
    pub accumulation: Option<Accumulation>,
    pub prefetches: Vec<Prefetch>,
    pub binding: Option<GpuIndex>,
    /// How many iterations' tiles a GPU holds in shared memory at once.
    pub buffers: i64,
    /// Whether it and the loops inside are one matrix instruction.
    pub is_instruction: bool,
    /// The instruction that takes all its terms at once. It is unrolled, and holds only a vector loop.
    pub dot: Option<Dot>,
    /// The step of the kernel's time loop that an iteration belongs to.
    pub time: Option<Index>,
    /// Tensors that live for one iteration.
    pub locals: Vec<(TensorId, Storage)>,
    pub body: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Accumulation {
    /// Throughout the loop.
    Registers,
    /// Throughout each iteration.
    Buffer(Storage),
}

/// Fetches the part of a tensor that the loop will use some iterations later.
#[derive(Clone, Debug)]
pub struct Prefetch {
    pub tensor: TensorId,
    pub ahead: i64,
}

/// Evaluates a stage's body at one point. A reduction starts afresh where all its axes are 0.
#[derive(Clone, Debug)]
pub struct Block {
    pub stage: TensorId,
    /// The value of each spatial axis, then of each reduction axis.
    pub bindings: Vec<Index>,
    /// It runs only where all of these hold.
    pub guards: Vec<Condition>,
    /// Tensors that it reads from a copy, applied in order.
    pub copies: Vec<(TensorId, TensorId)>,
}

/// A dense row-major array that holds all of a tensor, or a box of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    pub dimensions: Vec<Dimension>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// An element's coordinate, as a function of the tensor's axes.
    pub coordinate: Index,
    /// The first coordinate held, as a function of the loops outside.
    pub origin: Index,
    pub extent: i64,
    /// Whether coordinates that are `extent` apart take turns in one place.
    pub is_folded: bool,
}

impl Storage {
    pub fn row_major(shape: &[i64]) -> Storage {
        let dimension = |(axis, &extent)| Dimension::whole(Index::axis(axis), extent);
        Storage { dimensions: shape.iter().enumerate().map(dimension).collect() }
    }

    pub fn is_folded(&self) -> bool {
        self.dimensions.iter().any(|each| each.is_folded)
    }

    /// Whether no element's address depends on the length of the axis.
    pub fn can_grow_along(&self, axis: usize) -> bool {
        let (first, var) = (&self.dimensions[0].coordinate, Var::axis(axis));
        let block = match first.as_atom() {
            Some(Atom::Div(own, block)) if own.as_var() == Some(var) => *block,
            _ => 1,
        };
        let is_steady = |own: &Dimension| {
            !own.coordinate.uses(var) || own.coordinate == Index::axis(axis) % block
        };
        *first == Index::axis(axis) / block && self.dimensions[1..].iter().all(is_steady)
    }

    pub fn shape(&self) -> Vec<i64> {
        self.dimensions.iter().map(|dimension| dimension.extent).collect()
    }

    pub fn elements(&self) -> i64 {
        self.dimensions.iter().fold(1, |count, dimension| count.saturating_mul(dimension.extent))
    }

    /// Where in the array, along each dimension, the element at `subscripts` lies.
    pub fn position(&self, subscripts: &[Index]) -> Vec<Index> {
        let position = |each: &Dimension| {
            let own = each.coordinate.at(subscripts) - each.origin.clone();
            if each.is_folded { own % each.extent } else { own }
        };
        self.dimensions.iter().map(position).collect()
    }

    pub fn address(&self, subscripts: &[Index]) -> Index {
        Index::flatten(&self.position(subscripts), &self.shape())
    }
}

impl Dimension {
    pub fn whole(coordinate: Index, extent: i64) -> Dimension {
        Dimension { coordinate, origin: Index::default(), extent, is_folded: false }
    }
}

impl Loop {
    pub fn serial(var: Var, extent: i64, name: String, owner: TensorId, reduces: bool) -> Loop {
        Loop {
            var,
            extent,
            kind: LoopKind::Serial,
            name,
            owner,
            reduces,
            accumulator: None,
            accumulation: None,
            prefetches: Vec::new(),
            binding: None,
            buffers: 1,
            is_instruction: false,
            dot: None,
            time: None,
            locals: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Whether each iteration ends before the next begins.
    pub fn is_ordered(&self) -> bool {
        matches!(self.kind, LoopKind::Serial | LoopKind::Unrolled) && self.binding.is_none()
    }

    /// A loop with the same range, name and kind, and nothing in it.
    pub fn header(&self) -> Loop {
        let plain =
            Loop::serial(self.var, self.extent, self.name.clone(), self.owner, self.reduces);
        Loop { kind: self.kind, binding: self.binding, ..plain }
    }

    pub fn around(self, body: Vec<Node>) -> Vec<Node> {
        vec![Node::Loop(Loop { body, ..self })]
    }
}

impl Block {
    /// The stage's body over its own axes, reading the copies.
    pub fn body(&self, graph: &Graph) -> Expr {
        self.reading_copies(&graph[self.stage].stage().expect("a block evaluates a stage").body)
    }

    pub fn reading_copies(&self, value: &Expr) -> Expr {
        self.copies.iter().fold(value.clone(), |body, &(from, to)| body.redirect(from, to))
    }

    /// The tensor that it reads in place of `tensor`.
    pub fn copy_of(&self, tensor: TensorId) -> TensorId {
        self.copies.iter().fold(tensor, |read, &(from, to)| if read == from { to } else { read })
    }

    pub fn sources(&self, graph: &Graph) -> Vec<TensorId> {
        graph[self.stage].loaded().into_iter().map(|source| self.copy_of(source)).collect()
    }

    pub fn spatial(&self, graph: &Graph) -> &[Index] {
        &self.bindings[..graph[self.stage].rank()]
    }

    pub fn reduction(&self, graph: &Graph) -> &[Index] {
        &self.bindings[graph[self.stage].rank()..]
    }

    pub fn substitute(&mut self, value: &impl Fn(Var) -> Option<Index>) {
        self.bindings.iter_mut().for_each(|binding| *binding = binding.substitute(value));
        self.guards.iter_mut().for_each(|guard| guard.0 = guard.0.substitute(value));
    }
}

/// A block, with the loops around it from the outermost in.
#[derive(Clone)]
pub struct Site<'a> {
    pub loops: Vec<&'a Loop>,
    pub block: &'a Block,
}

/// The elements of a tensor that one load or store touches.
#[derive(Clone, Debug)]
pub struct Access {
    /// A subscript that depends on data is a variable of its own, over the whole axis.
    pub subscripts: Vec<Index>,
    pub conditions: Vec<Condition>,
    pub ranges: Ranges,
}

impl Site<'_> {
    pub fn ranges(&self) -> Ranges {
        self.loops.iter().map(|each| (each.var, each.extent)).collect()
    }

    pub fn is_inside(&self, var: Var) -> bool {
        self.loops.iter().any(|each| each.var == var)
    }

    /// The step of the kernel's time loop that it is in.
    pub fn time(&self) -> Option<&Index> {
        self.loops.iter().find_map(|each| each.time.as_ref())
    }

    pub fn write(&self, graph: &Graph) -> Access {
        let (subscripts, conditions) =
            (self.block.spatial(graph).to_vec(), self.block.guards.clone());
        Access { subscripts, conditions, ranges: self.ranges() }
    }

    pub fn reads(&self, graph: &Graph, tensor: TensorId) -> Vec<Access> {
        let mut reads: Vec<Access> = Vec::new();
        let is_own = tensor == self.block.stage && graph[tensor].recurrence().is_some();
        if !is_own && !self.block.sources(graph).contains(&tensor) {
            return reads;
        }
        let bindings = &self.block.bindings;
        self.block.body(graph).guarded_loads(&mut |load, known| {
            if load.tensor != tensor {
                return;
            }
            let mut ranges = self.ranges();
            let subscript = |(axis, subscript): (usize, &Subscript)| match subscript.as_affine() {
                Some(index) => index.at(bindings),
                None => {
                    let any = Var::Lookup(axis as u32);
                    ranges.set(any, raddle_ir::Interval::below(graph[tensor].axes[axis].size()));
                    any.into()
                }
            };
            let subscripts: Vec<_> = load.subscripts.iter().enumerate().map(subscript).collect();
            let known = known.iter().map(|condition| condition.map(|index| index.at(bindings)));
            // The check at run time keeps a lookup within a dynamic axis.
            let looked_up = (graph[tensor].axes.iter().zip(&load.subscripts).zip(&subscripts))
                .filter(|((axis, own), _)| axis.extent.is_dynamic() && own.as_affine().is_none())
                .flat_map(|((axis, _), index)| axis.holds(index));
            let conditions: Vec<_> =
                self.block.guards.iter().cloned().chain(known).chain(looked_up).collect();
            if !reads.iter().any(|r| r.subscripts == subscripts && r.conditions == conditions) {
                reads.push(Access { subscripts, conditions, ranges });
            }
        });
        reads
    }

    /// Its write of `tensor`, or its reads.
    pub fn accesses(&self, graph: &Graph, tensor: TensorId) -> Vec<Access> {
        if self.block.stage == tensor { vec![self.write(graph)] } else { self.reads(graph, tensor) }
    }
}

/// Every block under `nodes`, in order.
pub fn sites(nodes: &[Node]) -> Vec<Site<'_>> {
    fn collect<'a>(nodes: &'a [Node], loops: &mut Vec<&'a Loop>, found: &mut Vec<Site<'a>>) {
        for node in nodes {
            match node {
                Node::Block(block) => found.push(Site { loops: loops.clone(), block }),
                Node::Loop(each) => {
                    loops.push(each);
                    collect(&each.body, loops, found);
                    loops.pop();
                }
            }
        }
    }
    let mut found = Vec::new();
    collect(nodes, &mut Vec::new(), &mut found);
    found
}

/// Every loop under `nodes`, outer ones first.
pub fn loops(nodes: &[Node]) -> Vec<&Loop> {
    let inner = nodes.iter().filter_map(|node| match node {
        Node::Loop(each) => Some([each].into_iter().chain(loops(&each.body))),
        Node::Block(_) => None,
    });
    inner.flatten().collect()
}

pub fn for_each_block(nodes: &mut [Node], change: &mut impl FnMut(&mut Block)) {
    for node in nodes {
        match node {
            Node::Block(block) => change(block),
            Node::Loop(each) => for_each_block(&mut each.body, change),
        }
    }
}

pub fn for_each_loop(nodes: &mut [Node], change: &mut impl FnMut(&mut Loop)) {
    for node in nodes {
        if let Node::Loop(each) = node {
            change(each);
            for_each_loop(&mut each.body, change);
        }
    }
}

/// The list that holds the loop over `var`, and the loop's place in it.
pub fn siblings_mut(nodes: &mut Vec<Node>, var: Var) -> (&mut Vec<Node>, usize) {
    let holds = |node: &Node| loops(std::slice::from_ref(node)).iter().any(|each| each.var == var);
    let place = nodes.iter().position(holds).expect("the loop is in the tree");
    if matches!(&nodes[place], Node::Loop(each) if each.var == var) {
        return (nodes, place);
    }
    let Node::Loop(outer) = &mut nodes[place] else { unreachable!("only loops hold loops") };
    siblings_mut(&mut outer.body, var)
}

pub fn loop_mut(nodes: &mut Vec<Node>, var: Var) -> &mut Loop {
    let (siblings, place) = siblings_mut(nodes, var);
    let Node::Loop(found) = &mut siblings[place] else { unreachable!("a loop was found there") };
    found
}

/// Hands out the loop variables of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Vars(u32);

impl Vars {
    pub fn after(nodes: &[Node]) -> Vars {
        Vars::beyond(loops(nodes).iter().map(|each| each.var))
    }

    pub fn beyond(taken: impl Iterator<Item = Var>) -> Vars {
        match taken.max() {
            Some(Var::Loop(last)) => Vars(last + 1),
            _ => Vars::default(),
        }
    }

    pub fn fresh(&mut self) -> Var {
        self.0 += 1;
        Var::Loop(self.0 - 1)
    }
}

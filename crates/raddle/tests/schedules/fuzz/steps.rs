//! Draws steps. They name real loops, but nothing here asks whether they are legal.

use raddle_ir::{Definition, Dot, Graph, Tensor, TensorId};
use raddle_schedule::gpu::{GpuIndex, Space};
use raddle_schedule::{Action, Digit, LayoutDimension, Rewriter, Schedule, Step};
use rand::RngExt;

use super::programs::Builder;

const FACTORS: [i64; 12] = [1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 8, 16];
/// The product of a stage's unrolled extents, which keeps the C compiler quick.
const MAX_UNROLLED: i64 = 16;

#[derive(Clone)]
struct Loop {
    name: String,
    extent: i64,
    reduces: bool,
}

/// A loop that something can be put in.
#[derive(Clone)]
struct Place {
    stage: String,
    name: String,
    /// Whether it is a reduction loop or inside one.
    is_partial: bool,
    is_vector: bool,
    /// The side that it is on, `0` or `1`, of each cut around it.
    segments: String,
}

struct Drawer<'a> {
    dice: &'a mut Builder,
    steps: Vec<Step>,
    places: Vec<Place>,
    stage: String,
    names: usize,
    is_gpu: bool,
}

pub fn draw(dice: &mut Builder, graph: &Graph, is_gpu: bool) -> Schedule {
    let mut drawer =
        Drawer { dice, steps: vec![], places: vec![], stage: String::new(), names: 0, is_gpu };
    let rewriter = drawer.algorithms(graph);
    let graph = rewriter.graph();
    let mut stages = graph.live();
    // The rules schedule what a step added, unless other steps name it.
    let added = rewriter.winograds().iter().flat_map(|step| {
        step.passes.into_iter().chain(step.direct.into_iter().flatten()).chain([step.result])
    });
    let left: Vec<_> = added.take(if drawer.dice.chance(0.6) { usize::MAX } else { 0 }).collect();
    stages.retain(|id| !left.contains(id));
    stages.retain(|&id| graph[id].stage().is_some());
    let inlined: Vec<_> = (stages.iter().copied())
        .filter(|&id| {
            let chance = if graph[id].is_reduction() { 0.05 } else { 0.15 };
            !graph.is_output(id) && drawer.dice.chance(chance)
        })
        .collect();
    stages.retain(|id| !inlined.contains(id));
    // Through inlined stages.
    let sources = |id| {
        let mut found = graph[id].sources();
        while let Some(n) = found.iter().position(|source| inlined.contains(source)) {
            let gone = found.swap_remove(n);
            found.extend(graph[gone].sources());
        }
        found
    };
    drawer.steps.extend(inlined.iter().map(|&id| Step::new(&graph[id].name, Action::Inline)));
    let scheduled = drawer.dice.pick(&[0.4, 0.8, 1.0]);
    for &id in &stages {
        let sources: Vec<_> = sources(id).into_iter().map(|id| graph[id].clone()).collect();
        let has_steps = drawer.dice.chance(scheduled);
        drawer.stage(&graph[id], &sources, has_steps, graph.is_output(id));
    }
    for each in graph.time_loops() {
        if let Some(&id) = each.body(graph).last().filter(|_| drawer.dice.chance(0.6)) {
            let [depth, front] = [[2, 3, 4, 8], [1, 2, 3, 8]].map(|own| drawer.dice.pick(&own));
            let count = drawer.dice.random.random_range(0..=graph[id].rank());
            let tiles = (0..count).map(|_| drawer.dice.pick(&[1, 2, 5, 100])).collect();
            drawer.steps.push(Step::new(&graph[id].name, Action::TimeTile { depth, front, tiles }));
        }
    }
    let mut hosts = Vec::new();
    for id in drawer.dice.shuffled(stages.clone()) {
        let reads = |reader, source| sources(reader).contains(&source);
        let mut neighbours = stages.clone();
        neighbours.retain(|&other| {
            (reads(id, other) || reads(other, id)) && !hosts.contains(&(other, id))
        });
        if neighbours.is_empty() || drawer.dice.chance(0.35) {
            continue;
        }
        let neighbour = drawer.dice.pick(&neighbours);
        let around =
            hosts.iter().find(|pair| pair.0 == neighbour).filter(|_| drawer.dice.chance(0.5));
        let host = around.map_or(neighbour, |pair| pair.1);
        hosts.push((id, host));
        drawer.stage = graph[id].name.clone();
        drawer.compute_at(&graph[host].name, id > host);
    }
    Schedule { steps: drawer.steps }
}

impl Drawer<'_> {
    fn push(&mut self, action: Action) {
        self.steps.push(Step::new(&self.stage, action));
    }

    /// Tries `winograd` and `precompute` on each stage, and `merge` on each pair.
    fn algorithms(&mut self, graph: &Graph) -> Rewriter {
        let mut rewriter = Rewriter::new(graph);
        let sums = Vec::from_iter(graph.live().into_iter().filter(|&id| graph[id].is_reduction()));
        for (position, &id) in sums.iter().enumerate() {
            let merge = |&other: &TensorId| Action::Merge {
                others: vec![graph[other].name.clone()],
                name: None,
            };
            let dot = Action::Narrow {
                dot: Dot::I16,
                along: Some(self.dice.pick(&["r", "r", "s"]).into()),
            };
            let winograd = Action::Winograd { tile: self.dice.pick(&[2, 4, 6]) };
            let stream = Action::Stream { block: self.dice.pick(&[1, 2, 4, 16]) };
            let units = graph[id].all_axes().map(|_| self.dice.pick(&[1, 2, 4, 8])).collect();
            let round_up = self.dice.chance(0.3).then_some(Action::RoundUp { units });
            let others = [stream, winograd, dot, Action::Precompute].into_iter().chain(round_up);
            for action in sums[position + 1..].iter().map(merge).chain(others) {
                let step = Step::new(&graph[id].name, action);
                self.steps.extend(
                    (self.dice.chance(0.6) && rewriter.push(&step).is_ok()).then_some(step),
                );
            }
        }
        rewriter
    }

    /// A new name, in the segment of `near`.
    fn name(&mut self, near: &str, stem: &str) -> String {
        self.names += 1;
        format!("{}{stem}{}", prefix(near), self.names)
    }

    /// A loop of `stage` in a segment that none of `taken` is in, around or inside.
    fn place_apart(&mut self, stage: &str, is_finished: bool, taken: &[Place]) -> Option<Place> {
        // Now and then one that must be refused, in case it is not.
        let is_careless = self.dice.chance(0.1);
        let is_sensible = |place: &Place| !(place.is_vector || is_finished && place.is_partial);
        let overlap =
            |a: &Place, b: &Place| a.segments.bytes().zip(b.segments.bytes()).all(|(a, b)| a == b);
        let mut places = self.places.clone();
        places.retain(|place| place.stage == stage && (is_careless || is_sensible(place)));
        places.retain(|place| !taken.iter().any(|other| overlap(place, other)));
        (!places.is_empty()).then(|| self.dice.pick(&places))
    }

    fn place(&mut self, stage: &str) -> Option<String> {
        self.place_apart(stage, false, &[]).map(|place| place.name)
    }

    /// Once outside the host's cuts, or else in each segment.
    fn compute_at(&mut self, host: &str, is_consumer: bool) {
        let mut taken = Vec::new();
        while let Some(place) = self.place_apart(host, is_consumer, &taken) {
            self.push(Action::ComputeAt { host: host.into(), at: place.name.clone() });
            taken.push(place);
        }
        if let Some(at) = self.place(host).filter(|_| !is_consumer && self.dice.chance(0.5)) {
            self.push(Action::StoreAt { host: host.into(), at });
        }
    }

    fn stage(&mut self, tensor: &Tensor, sources: &[Tensor], has_steps: bool, is_output: bool) {
        self.stage = tensor.name.clone();
        let axes = tensor.all_axes().enumerate();
        let mut chain: Vec<_> = axes
            .map(|(n, axis)| Loop {
                name: axis.name.clone(),
                extent: axis.size(),
                reduces: n >= tensor.rank(),
            })
            .collect();
        if !has_steps {
            return self.note_places(&chain, "", false, 0);
        }
        let mut sources = sources.to_vec();
        if tensor.is_reduction() && self.dice.chance(0.15) {
            self.rfactor(&mut chain, tensor.rank());
            sources.clear();
        }
        self.nest(chain, "", false, 1);
        if !is_output && tensor.rank() > 0 {
            self.storage(tensor);
        }
        let stage = self.stage.clone();
        for _ in 0..2 {
            if let Some(at) = self
                .place(&stage)
                .filter(|_| self.dice.chance(if tensor.is_reduction() { 0.3 } else { 0.02 }))
            {
                self.push(Action::Accumulate { at, name: None });
            }
        }
        for source in sources {
            let at = self.place(&stage);
            if let Some(at) = self.place(&stage).filter(|_| self.dice.chance(0.06)) {
                let ahead = self.dice.pick(&[1, 2, 8]);
                self.push(Action::Prefetch { tensor: source.name.clone(), at, ahead });
            } else if let Some(at) = at.clone().filter(|_| self.is_gpu && self.dice.chance(0.3)) {
                let tile = self.name("", "tile");
                self.push(Action::Pack {
                    tensor: source.name.clone(),
                    at: Some(at.clone()),
                    name: Some(tile.clone()),
                });
                self.steps.push(Step::new(&tile, Action::StoreIn { space: Space::Shared }));
                self.steps.extend(self.dice.chance(0.3).then(|| Step::new(&tile, Action::Tma)));
                let buffers = self.dice.pick(&[2, 3]);
                self.steps.extend(
                    self.dice
                        .chance(0.4)
                        .then(|| Step::new(&tile, Action::Pipeline { at, buffers })),
                );
            } else if self.dice.chance(0.2) {
                let at = at.filter(|_| self.dice.chance(0.8));
                // A copy of the whole tensor is a stage, which can have steps of its own.
                let name = at.is_none().then(|| self.name("", "copy"));
                self.push(Action::Pack { tensor: source.name.clone(), at, name: name.clone() });
                if let Some(copy) = name.filter(|_| self.dice.chance(0.5)) {
                    self.stage(
                        &Tensor { name: copy, definition: Definition::Input, ..source },
                        &[],
                        true,
                        false,
                    );
                    self.stage = stage.clone();
                }
            }
        }
    }

    fn rfactor(&mut self, chain: &mut Vec<Loop>, rank: usize) {
        let mut reducing = chain.split_off(rank);
        (0..self.dice.pick(&[0, 1, 1, 2])).for_each(|_| self.split_or_fuse(&mut reducing));
        let (factored, partial) = (self.dice.pick(&reducing), self.name("", "partial"));
        self.push(Action::Rfactor { of: factored.name.clone(), name: Some(partial.clone()) });
        if self.dice.chance(0.5) {
            reducing.retain(|each| each.name != factored.name);
            let own = [chain.clone(), vec![Loop { reduces: false, ..factored.clone() }], reducing];
            let total = std::mem::replace(&mut self.stage, partial);
            self.nest(own.concat(), "", false, 1);
            self.stage = total;
        }
        chain.push(factored);
    }

    fn split_or_fuse(&mut self, chain: &mut Vec<Loop>) {
        let n = self.dice.random.random_range(0..chain.len());
        let Loop { name: of, extent, reduces } = chain[n].clone();
        let alike = chain[n..].iter().take_while(|each| each.reduces == reduces).count();
        if alike > 1 && self.dice.chance(0.3) {
            let parts = n..n + self.dice.random.random_range(2..=alike);
            let extent = chain[parts.clone()].iter().map(|each| each.extent).product();
            let name = self.name(&of, "f");
            let loops = chain.splice(parts, [Loop { name: name.clone(), extent, reduces }]);
            let loops = loops.map(|each| each.name).collect();
            return self.push(Action::Fuse { loops, name: Some(name) });
        }
        let (factor, names) =
            (self.dice.pick(&FACTORS), [self.name(&of, "o"), self.name(&of, "i")]);
        let extents = [(extent + factor - 1) / factor, factor.min(extent)];
        chain.splice(
            n..=n,
            [0, 1].map(|n| Loop { name: names[n].clone(), extent: extents[n], reduces }),
        );
        self.push(Action::Split { of, factor, names: Some(names.into()) });
    }

    /// Rearranges and marks a chain of loops, which lies in `segments`.
    fn nest(&mut self, mut chain: Vec<Loop>, segments: &str, is_partial: bool, mut unrolled: i64) {
        for _ in 0..if chain.is_empty() {
            0
        } else {
            self.dice.random.random_range(0..=4 >> segments.len())
        } {
            if chain.len() > 1 && self.dice.chance(0.15) {
                self.reorder(&mut chain);
            }
            self.split_or_fuse(&mut chain);
        }
        if chain.len() > 1 && self.dice.chance(0.6) {
            self.reorder(&mut chain);
        }
        let long: Vec<_> = (0..chain.len()).filter(|&n| chain[n].extent > 1).collect();
        let is_cut = segments.len() < 2 && !long.is_empty() && self.dice.chance(0.18);
        let inner = if is_cut { chain.split_off(self.dice.pick(&long)) } else { Vec::new() };
        let vectors =
            if is_cut { 0 } else { self.dice.pick(&[0, 0, 0, 1, 1, 1, 1, 2]).min(chain.len()) };
        let parallel = self.dice.pick(&[0, 0, 0, 1, 1, 2]);
        let mut free = vec![0, 0, 0, 1, 1, 2];
        for (n, each) in chain.iter().enumerate().rev() {
            let (of, is_vector) = (each.name.clone(), n + vectors >= chain.len());
            let copies =
                if is_vector && n + 1 == chain.len() { each.extent / 8 + 1 } else { each.extent };
            if is_vector && unrolled * copies <= 2 * MAX_UNROLLED {
                unrolled *= copies;
                self.push(Action::Vectorize { of });
            } else if self.is_gpu && self.dice.chance(0.5) {
                let is_block = n < parallel && !each.reduces;
                let index = self.dice.pick(&free);
                free.retain(|each| *each != index || each == &2);
                let index = if is_block { GpuIndex::Block(index) } else { GpuIndex::Thread(index) };
                self.push(Action::Bind { of, index });
            } else if (n < parallel || self.dice.chance(0.03))
                && (!each.reduces || self.dice.chance(0.1))
            {
                self.push(Action::Parallel { of });
            } else if self.dice.chance(0.25) {
                let factor = self.dice.pick(&[None, None, Some(2), Some(3)]);
                if unrolled * factor.unwrap_or(each.extent) <= MAX_UNROLLED {
                    unrolled *= factor.unwrap_or(each.extent);
                    self.push(Action::Unroll { of, factor });
                }
            }
        }
        self.note_places(&chain, segments, is_partial, vectors);
        if is_cut {
            self.cut(
                &inner,
                segments,
                is_partial || chain.iter().any(|each| each.reduces),
                unrolled,
            );
        }
    }

    fn cut(&mut self, chain: &[Loop], segments: &str, is_partial: bool, unrolled: i64) {
        let (of, extent) = (chain[0].name.clone(), chain[0].extent);
        let at = self.dice.random.random_range(1..extent);
        let names = [self.name(&of, "part"), self.name(&of, "part")];
        self.push(Action::Cut { of: of.clone(), at, names: Some(names.clone().into()) });
        for (side, (segment, extent)) in names.into_iter().zip([at, extent - at]).enumerate() {
            let mut inside = chain.to_vec();
            for each in &mut inside {
                each.name = format!(
                    "{segment}.{}",
                    each.name.strip_prefix(prefix(&of)).unwrap_or(&each.name)
                );
            }
            (inside[0].name, inside[0].extent) = (segment, extent);
            self.nest(inside, &format!("{segments}{side}"), is_partial, unrolled);
        }
    }

    fn reorder(&mut self, chain: &mut Vec<Loop>) {
        *chain = self.dice.shuffled(chain.clone());
        if self.dice.chance(0.3) {
            // The shape of a register tile: reductions inside, but for one spatial loop.
            let last = chain.pop();
            chain.sort_by_key(|each| each.reduces);
            chain.extend(last);
        }
        self.push(Action::Reorder { loops: chain.iter().map(|each| each.name.clone()).collect() });
    }

    fn note_places(
        &mut self,
        chain: &[Loop],
        segments: &str,
        mut is_partial: bool,
        vectors: usize,
    ) {
        for (n, each) in chain.iter().enumerate() {
            is_partial |= each.reduces;
            let (stage, name, is_vector) =
                (self.stage.clone(), each.name.clone(), n + vectors >= chain.len());
            self.places.push(Place {
                stage,
                name,
                is_partial,
                is_vector,
                segments: segments.into(),
            });
        }
    }

    fn storage(&mut self, tensor: &Tensor) {
        if self.is_gpu && self.dice.chance(0.4) {
            let [shared, local] =
                [Space::Shared, Space::Local].map(|space| Action::StoreIn { space });
            let action =
                self.dice.pick(&[shared.clone(), shared, local, Action::Swizzle { bytes: 64 }]);
            self.push(action);
        }
        if self.dice.chance(0.15) {
            let mut dimensions = Vec::new();
            for axis in &tensor.axes {
                let n = self.dice.pick(&[2, 3, 4, 8, 16]);
                let blocked = vec![vec![Digit::Div(n)], vec![Digit::Mod(n)]];
                let parts = if self.dice.chance(0.4) { blocked } else { vec![vec![]] };
                dimensions.extend(
                    parts
                        .into_iter()
                        .map(|digits| LayoutDimension { axis: axis.name.clone(), digits }),
                );
            }
            let dimensions = self.dice.shuffled(dimensions);
            self.push(Action::Layout { dimensions });
        }
        if self.dice.chance(if tensor.recurrence().is_some() { 0.4 } else { 0.05 }) {
            let (axis, length) =
                (self.dice.pick(&tensor.axes).name, self.dice.pick(&[1, 2, 3, 4, 8]));
            self.push(Action::Fold { axis, length });
        }
        if self.dice.chance(0.08) {
            let axis = self.dice.pick(&tensor.axes).name;
            let (before, after) = (self.dice.pick(&[0, 1, 3]), self.dice.pick(&[0, 1, 5]));
            self.push(Action::Pad { axis, before, after });
        }
    }
}

/// The `first.` of `first.k`.
fn prefix(name: &str) -> &str {
    &name[..name.rfind('.').map_or(0, |dot| dot + 1)]
}

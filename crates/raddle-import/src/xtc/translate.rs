//! Turns a descriptor into steps.
//!
//! Each axis has at most one loop that no key has taken yet. A key takes that loop, and if a tile
//! of the axis comes later, splits the tile off it to be the next such loop.

use raddle_ir::{Graph, TensorId};
use raddle_schedule::{Action, Step, did_you_mean};

use super::annotations::{Annotation, Annotations};
use super::descriptor::{End, Key, Level, Segment};
use super::operators::batch_axis;
use raddle_lang::diagnostic::{Diagnostic, Diagnostics, Span, quoted};

#[derive(Clone)]
struct AxisState {
    name: String,
    /// The loop that no key has taken.
    rest: Option<String>,
    /// The elements that `rest` covers, as written and as far as the axis has them.
    size: i64,
    extent: i64,
    taken: Taken,
    tiles: usize,
}

/// The axis's latest loop.
#[derive(Clone, Copy, PartialEq)]
enum Taken {
    Nothing,
    Whole,
    /// A tile or a segment of this size.
    Part(i64),
}

/// A loop that a key has taken, and what is asked of it.
struct Placed<'a> {
    name: String,
    tile: Option<i64>,
    annotations: &'a Annotations,
}

/// What comes inside a loop.
#[derive(Clone, Copy)]
struct Below<'a>(&'a [Key], &'a [Segment]);

struct Translator<'a> {
    graph: &'a Graph,
    node: TensorId,
    axis_names: Vec<String>,
    steps: Vec<Step>,
    errors: &'a mut Diagnostics,
}

pub fn steps(graph: &Graph, node: TensorId, level: &Level, errors: &mut Diagnostics) -> Vec<Step> {
    let mut translator =
        Translator { graph, node, axis_names: Vec::new(), steps: Vec::new(), errors };
    let axes = translator.axes(level);
    translator.axis_names = axes.iter().map(|axis| axis.name.clone()).collect();
    let first =
        level.loops.first().map(|key| &key.span).or(level.segments.first().map(|s| &s.span));
    translator.level(level, axes, None, first.unwrap_or(&(0..0)));
    translator.steps
}

impl Translator<'_> {
    /// The node's axes as XTC sees them: a convolution has one batch axis, and a reshape or a
    /// transpose may be scheduled as one loop.
    fn axes(&mut self, level: &Level) -> Vec<AxisState> {
        let tensor = &self.graph[self.node];
        let mut axes: Vec<_> =
            tensor.all_axes().map(|axis| (axis.name.clone(), axis.size())).collect();
        let is_copy =
            tensor.stage().is_some_and(|s| !s.is_reduction() && s.body.as_load().is_some());
        let (name, merged) = match is_copy && !level.names(&|axis| axis != "i") {
            true => ("i", axes.len()),
            false => ("b", (0..axes.len()).take_while(|&n| axes[n].0 == batch_axis(n)).count()),
        };
        if merged > 1 {
            let (loops, sizes): (_, Vec<_>) = axes.drain(..merged).unzip();
            axes.insert(0, (name.to_owned(), sizes.iter().product()));
            self.steps
                .push(Step::new(&tensor.name, Action::Fuse { loops, name: Some(name.into()) }));
        }
        let state = |(name, size): (String, i64)| {
            let rest = Some(name.clone());
            AxisState { name, rest, size, extent: size, taken: Taken::Nothing, tiles: 0 }
        };
        axes.into_iter().map(state).collect()
    }

    fn position(&self, axis: &str) -> Option<usize> {
        let exact = self.axis_names.iter().position(|name| name == axis);
        exact.or_else(|| self.axis_names.iter().position(|name| name.eq_ignore_ascii_case(axis)))
    }

    fn find(&mut self, axis: &str, span: &Span) -> Option<usize> {
        let found = self.position(axis).ok_or_else(|| {
            let message = format!("node {} has no axis {}", self.node_name(), quoted(axis));
            Diagnostic::at(span, message)
                .help(did_you_mean(axis, self.axis_names.iter().map(|n| &**n)))
        });
        self.errors.keep(found)
    }

    fn node_name(&self) -> String {
        quoted(&self.graph[self.node].name)
    }

    fn refuse(&mut self, span: &Span, message: String, help: &str) {
        self.errors.push(Diagnostic::at(span, message).help(help));
    }

    fn push(&mut self, stage: TensorId, action: Action, span: &Span) {
        let stage = self.graph[stage].name.clone();
        self.steps.push(Step { stage, action, span: Some(span.clone()) });
    }

    /// The step of a loop over `size` elements of an axis: the next tile's size, or the largest
    /// if segments differ. Segments of the axis itself share out one whole step.
    fn next_size(&self, axis: usize, size: i64, Below(keys, segments): Below) -> Option<i64> {
        let is_ours = |name: &str| self.position(name) == Some(axis);
        if let Some(key) = keys.iter().find(|key| is_ours(&key.axis)) {
            return key.size;
        }
        let inside = |each: &Segment| match is_ours(&each.axis) {
            true => Some(size),
            false => self.next_size(axis, size, Below(&each.inside.loops, &each.inside.segments)),
        };
        segments.iter().filter_map(inside).max()
    }

    /// Takes the axis's loop. A new tile is named inside the segment `prefix`.
    fn take(
        &mut self,
        axis: &mut AxisState,
        step: Option<i64>,
        prefix: &str,
        span: &Span,
    ) -> String {
        let name = axis.rest.take().unwrap_or_default();
        axis.taken = Taken::Part(axis.size);
        if let Some(factor) = step {
            let mut tile = format!("{}{}", axis.name, axis.tiles);
            while self.axis_names.contains(&tile) {
                tile.push('_');
            }
            let tile = format!("{prefix}{tile}");
            let names = Some((name.clone(), tile.clone()));
            self.push(self.node, Action::Split { of: name.clone(), factor, names }, span);
            (axis.rest, axis.size, axis.extent) = (Some(tile), factor, axis.extent.min(factor));
            axis.tiles += 1;
        }
        name
    }

    /// `segment` is the axis whose segment this level is, if it is one.
    fn level(
        &mut self,
        level: &Level,
        mut axes: Vec<AxisState>,
        segment: Option<usize>,
        span: &Span,
    ) {
        const UNANNOTATED: &Annotations = &Vec::new();
        let prefix =
            segment.and_then(|n| axes[n].rest.clone()).map_or(String::new(), |name| name + ".");
        let mut placed = Vec::new();
        // First the segment's own loop, then the tiles that only other segments list.
        for n in segment.into_iter().chain((0..axes.len()).filter(|&n| Some(n) != segment)) {
            let axis = &mut axes[n];
            let step = self.next_size(n, axis.size, Below(&level.loops, &level.segments));
            let is_own = Some(n) == segment;
            let is_tile = axis.taken != Taken::Nothing && axis.rest.is_some();
            if is_own || is_tile && step != Some(axis.size) {
                let annotations = if is_own { &level.annotations } else { UNANNOTATED };
                let name = self.take(axis, step, &prefix, span);
                placed.push(Placed { name, tile: None, annotations });
            }
        }
        for (position, key) in level.loops.iter().enumerate() {
            let Some(n) = self.find(&key.axis, &key.span) else { continue };
            self.check_key(key, &axes[n]);
            let below = Below(&level.loops[position + 1..], &level.segments);
            let step = self.next_size(n, axes[n].size, below);
            let name = self.take(&mut axes[n], step, &prefix, &key.span);
            axes[n].taken = key.size.map_or(Taken::Whole, Taken::Part);
            placed.push(Placed { name, tile: key.size, annotations: &key.annotations });
        }

        let cut = level.segments.first().and_then(|first| self.find(&first.axis, &first.span));
        let inner = cut.into_iter().chain((0..axes.len()).filter(|&n| Some(n) != cut));
        let inner = inner.filter_map(|n| axes[n].rest.clone());
        let loops: Vec<_> = placed.iter().map(|each| each.name.clone()).chain(inner).collect();
        self.push(self.node, Action::Reorder { loops }, span);
        placed.iter().for_each(|each| self.annotate(each));
        if let Some(n) = cut {
            self.cut(&level.segments, axes, n);
        } else if let Some(axis) = axes.iter().find(|axis| axis.taken == Taken::Nothing)
            && self.errors.is_empty()
        {
            let message =
                format!("axis `{}` of node {} is never listed", axis.name, self.node_name());
            self.refuse(span, message, &format!("list each of {}", self.axis_names.join(", ")));
        }
    }

    fn check_key(&mut self, key: &Key, axis: &AxisState) {
        let name = &axis.name;
        let (message, help) = match (key.size, axis.taken) {
            (None, Taken::Whole | Taken::Part(_)) => (
                format!("axis `{name}` is listed twice"),
                format!(
                    "an inner loop is a tile, `{name}#SIZE`, and a segment has its own loop unlisted"
                ),
            ),
            (Some(size), Taken::Nothing) => {
                (format!("`{name}#{size}` comes before `{name}`"), format!("list `{name}` first"))
            }
            (Some(size), Taken::Part(around)) if size > around => (
                format!("a tile of {size} is larger than the {around} elements around it"),
                format!("use {around} or less"),
            ),
            _ => return,
        };
        self.refuse(&key.span, message, &help);
    }

    fn cut(&mut self, segments: &[Segment], mut axes: Vec<AxisState>, n: usize) {
        let Some(ends) = self.ends(segments, &axes[n], n) else { return };
        let (extent, mut start) = (axes[n].extent, 0);
        for (number, (segment, end)) in segments.iter().zip(ends).enumerate() {
            let mut inside = axes.clone();
            if end < extent {
                let of = axes[n].rest.clone().unwrap_or_default();
                let (prefix, own) = of.split_at(of.rfind('.').map_or(0, |dot| dot + 1));
                let stem = own.strip_suffix(&format!("_part{number}")).unwrap_or(own);
                let [first, second] =
                    [number, number + 1].map(|n| format!("{prefix}{stem}_part{n}"));
                enter(&mut inside, n, prefix, &first);
                enter(&mut axes, n, prefix, &second);
                let action = Action::Cut { of, at: end - start, names: Some((first, second)) };
                self.push(self.node, action, &segment.span);
            }
            (inside[n].size, inside[n].extent) = (end - start, end.min(extent) - start);
            self.level(&segment.inside, inside, Some(n), &segment.span);
            // A tile may be longer than its axis, and then its last segments never run.
            if end >= extent {
                break;
            }
            start = end;
        }
    }

    /// Where each segment ends, if together they cover the axis or its tile exactly.
    fn ends(&mut self, segments: &[Segment], axis: &AxisState, n: usize) -> Option<Vec<i64>> {
        let (name, size) =
            (&axis.name, if let Taken::Part(size) = axis.taken { size } else { axis.size });
        let mut ends = Vec::new();
        for (position, segment) in segments.iter().enumerate() {
            let previous: i64 = ends.last().copied().unwrap_or(0);
            let start = segment.start.unwrap_or(previous);
            let end = match segment.end {
                End::Open => size,
                End::At(end) => end,
                End::After(length) => start.saturating_add(length),
            };
            let message = if self.find(&segment.axis, &segment.span)? != n {
                format!("this segment is not of `{name}`, as the one before it is")
            } else if axis.taken == Taken::Whole {
                format!("axis `{name}` is listed twice: a segment is a loop over it too")
            } else if start != previous {
                let fault = if start > previous { "leaves a gap" } else { "overlaps" };
                format!("this segment {fault}: it starts at {start}, not at {previous}")
            } else if end > size {
                format!(
                    "this segment ends at {end}, but there are only {size} elements of `{name}`"
                )
            } else if end <= start {
                format!("this segment is empty: it runs from {start} to {end}")
            } else if end < size && position + 1 == segments.len() {
                format!("the last segment stops at {end}, short of the {size} elements of `{name}`")
            } else {
                ends.push(end);
                continue;
            };
            let help = format!("the segments must follow one another from 0 to {size}");
            self.refuse(&segment.span, message, &help);
            return None;
        }
        Some(ends)
    }

    fn annotate(&mut self, placed: &Placed) {
        for (annotation, span) in placed.annotations {
            let actions = self.actions(*annotation, placed, span);
            for (stage, action) in self.errors.keep(actions).unwrap_or_default() {
                self.push(stage, action, span);
            }
        }
    }

    fn actions(
        &self,
        annotation: Annotation,
        placed: &Placed,
        span: &Span,
    ) -> Result<Vec<(TensorId, Action)>, Diagnostic> {
        let (graph, node, name) = (self.graph, self.node_name(), placed.name.clone());
        let fused = Action::ComputeAt { host: graph[self.node].name.clone(), at: name.clone() };
        let refuse = |message, help: &str| Err(Diagnostic::at(span, message).help(help));
        let action = match annotation {
            Annotation::Unroll(factor) => match factor.zip(placed.tile) {
                Some((factor, tile)) if factor > tile => {
                    let message = format!("the factor {factor} is larger than its tile of {tile}");
                    return refuse(message, "`unroll` alone unrolls the whole loop");
                }
                _ => Action::Unroll { of: name, factor },
            },
            Annotation::Vectorize => Action::Vectorize { of: name },
            Annotation::Parallelize => Action::Parallel { of: name },
            Annotation::Buffer => Action::Accumulate { at: name, name: None },
            Annotation::Pack(input) => {
                let tensor = graph[self.input(input, span)?].name.clone();
                Action::Pack { tensor, at: Some(name), name: None }
            }
            Annotation::FuseProducer(input) => {
                let producer = self.input(input, span)?;
                if graph[producer].stage().is_some() {
                    return Ok(vec![(producer, fused)]);
                }
                let tensor = &graph[producer].name;
                let message =
                    format!("input {input} of node {node} is `{tensor}`, which no node produces");
                return refuse(message, "`pack` copies an input of the graph");
            }
            Annotation::FuseConsumer => {
                let consumers = &graph.readers()[self.node.position()];
                if consumers.is_empty() {
                    let message = format!("node {node} has no consumer");
                    return refuse(message, "remove `fuse_consumer`");
                }
                return Ok(consumers.iter().map(|&consumer| (consumer, fused.clone())).collect());
            }
            Annotation::Size(_) => return Ok(Vec::new()),
        };
        Ok(vec![(self.node, action)])
    }

    fn input(&self, position: usize, span: &Span) -> Result<TensorId, Diagnostic> {
        let loads =
            self.graph[self.node].stage().map(|stage| stage.body.loads()).unwrap_or_default();
        loads.get(position).map(|load| load.tensor).ok_or_else(|| {
            Diagnostic::at(span, format!("node {} has no input {position}", self.node_name()))
                .help(format!("it has {}, counted from 0", loads.len()))
        })
    }
}

/// Renames the loops as a cut does, for the inside of `segment`, which is a loop of axis `cut`.
fn enter(axes: &mut [AxisState], cut: usize, prefix: &str, segment: &str) {
    for name in axes.iter_mut().filter_map(|axis| axis.rest.as_mut()) {
        *name = format!("{segment}.{}", name.strip_prefix(prefix).unwrap_or(name));
    }
    axes[cut].rest = Some(segment.to_owned());
}

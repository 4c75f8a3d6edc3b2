//! A nest as text for people.

use std::collections::BTreeSet;
use std::fmt;

use raddle_ir::{Index, Ranges, TensorId, Var};
use rustc_hash::FxHashMap;

use crate::gpu::Space;
use crate::nest::{Accumulation, Block, Kernel, Loop, LoopKind, Nest, Node, Storage, sites};

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.kernels.iter().enumerate().try_for_each(|(position, kernel)| {
            write!(f, "{}{}", if position > 0 { "\n" } else { "" }, self.show_kernel(kernel))
        })
    }
}

impl Nest {
    pub fn show_kernel(&self, kernel: &Kernel) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let when = if kernel.is_setup { " (once, when loading)" } else { "" };
            writeln!(f, "kernel {}{when}:", self.graph[kernel.root].name)?;
            let (names, open, ranges) = Default::default();
            let mut printer = Printer { nest: self, f, names, open, ranges };
            let stored =
                BTreeSet::from_iter(sites(&kernel.body).iter().map(|site| site.block.stage));
            for (id, storage) in
                stored.into_iter().filter_map(|id| Some((id, self.buffers.get(&id)?)))
            {
                printer.storage("buffer", id, storage)?;
            }
            printer.nodes(&kernel.body)
        })
    }
}

struct Printer<'a, 'f> {
    nest: &'a Nest,
    f: &'a mut fmt::Formatter<'f>,
    names: FxHashMap<Var, String>,
    /// The names of the loops around the current line.
    open: Vec<String>,
    ranges: Ranges,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: &str) -> fmt::Result {
        writeln!(self.f, "{:indent$}{text}", "", indent = 2 * (self.open.len() + 1))
    }

    fn name(&self, var: Var) -> String {
        let size = var.as_size().map(|n| &self.nest.graph.sizes[n].name);
        size.or(self.names.get(&var)).cloned().unwrap_or_else(|| var.to_string())
    }

    fn storage(&mut self, kind: &str, id: TensorId, storage: &Storage) -> fmt::Result {
        let tensor = &self.nest.graph[id];
        let list = |items: Vec<String>| items.join(", ");
        let shape = list(storage.shape().iter().map(i64::to_string).collect());
        let mut text = format!("{kind} {}: {}[{shape}]", tensor.name, tensor.dtype);
        let coordinates: Vec<_> =
            storage.dimensions.iter().map(|each| each.coordinate.clone()).collect();
        if coordinates != Index::axes(tensor.rank()) {
            let axes = list(
                coordinates.iter().map(|each| each.show(&|var| tensor.axis_name(var))).collect(),
            );
            text += &format!(" as [{axes}]");
        }
        if storage.is_folded() {
            text += ", folded";
        }
        if self.nest.gpu.space(id) == Some(Space::Shared) {
            text += " in shared memory";
        }
        self.line(&text)
    }

    fn nodes(&mut self, nodes: &[Node]) -> fmt::Result {
        nodes.iter().try_for_each(|node| match node {
            Node::Loop(each) => self.repeat(each),
            Node::Block(block) => self.block(block),
        })
    }

    fn repeat(&mut self, each: &Loop) -> fmt::Result {
        let graph = &self.nest.graph;
        let name = match self.open.contains(&each.name) {
            true => format!("{}.{}", graph[each.owner].name, each.name),
            false => each.name.clone(),
        };
        let kind = match each.kind {
            LoopKind::Serial => "",
            LoopKind::Parallel => "parallel ",
            LoopKind::Unrolled => "unrolled ",
            LoopKind::Vector => "vector ",
        };
        let note = match each.binding {
            Some(index) => format!(" on {index}"),
            None if each.is_instruction => " as one wgmma".to_owned(),
            None if let Some(dot) = each.dot => format!(" as {}", dot.name()),
            None if each.buffers > 1 => format!(" with {} buffers", each.buffers),
            None => each.time.as_ref().filter(|time| time.as_var() != Some(each.var)).map_or(
                String::new(),
                |time| {
                    format!(
                        ", at time {}",
                        time.show(&|var| if var == each.var {
                            name.clone()
                        } else {
                            self.name(var)
                        })
                    )
                },
            ),
        };
        self.line(&format!("{kind}for {name} < {}{note}:", each.extent))?;
        self.names.insert(each.var, name.clone());
        self.ranges.set(each.var, raddle_ir::Interval::below(each.extent));
        self.open.push(name);
        each.locals.iter().try_for_each(|(id, storage)| self.storage("local", *id, storage))?;
        if let Some(accumulator) = &each.accumulator {
            self.line(&format!("accumulate {} in {accumulator}", graph[each.owner].name))?;
        }
        match &each.accumulation {
            Some(Accumulation::Registers) => {
                self.line(&format!("registers {}", graph[each.owner].name))?
            }
            Some(Accumulation::Buffer(storage)) => {
                self.storage("accumulator", each.owner, storage)?
            }
            None => {}
        }
        for prefetch in &each.prefetches {
            self.line(&format!(
                "prefetch {}, {} ahead",
                graph[prefetch.tensor].name, prefetch.ahead
            ))?;
        }
        self.nodes(&each.body)?;
        self.open.pop();
        Ok(())
    }

    fn block(&mut self, block: &Block) -> fmt::Result {
        let (graph, name) = (&self.nest.graph, |var| self.name(var));
        let tensor = &graph[block.stage];
        let show = |index: &Index| index.simplified(&self.ranges).show(&name);
        let subscripts: Vec<_> = block.spatial(graph).iter().map(show).collect();
        let operator = match tensor.stage().filter(|stage| stage.is_reduction()) {
            Some(stage) => ["+=", "*=", "max=", "min="][stage.reducer as usize],
            None => "=",
        };
        let value =
            graph.show_expr(&block.body(graph).at(&block.bindings).simplified(&self.ranges), &name);
        let guards = block.guards.iter().map(|guard| guard.simplified(&self.ranges));
        let guards: Vec<_> = guards
            .filter(|guard| guard.decide(&self.ranges) != Some(true))
            .map(|guard| guard.show(&name))
            .collect();
        let guard = if guards.is_empty() {
            String::new()
        } else {
            format!("if {}: ", guards.join(" and "))
        };
        let text = format!("{guard}{}[{}] {operator} {value}", tensor.name, subscripts.join(", "));
        self.line(&text)
    }
}

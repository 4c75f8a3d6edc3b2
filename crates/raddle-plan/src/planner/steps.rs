//! A short way to write one stage's steps, which keeps track of its loops.

use raddle_ir::{Dot, Graph, Tensor, TensorId};
use raddle_schedule::Action;
use raddle_target::Core;

use super::{Loop, count};

pub struct Steps<'a> {
    pub core: &'a Core,
    pub(super) graph: &'a Graph,
    pub(super) tensor: &'a Tensor,
    pub(super) actions: &'a mut Vec<Action>,
}

fn names<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> Vec<String> {
    loops.into_iter().map(|each| each.name.clone()).collect()
}

impl Steps<'_> {
    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// `wanted`, lengthened until no loop of the stage has had it.
    fn unused(&self, mut wanted: String) -> String {
        let gives = |action: &Action, name: &String| match action {
            Action::Split { names: Some((a, b)), .. } | Action::Cut { names: Some((a, b)), .. } => {
                a == name || b == name
            }
            Action::Fuse { name: Some(given), .. } => given == name,
            _ => false,
        };
        while self.tensor.all_axes().any(|axis| axis.name == wanted)
            || self.actions.iter().any(|action| gives(action, &wanted))
        {
            wanted.push('_');
        }
        wanted
    }

    pub fn split(&mut self, of: &Loop, factor: i64) -> [Loop; 2] {
        let factor = factor.clamp(1, if of.is_dynamic { factor.max(1) } else { of.extent });
        let [outer, inner] = ["o", "i"].map(|suffix| self.unused(format!("{}{suffix}", of.name)));
        self.push(Action::Split {
            of: of.name.clone(),
            factor,
            names: Some((outer.clone(), inner.clone())),
        });
        [
            Loop { name: outer, extent: (of.extent - 1) / factor + 1, ..*of },
            Loop { name: inner, extent: factor, is_dynamic: of.is_dynamic && factor >= of.extent },
        ]
    }

    pub fn cut(&mut self, of: &Loop, at: i64, names: [&str; 2]) -> [Loop; 2] {
        let [first, second] = names.map(|name| self.unused(name.to_owned()));
        self.push(Action::Cut {
            of: of.name.clone(),
            at,
            names: Some((first.clone(), second.clone())),
        });
        [
            Loop { name: first, extent: at, ..*of },
            Loop { name: second, extent: of.extent - at, ..*of },
        ]
    }

    /// Fuses loops that are adjacent and in this order. One loop stays as it is.
    pub fn fuse(&mut self, loops: &[Loop]) -> Loop {
        if let [only] = loops {
            return only.clone();
        }
        let name = self.unused(names(loops).concat());
        self.push(Action::Fuse { loops: names(loops), name: Some(name.clone()) });
        Loop { name, extent: count(loops), is_dynamic: loops.iter().any(|each| each.is_dynamic) }
    }

    pub fn reorder<'a>(&mut self, loops: impl IntoIterator<Item = &'a Loop>) {
        let loops = names(loops);
        let is_untouched = !self.actions.iter().any(Action::shapes_loops)
            && self.tensor.recurrence().is_none()
            && loops.iter().eq(self.tensor.all_axes().map(|axis| &axis.name));
        if loops.len() > 1 && !is_untouched {
            self.push(Action::Reorder { loops });
        }
    }

    pub fn vectorize(&mut self, of: &Loop) {
        self.push(Action::Vectorize { of: of.name.clone() });
    }

    pub fn tensorize(&mut self, of: &Loop, dot: Dot) {
        self.push(Action::Tensorize { of: of.name.clone(), instruction: dot.name().into() });
    }

    pub fn unroll(&mut self, of: &Loop) {
        // A loop that no split has bounded may be far longer than it was planned for.
        let is_unbounded = of.is_dynamic && self.tensor.all_axes().any(|axis| axis.name == of.name);
        let factor = is_unbounded.then_some(of.extent);
        self.actions
            .extend((of.extent > 1).then(|| Action::Unroll { of: of.name.clone(), factor }));
    }

    pub fn parallel(&mut self, of: &Loop) {
        self.actions.extend(
            (of.extent > 1 || of.is_dynamic).then(|| Action::Parallel { of: of.name.clone() }),
        );
    }

    pub fn compute_at(&mut self, host: TensorId, at: &str) {
        self.push(Action::ComputeAt { host: self.graph[host].name.clone(), at: at.to_owned() });
    }

    pub fn store_at(&mut self, host: TensorId, at: &Loop) {
        self.push(Action::StoreAt { host: self.graph[host].name.clone(), at: at.name.clone() });
    }

    pub fn pack(&mut self, tensor: TensorId, at: &Loop) {
        self.push(Action::Pack {
            tensor: self.graph[tensor].name.clone(),
            at: Some(at.name.clone()),
            name: None,
        });
    }

    pub fn prefetch(&mut self, tensor: TensorId, at: &Loop, ahead: i64) {
        self.push(Action::Prefetch {
            tensor: self.graph[tensor].name.clone(),
            at: at.name.clone(),
            ahead,
        });
    }
}

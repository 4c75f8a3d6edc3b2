//! Outputs that are the next run's inputs.

use serde::{Deserialize, Serialize};

use crate::{Condition, ExprKind, Graph, Index, TensorId, Var};

/// The last so many inputs of a graph go with its last outputs, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StatePair {
    /// The input's shape in a first run, in terms of the sizes that other inputs give.
    pub first: Vec<Index>,
    /// The axis along which the output only adds to the input. The two then share one memory, in which
    /// that axis is outermost, so that no element moves as it grows.
    pub appends: Option<usize>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StateError {
    #[error("`{input}` is {}, so it cannot take `{output}`, which is {}", types[0], types[1])]
    Unlike { input: String, output: String, types: [String; 2] },
    #[error("no other input gives the size `{size}` of the state `{input}`")]
    UnknownSize { input: String, size: String },
}

/// What the `*` of a pattern stands for in `name`. A pattern with none matches only itself.
pub fn wildcard<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
        None => (name == pattern).then_some(""),
    }
}

impl Graph {
    /// Each pair has the positions of an input and of an output, which then move to the end.
    pub fn make_state(&mut self, pairs: &[[usize; 2]]) -> Result<(), StateError> {
        fn move_last<T: Clone>(all: &mut Vec<T>, moved: Vec<usize>) {
            let order = (0..all.len()).filter(|own| !moved.contains(own)).chain(moved.clone());
            *all = order.map(|own| all[own].clone()).collect();
        }
        move_last(&mut self.inputs, pairs.iter().map(|own| own[0]).collect());
        move_last(&mut self.outputs, pairs.iter().map(|own| own[1]).collect());
        let (others, inputs) = self.inputs.split_at(self.inputs.len() - pairs.len());
        let axes = others.iter().flat_map(|&id| &self[id].axes);
        let given = Vec::from_iter(axes.filter_map(|axis| axis.extent.index().as_var()));
        let pair = |(&input, output): (&TensorId, &crate::Output)| {
            let (before, after) = (&self[input], &self[output.tensor]);
            let unlike = || StateError::Unlike {
                input: before.label.clone(),
                output: output.name.clone(),
                types: [before, after].map(|own| {
                    let shape = own.axes.iter().map(|axis| axis.extent.show_value());
                    format!("{}[{}]", own.dtype, Vec::from_iter(shape).join(", "))
                }),
            };
            if (before.dtype, before.rank()) != (after.dtype, after.rank()) {
                return Err(unlike());
            }
            let (mut first, mut growing) = (Vec::new(), Vec::new());
            for (axis, (old, new)) in before.extents().iter().zip(after.extents()).enumerate() {
                let own = old.index();
                first.push(match own.as_var() {
                    _ if self.proves_equal(&own, &new.index()) => {
                        let size = old.show_value();
                        let unknown = StateError::UnknownSize { input: before.label.clone(), size };
                        self.in_terms_of(&own, &given).ok_or(unknown)?
                    }
                    Some(_) => {
                        growing.push(axis);
                        Index::default()
                    }
                    None => return Err(unlike()),
                });
            }
            let appends =
                |&axis: &usize| growing.len() == 1 && self.adds_to(input, output.tensor, axis);
            Ok(StatePair { first, appends: growing.first().copied().filter(appends) })
        };
        let outputs = &self.outputs[self.outputs.len() - pairs.len()..];
        self.states = inputs.iter().zip(outputs).map(pair).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn proves_equal(&self, a: &Index, b: &Index) -> bool {
        a == b || Condition::equal(a.clone(), b.clone()).iter().all(|goal| self.proves(goal))
    }

    /// A function of sizes with only those that are `known`, if guards make it one.
    pub fn in_terms_of(&self, index: &Index, known: &[Var]) -> Option<Index> {
        let is_known = |own: &Index| !own.any_var(|var| !known.contains(&var));
        let value = |var: Var| {
            let solved = |guard: &Condition| {
                let rest = guard.0.clone() + var;
                (is_known(&rest) && self.proves(&Condition(-guard.0.clone()))).then_some(rest)
            };
            self.guards.iter().filter(|_| !known.contains(&var)).find_map(solved)
        };
        Some(index.substitute(&value)).filter(is_known)
    }

    /// Whether `output` starts with all of `input` along the axis, and nothing else needs its memory.
    fn adds_to(&self, input: TensorId, output: TensorId, axis: usize) -> bool {
        let tensor = &self[output];
        let stage = tensor.stage().filter(|own| own.is_plain_map());
        let Some(ExprKind::If(conditions, old, _)) = stage.map(|own| own.body.kind()) else {
            return false;
        };
        let ends_with_input = |own: &Condition| {
            let end = own.end_of(Var::axis(axis)).filter(|end| !end.any_var(|var| !var.is_size()));
            end.is_some_and(|end| self.proves_equal(&end, &self[input].axes[axis].extent.index()))
        };
        let uses = self.outputs.iter().filter(|own| [input, output].contains(&own.tensor));
        matches!(&conditions[..], [only] if ends_with_input(only))
            && *old == self.load(input, Index::axes(tensor.rank()))
            && uses.count() == 1
            && self.last_size_in(tensor).is_none()
            && [input, output]
                .iter()
                .all(|&id| self.successor(id).is_none() && !self.serves_loop(id))
    }

    /// Each state's input and output.
    pub fn state_ports(&self) -> impl Iterator<Item = ([TensorId; 2], &StatePair)> {
        let inputs = &self.inputs[self.inputs.len() - self.states.len()..];
        let outputs = &self.outputs[self.outputs.len() - self.states.len()..];
        inputs.iter().zip(outputs).map(|(&input, own)| [input, own.tensor]).zip(&self.states)
    }

    /// The input that `output` is appended to, and the axis.
    pub fn appended(&self, output: TensorId) -> Option<(TensorId, usize)> {
        let ([input, _], pair) = self.state_ports().find(|own| own.0[1] == output)?;
        Some((input, pair.appends?))
    }

    /// The output in whose memory an input of such a pair lies. Any other tensor is its own.
    pub fn holder(&self, id: TensorId) -> TensorId {
        let found = self.state_ports().find(|own| own.0[0] == id && own.1.appends.is_some());
        found.map_or(id, |own| own.0[1])
    }
}

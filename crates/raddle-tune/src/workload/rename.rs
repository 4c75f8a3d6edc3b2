//! Carries a schedule over to tensors that have other names, and other names for their axes.

use raddle_ir::Tensor;
use raddle_schedule::{Action, ROUNDED_UP, STREAMED, Schedule, Step, Winograd};
use rustc_hash::FxHashMap;

use crate::{Error, Result};

#[derive(Clone, Default)]
struct Names {
    tensor: String,
    /// Each axis's old and new name.
    axes: Vec<(String, String)>,
}

impl Names {
    /// Other loops keep their names, lengthened where an axis has taken one.
    fn of_loop(&self, name: &str) -> String {
        let word = |word: &str| {
            let is_taken = |(old, new): &(String, String)| {
                old != new && new.trim_end_matches('_') == word.trim_end_matches('_')
            };
            match self.axes.iter().find(|axis| axis.0 == word) {
                Some(axis) => axis.1.clone(),
                None if self.axes.iter().any(is_taken) => format!("{word}_"),
                None => word.to_owned(),
            }
        };
        name.split('.').map(word).collect::<Vec<_>>().join(".")
    }
}

struct Table(FxHashMap<String, Names>);

impl Table {
    fn get(&self, name: &str) -> Result<&Names> {
        self.0
            .get(name)
            .ok_or_else(|| Error::refused(format!("`{name}` is not in the same kernel")))
    }

    /// Enters the tensor that a step adds, whose axes are those of `like`.
    fn add(
        &mut self,
        like: &str,
        given: &Option<String>,
        suffix: &str,
        stage: &str,
    ) -> Result<String> {
        let (source, host) = (self.get(like)?.clone(), &self.get(stage)?.tensor);
        // A given name is free only in the program that it was given in.
        let (old, tensor) = match given {
            Some(name) if host == stage => (name.clone(), name.clone()),
            Some(name) => (name.clone(), format!("{host}_{name}")),
            None => (format!("{like}_{suffix}"), format!("{}_{suffix}", source.tensor)),
        };
        self.0.insert(old.clone(), Names { tensor, ..source });
        Ok(old)
    }

    fn learn(&mut self, Step { stage, action, .. }: &Step) -> Result<()> {
        match action {
            Action::Pack { tensor, name, .. } => _ = self.add(tensor, name, "packed", stage)?,
            Action::Rfactor { name, .. } => _ = self.add(stage, name, "partial", stage)?,
            Action::Merge { name, .. } => {
                let merged = self.add(stage, name, "merged", stage)?;
                self.add(&merged, &None, "operand", stage)?;
            }
            Action::Winograd { .. } => {
                for suffix in Winograd::SUFFIXES {
                    let added = self.add(stage, &None, suffix, stage)?;
                    self.0.entry(added).or_default().axes.clear();
                }
            }
            Action::RoundUp { .. } => ROUNDED_UP
                .iter()
                .try_for_each(|own| self.add(stage, &None, own, stage).map(drop))?,
            Action::Stream { .. } => {
                STREAMED.iter().try_for_each(|own| self.add(stage, &None, own, stage).map(drop))?
            }
            Action::Precompute | Action::Narrow { .. } => {
                for suffix in ["operand", "operand_2", "padded", "sum", "total", "total_2"] {
                    let added = self.add(stage, &None, suffix, stage)?;
                    self.0.entry(added).or_default().axes.clear();
                }
            }
            // A scatter leaves a stage named after its reader.
            Action::Inline => {
                for name in Vec::from_iter(self.0.keys().cloned()) {
                    if !name.ends_with("_base") && !self.0.contains_key(&format!("{name}_base")) {
                        self.add(&name, &None, "base", &name)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn step(&self, step: &Step) -> Result<Step> {
        let (own, mut action) = (self.get(&step.stage)?, step.action.clone());
        let is_same = own.axes.iter().all(|(old, new)| old == new);
        let last = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let (mut loops, mut tensors): (Vec<&mut String>, Vec<&mut String>) = Default::default();
        match &mut action {
            Action::Split { of, names, .. } => {
                // Default names are made of the axes' names, so they are written out.
                if !is_same {
                    names.get_or_insert((last(of) + "o", last(of) + "i"));
                }
                loops.extend(names.iter_mut().flat_map(|(a, b)| [a, b]).chain([of]));
            }
            Action::Fuse { loops: fused, name } => {
                if !is_same {
                    name.get_or_insert(fused.iter().map(|each| last(each)).collect());
                }
                loops.extend(fused.iter_mut().chain(name));
            }
            Action::Cut { of, names, .. } => {
                loops.extend(names.iter_mut().flat_map(|(a, b)| [a, b]).chain([of]));
            }
            Action::Reorder { loops: order } => loops.extend(order),
            Action::Vectorize { of }
            | Action::Unroll { of, .. }
            | Action::Parallel { of }
            | Action::Bind { of, .. }
            | Action::Narrow { along: Some(of), .. }
            | Action::Tensorize { of, .. }
            | Action::Pipeline { at: of, .. }
            | Action::Accumulate { at: of, .. }
            | Action::Fold { axis: of, .. }
            | Action::Pad { axis: of, .. } => loops.push(of),
            Action::ComputeAt { host, at } | Action::StoreAt { host, at } => {
                *at = self.get(host)?.of_loop(at);
                tensors.push(host);
            }
            Action::Pack { tensor, at, name } => {
                loops.extend(at);
                tensors.extend(name.iter_mut().chain([tensor]));
            }
            Action::Rfactor { of, name } => {
                loops.push(of);
                tensors.extend(name);
            }
            Action::Prefetch { tensor, at, .. } => {
                loops.push(at);
                tensors.push(tensor);
            }
            Action::Layout { dimensions } => {
                loops.extend(dimensions.iter_mut().map(|d| &mut d.axis))
            }
            Action::Merge { others, name } => tensors.extend(others.iter_mut().chain(name)),
            _ => {}
        }
        loops.into_iter().for_each(|name| *name = own.of_loop(name));
        for name in tensors {
            *name = self.get(name)?.tensor.clone();
        }
        Ok(Step::new(&own.tensor, action))
    }
}

/// `pairs` gives each tensor that the steps may name, and the one that it becomes.
pub fn rename<'a>(
    schedule: &Schedule,
    pairs: impl Iterator<Item = (&'a Tensor, &'a Tensor)>,
) -> Result<Schedule> {
    let entry = |(old, new): (&Tensor, &Tensor)| {
        let axes =
            old.all_axes().zip(new.all_axes()).map(|(a, b)| (a.name.clone(), b.name.clone()));
        (old.name.clone(), Names { tensor: new.name.clone(), axes: axes.collect() })
    };
    let mut table = Table(pairs.map(entry).collect());
    schedule.steps.iter().try_for_each(|step| table.learn(step))?;
    Ok(Schedule {
        steps: schedule.steps.iter().map(|step| table.step(step)).collect::<Result<_>>()?,
    })
}

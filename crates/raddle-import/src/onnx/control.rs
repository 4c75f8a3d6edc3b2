//! `If`, `Loop` and `Scan`. Each first tries the form that serves any data, and otherwise decides its
//! conditions when compiling.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{DType, Extent, TensorId};
use raddle_ops::region::{self, Carried, MAX_UNROLLED_STEPS, Trips};
use raddle_ops::shape::{fixed, require_equal, resolve_axis};
use raddle_ops::{Value, ensure, error};

use super::node::{Node, required};
use super::proto::{self, AttributeKind};
use super::scope::{Item, Result, Scope};

pub const OPERATORS: [&str; 4] = ["If", "Loop", "Scan", "SequenceMap"];

/// A node's attributes and its controlling inputs, read before its subgraphs are converted.
pub enum Control<'p> {
    If {
        test: Value,
        branches: [&'p proto::Graph; 2],
    },
    Loop {
        most: Option<Value>,
        test: Option<Value>,
        body: &'p proto::Graph,
    },
    SequenceMap(&'p proto::Graph),
    /// Each scanned input and output has an axis, and whether it runs backwards.
    Scan {
        inputs: Vec<(Value, usize, bool)>,
        outputs: Vec<(i64, bool)>,
        body: &'p proto::Graph,
    },
}

impl<'p> Control<'p> {
    pub fn read(node: &Node<'_, 'p>) -> raddle_ops::Result<Control<'p>> {
        let graph = |name| {
            let attribute = node.attribute(name, AttributeKind::Graph)?;
            required(name, attribute.and_then(|own| own.graph.as_deref()))
        };
        let scalar = |position, dtype| {
            node.optional_scalar(position, dtype).map(|_| node.optional(position))
        };
        let control = match &*node.proto.op_type {
            "If" => Control::If {
                test: required("cond", scalar(0, DType::Bool)?)?,
                branches: [graph("then_branch")?, graph("else_branch")?],
            },
            "SequenceMap" => Control::SequenceMap(graph("body")?),
            "Loop" => Control::Loop {
                most: scalar(0, DType::I64)?,
                test: scalar(1, DType::Bool)?,
                body: graph("body")?,
            },
            _ => {
                ensure!(node.opset >= 9, Unsupported, "Scan needs opset 9 or later");
                let (body, count) =
                    (graph("body")?, required("num_scan_inputs", node.count("num_scan_inputs")?)?);
                let states = node
                    .inputs
                    .len()
                    .checked_sub(count as usize)
                    .filter(|&own| own <= body.output.len());
                let states = states
                    .ok_or_else(|| error!("num_scan_inputs is {count}, which does not fit it"))?;
                let settings = |side: &str, count: usize| {
                    let list = |what| {
                        Ok(node.ints(&format!("scan_{side}_{what}"))?.unwrap_or(vec![0; count]))
                    };
                    let [axes, directions]: [raddle_ops::Result<_>; 2] =
                        ["axes", "directions"].map(list);
                    let all = Vec::from_iter(
                        axes?.into_iter().zip(directions?.into_iter().map(|own| own != 0)),
                    );
                    ensure!(
                        all.len() == count,
                        "it needs an axis and a direction for each scan {side}"
                    );
                    raddle_ops::Result::Ok(all)
                };
                let input = |(n, (axis, is_backward))| {
                    let x = node.input(states + n)?;
                    x.axis(axis).map(|axis| (x, axis, is_backward))
                };
                let inputs = settings("input", count as usize)?.into_iter().enumerate().map(input);
                let inputs = inputs.collect::<raddle_ops::Result<_>>()?;
                Control::Scan {
                    inputs,
                    outputs: settings("output", body.output.len() - states)?,
                    body,
                }
            }
        };
        node.check_all_consulted().map(|()| control)
    }
}

impl<'a> Scope<'a> {
    /// `inputs` are all those of the node.
    pub fn add_control(
        &mut self,
        label: &str,
        control: Control<'a>,
        inputs: &[Option<Item>],
    ) -> Result<Vec<Item>> {
        let carried = |items: &[Option<Item>]| {
            items
                .iter()
                .map(|item| required("a carried input", item.clone()))
                .collect::<raddle_ops::Result<Vec<_>>>()
        };
        match control {
            Control::If { test, branches } => {
                let is_data = !self.builder.is_setting(&test)
                    && self.builder.evaluate_by_guards(&test).is_none();
                if let Some(both) =
                    self.attempt(is_data, |scope| scope.select(label, &test, branches))
                {
                    return Ok(both);
                }
                let holds = match is_data && self.builder.can_compute_sizes() {
                    true => self.builder.named(label).assume_truth(&test)?,
                    false => self.holds(&test)?,
                };
                self.add_body(branches[usize::from(!holds)], &[])
            }
            Control::SequenceMap(body) => {
                let (inputs, mut outputs) = (carried(inputs)?, vec![Vec::new(); body.output.len()]);
                let length = inputs.first().map_or(0, |own| own.ids().len());
                for position in 0..length {
                    let element = |item: &Item| match item {
                        Item::Sequence(all) if all.len() == length => {
                            Ok(Item::Tensor(all[position]))
                        }
                        Item::Sequence(_) => Err(error!("its sequences differ in length")),
                        other => Ok(other.clone()),
                    };
                    let given =
                        inputs.iter().map(element).collect::<raddle_ops::Result<Vec<_>>>()?;
                    let results = self.add_body(body, &given)?;
                    outputs
                        .iter_mut()
                        .zip(self.values(&results)?)
                        .for_each(|(all, own)| all.push(own.id));
                }
                Ok(outputs.into_iter().map(Item::Sequence).collect())
            }
            Control::Loop { most, test, body } => {
                let (firsts, test) = (carried(inputs.get(2..).unwrap_or_default())?, test.as_ref());
                ensure!(body.output.len() > firsts.len(), "its body has too few outputs");
                let region =
                    |scope: &mut Self| scope.loop_region(label, most.as_ref(), test, body, &firsts);
                match self.attempt(self.builder.can_open_loop(), region) {
                    Some(results) => Ok(results),
                    None => self.unrolled_loop(label, most.as_ref(), test, body, firsts),
                }
            }
            Control::Scan { inputs: scanned, outputs, body } => {
                let firsts = self.values(&carried(&inputs[..inputs.len() - scanned.len()])?)?;
                let steps = scanned[0].0.shape[scanned[0].1].clone();
                for (x, axis, _) in &scanned {
                    let refusal = || error!("its scanned inputs differ in length");
                    require_equal(&x.shape[*axis..=*axis], std::slice::from_ref(&steps), refusal)?;
                }
                let step = |scope: &mut Self, number: &Value, states: &[Value]| {
                    let mut given = items(states);
                    for (x, axis, is_backward) in &scanned {
                        let slice = region::slice_at(
                            scope.builder.named(label),
                            x,
                            *axis,
                            number,
                            *is_backward,
                        )?;
                        given.push(Item::Tensor(slice.id));
                    }
                    let results = scope.add_body(body, &given)?;
                    let mut all = scope.values(&results)?;
                    Result::Ok(Carried { slices: all.split_off(states.len()), states: all })
                };
                let region = |scope: &mut Self| {
                    let open = scope
                        .builder
                        .named(label)
                        .open_loop(Trips::Known(steps.clone()), &firsts)?;
                    let next = step(scope, &open.step, &open.states)?;
                    Ok(scope.builder.named(label).close_loop(open, next, None)?)
                };
                let Carried { mut states, slices } =
                    match self.attempt(self.builder.can_open_loop(), region) {
                        Some(results) => results,
                        None => {
                            let (mut states, mut slices) = (firsts, Vec::new());
                            for number in 0..fixed(&steps)? {
                                let number = self.step_number(label, number)?;
                                let next = step(self, &number, &states)?;
                                states = next.states;
                                slices.push(next.slices);
                            }
                            Carried { states, slices: self.stacked(label, &slices, outputs.len())? }
                        }
                    };
                for (all, (axis, is_backward)) in slices.iter().zip(outputs) {
                    let axis = resolve_axis(axis, all.rank())?;
                    states.push(region::placed(self.builder.named(label), all, axis, is_backward)?);
                }
                Ok(items(&states))
            }
        }
    }

    fn holds(&mut self, test: &Value) -> Result<bool> {
        ensure!(
            test.dtype == DType::Bool && test.sizes().iter().all(|&size| size == 1),
            "a condition must be one truth"
        );
        Ok(self.builder.evaluate_numbers(test)?[0] != 0.0)
    }

    /// Computes both branches, if nothing in them can fail. That is not asked where the condition is
    /// one of sizes, as an exporter's test for no boxes is, until a guard has failed.
    fn select(
        &mut self,
        label: &str,
        test: &Value,
        branches: [&'a proto::Graph; 2],
    ) -> Result<Vec<Item>> {
        let first = self.builder.graph.checkpoint();
        let [then, otherwise] = branches.map(|branch| {
            let results = self.add_body(branch, &[])?;
            self.values(&results)
        });
        let (then, otherwise, graph) = (then?, otherwise?, &self.builder.graph);
        let may_fail = |id: TensorId| {
            graph[id].stage().is_some_and(|own| own.body.has_lookup())
                || graph.is_last(id)
                || graph.is_size(id)
        };
        let is_trusted = self.builder.is_of_sizes(test) && !self.builder.has_failed_guard();
        let is_safe = is_trusted || !graph.ids().skip(first).any(may_fail);
        ensure!(is_safe && then.len() == otherwise.len(), "they cannot both run");
        let choose = |(a, b)| Ok(Item::Tensor(self.builder.named(label).choose(test, [a, b])?.id));
        then.iter().zip(&otherwise).map(choose).collect()
    }

    /// The first state is whether to go on.
    fn loop_region(
        &mut self,
        label: &str,
        most: Option<&Value>,
        test: Option<&Value>,
        body: &'a proto::Graph,
        firsts: &[Item],
    ) -> Result<Vec<Item>> {
        let (collects, b) = (body.output.len() > 1 + firsts.len(), self.builder.named(label));
        let trips = match most {
            Some(most) if collects || most.scalar.is_some() => {
                let count = b.evaluate_extents(most)?.remove(0);
                Trips::Known(if count.is_dynamic() {
                    count
                } else {
                    Extent::from(count.get().clamp(0, MAX_ELEMENTS))
                })
            }
            Some(most) => Trips::Data(most.clone()),
            None => Trips::Known(MAX_ELEMENTS.into()),
        };
        let yes = b.table("yes", DType::Bool, &[], [1.0])?;
        let start = b.map("start", &[], |_| test.unwrap_or(&yes).first())?;
        let firsts = [vec![start.clone()], self.values(firsts)?].concat();
        let open = self.builder.open_loop(trips, &firsts)?;
        let results =
            self.add_body(body, &items(&[&[open.step.clone(), yes], &open.states[1..]].concat()))?;
        let mut states = self.values(&results)?;
        let (slices, more) = (states.split_off(firsts.len()), states[0].clone());
        ensure!(more.sizes().iter().all(|&size| size == 1), "a condition must be one truth");
        states[0] = self.builder.named(label).map("more", &[], |_| more.first())?;
        let is_true = |own: &Value| own.scalar.is_some_and(|own| own.as_i64() != 0);
        // With no condition of its own, a loop takes no notice of its body's.
        let may_stop = test.is_some() && !(is_true(&start) && is_true(&states[0]));
        ensure!(may_stop || most.is_some(), "it never ends");
        let last =
            self.builder.close_loop(open, Carried { states, slices }, may_stop.then_some(0))?;
        Ok(items(&[&last.states[1..], &last.slices].concat()))
    }

    fn unrolled_loop(
        &mut self,
        label: &str,
        most: Option<&Value>,
        test: Option<&Value>,
        body: &'a proto::Graph,
        mut states: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let most = most.map(|own| self.builder.evaluate_extents(own)).transpose()?;
        let most = most.map_or(Ok(i64::MAX), |own| fixed(&own[0]))?;
        let (mut test, mut slices) = (test.cloned(), Vec::new());
        let yes = self.builder.named(label).table("yes", DType::Bool, &[], [1.0])?;
        while (slices.len() as i64) < most
            && test.as_ref().map_or(Ok(true), |own| self.holds(own))?
        {
            let number = self.step_number(label, slices.len() as i64)?;
            let mut results =
                self.add_body(body, &[items(&[number, yes.clone()]), states.clone()].concat())?;
            slices.push(self.values(&results.split_off(1 + states.len()))?);
            states = results.split_off(1);
            test = test.and(self.values(&results)?.pop());
        }
        let stacked = self.stacked(label, &slices, body.output.len() - 1 - states.len())?;
        Ok([states, items(&stacked)].concat())
    }

    fn step_number(&mut self, label: &str, number: i64) -> Result<Value> {
        ensure!(
            number < MAX_UNROLLED_STEPS,
            Limit,
            "a loop that is nested, changes its shapes or runs on a GPU may take {MAX_UNROLLED_STEPS} steps"
        );
        Ok(self.builder.named(label).table("step", DType::I64, &[], [number as f64])?)
    }

    fn stacked(&mut self, label: &str, steps: &[Vec<Value>], count: usize) -> Result<Vec<Value>> {
        ensure!(
            count == 0 || !steps.is_empty(),
            Unsupported,
            "it takes no step, so its results have no shape"
        );
        Ok(if count == 0 { Vec::new() } else { self.builder.named(label).stack_each(steps)? })
    }
}

pub fn items(values: &[Value]) -> Vec<Item> {
    values.iter().map(|value| Item::Tensor(value.id)).collect()
}

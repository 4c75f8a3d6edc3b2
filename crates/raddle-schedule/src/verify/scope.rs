//! The proofs about one tensor in one piece of storage.

use raddle_ir::{Condition, Graph, Index, Ranges, TensorId, Var};

use super::{
    Fault, FaultKind, Instance, Known, binding, in_any_run, is_one_to_one, require, shared_depth,
};
use crate::nest::{Loop, LoopKind, Site, Storage};

/// One tensor, and the blocks that use one piece of its storage.
pub struct Scope<'a> {
    pub graph: &'a Graph,
    pub id: TensorId,
    pub storage: &'a Storage,
    /// The loops outside the storage, each iteration of which has it afresh.
    pub depth: usize,
    pub sites: Vec<&'a Site<'a>>,
}

impl<'a> Scope<'a> {
    fn name(&self) -> &str {
        &self.graph[self.id].name
    }

    /// The blocks that write the tensor, among the first `count`.
    fn writers(&self, count: usize) -> impl Iterator<Item = &'a Site<'a>> {
        self.sites[..count].iter().copied().filter(|site| site.block.stage == self.id)
    }

    /// `element`, followed by variables that stand for any point of the reduction, and what is known
    /// of them where `conditions` hold.
    fn any_point_of(
        &self,
        element: &[Index],
        mut ranges: Ranges,
        conditions: &[Condition],
    ) -> (Vec<Index>, Known) {
        let (mut point, mut conditions) = (element.to_vec(), conditions.to_vec());
        let (tensor, domain) = (&self.graph[self.id], self.graph[self.id].ranges());
        let mut inside = tensor.evaluates(&Index::axes(tensor.all_axes().count()));
        conditions.extend(inside.drain(2 * element.len()..).filter(|each| each.0.is_dynamic()));
        for var in (element.len()..tensor.all_axes().count()).map(Var::axis) {
            ranges.set(var, domain.get(var));
            point.push(var.into());
        }
        (point, in_any_run(self.graph, &ranges, &conditions))
    }

    pub fn check_storage(&self) -> Result<(), Fault> {
        let outer = &self.sites[0].loops[..self.depth];
        let is_steady = self.storage.dimensions.iter().all(|each| {
            !each.origin.any_var(|var| outer.iter().all(|each| each.var != var))
                && !each.coordinate.any_var(|var| var.as_axis().is_none())
        });
        let is_sound = is_steady && is_one_to_one(self.storage, &self.graph[self.id].shape());
        require(is_sound, &[self.id], || {
            format!("two elements of `{}` may share one place", self.name())
        })?;
        self.sites.iter().try_for_each(|site| self.check_fits(site))
    }

    pub fn check(&self) -> Result<(), Fault> {
        self.check_storage()?;
        for (position, site) in self.sites.iter().enumerate() {
            if site.block.stage == self.id {
                self.check_once(position)?;
                self.check_reduction(position)?;
            }
            self.check_reads(position)?;
        }
        self.check_fold()
    }

    fn check_fits(&self, site: &Site) -> Result<(), Fault> {
        let fits = site.accesses(self.graph, self.id).iter().all(|access| {
            let known = in_any_run(self.graph, &access.ranges, &access.conditions);
            let position = self.storage.position(&access.subscripts);
            position
                .iter()
                .zip(self.storage.shape())
                .flat_map(|(at, extent)| Condition::within(at, extent))
                .all(|goal| known.proves(&goal))
                || known.is_impossible()
        });
        require(fits, &[self.id], || format!("`{}` may be used outside its storage", self.name()))
    }

    fn check_once(&self, position: usize) -> Result<(), Fault> {
        let site = self.sites[position];
        let (ranges, bindings) = (site.ranges(), &site.block.bindings);
        let known = Known::new(&ranges, &site.block.guards);
        let free: Vec<_> =
            site.loops[self.depth..].iter().map(|each| (each.var, each.extent)).collect();
        // An earlier block's points tell its iteration, so it has this point only if that one does.
        let point = known.simplified(bindings);
        let is_apart = |earlier: &Site| {
            known.and(&Instance::of_point(earlier, &point, self.depth).conditions).is_impossible()
        };
        let once = binding::is_recoverable(&known, &free, &ranges, bindings)
            && self.writers(position).all(is_apart);
        require(once, &[self.id], || {
            format!("some of `{}` may be computed twice into the same storage", self.name())
        })
    }

    fn check_reduction(&self, position: usize) -> Result<(), Fault> {
        let site = self.sites[position];
        if self.graph[self.id].stage().is_none_or(|own| !own.is_reduction() || own.has_one_term) {
            return Ok(());
        }
        let ranges = site.ranges();
        let element =
            Known::new(&ranges, &site.block.guards).simplified(site.block.spatial(self.graph));
        let (any, known) = self.any_point_of(&element, ranges, &site.block.guards);

        let mut first = element;
        first.resize(any.len(), Index::default());
        let no_later = |starter: &Site| {
            let mut start = Instance::of_point(starter, &first, self.depth);
            for shared in &site.loops[self.depth..shared_depth(site, starter)] {
                start.conditions.push(Condition::at_least(shared.var, start.value(shared.var)));
            }
            start.conditions
        };
        let starts: Vec<_> = self.writers(position + 1).map(no_later).collect();
        require(known.proves_any(&starts), &[self.id], || {
            format!("the reduction of `{}` may not begin with its first point", self.name())
        })?;

        for other in self.writers(position + 1) {
            let shared = &site.loops[self.depth..shared_depth(site, other)];
            for threaded in
                shared.iter().filter(|each| each.kind == LoopKind::Parallel && each.extent > 1)
            {
                let partner = Instance::of_point(other, &any, self.depth);
                let same_thread = known
                    .and(&partner.conditions)
                    .proves_equal(partner.value(threaded.var), threaded.var);
                require(same_thread, &[self.id], || {
                    format!(
                        "the threads of `{}` may add into the same results of `{}`",
                        threaded.name,
                        self.name()
                    )
                })?;
            }
        }
        Ok(())
    }

    fn check_reads(&self, position: usize) -> Result<(), Fault> {
        let reader = self.sites[position];
        let is_ready = reader.reads(self.graph, self.id).into_iter().all(|read| {
            let (point, known) = self.any_point_of(&read.subscripts, read.ranges, &read.conditions);
            let point = known.simplified(&point);
            let earlier = |writer: &Site| {
                Instance::of_point(writer, &point, shared_depth(reader, writer)).conditions
            };
            let mut ways = Vec::from_iter(self.writers(position).map(earlier));
            if known.proves_any(&ways) {
                return true;
            }
            for writer in self.writers(self.sites.len()) {
                ways.extend(self.in_earlier_iterations(reader, writer, &point));
            }
            known.proves_any(&ways)
        });
        let stage = reader.block.stage;
        let reason = || match stage == self.id {
            true => format!(
                "`{}` may read one of its own elements before that is computed",
                self.name()
            ),
            false => format!(
                "`{}` may read an element of `{}` that is not finished there",
                self.graph[stage].name,
                self.name()
            ),
        };
        require(is_ready, &[stage, self.id], reason).map_err(|fault| {
            let bindings = reader.block.bindings.iter().enumerate();
            let is_marked = |each: &&&Loop| {
                !each.is_ordered()
                    && bindings.clone().any(|own| {
                        own.1.uses(each.var) && self.graph[stage].is_ordered_along(own.0)
                    })
            };
            let marked = reader.loops.iter().filter(is_marked).map(|each| each.name.clone());
            Fault {
                kind: if stage == self.id {
                    FaultKind::Order(marked.collect())
                } else {
                    fault.kind
                },
                ..fault
            }
        })
    }

    /// For each loop that runs in order, that `writer` evaluates `point` in an earlier iteration.
    fn in_earlier_iterations(
        &self,
        reader: &Site,
        writer: &Site,
        point: &[Index],
    ) -> Vec<Vec<Condition>> {
        let shared =
            reader.loops[..shared_depth(reader, writer)].iter().enumerate().skip(self.depth);
        let earlier = |(depth, each): (usize, &&Loop)| {
            let mut instance = Instance::of_point(writer, point, depth);
            instance.conditions.insert(0, Condition::less(instance.value(each.var), each.var));
            instance.conditions
        };
        shared.filter(|own| own.1.is_ordered() && own.1.extent > 1).map(earlier).collect()
    }

    /// Each step of a time loop evaluates each point once. `reuse` has seen to their order.
    pub fn check_each_step(&self, steps: i64) -> Result<(), Fault> {
        self.check_storage()?;
        let timed = |site: &Site| {
            let mut block = site.block.clone();
            block.bindings.insert(0, site.time().expect("`reuse` has checked it").clone());
            block
        };
        let blocks: Vec<_> = self.writers(self.sites.len()).map(timed).collect();
        let with_time = |(site, block): (&Site<'a>, _)| Site { loops: site.loops.clone(), block };
        let sites: Vec<_> = self.writers(self.sites.len()).zip(&blocks).map(with_time).collect();
        let scope = Scope { sites: sites.iter().collect(), ..*self };
        (0..sites.len()).try_for_each(|position| scope.check_once(position))?;

        // A reduction, a recurrence and a fold must each be complete within one turn of the step's loop.
        let turn = |site: &Site| {
            site.loops
                .iter()
                .position(|each| each.time.is_some())
                .map(|n| (n + 1, site.loops[n].var))
        };
        for sites in self.sites.chunk_by(|a, b| turn(a) == turn(b)) {
            let depth = turn(sites[0]).expect("`reuse` has checked it").0;
            let within = Scope { sites: sites.to_vec(), depth, ..*self };
            for position in (0..sites.len()).filter(|&n| sites[n].block.stage == self.id) {
                within.check_reduction(position)?;
                within.check_reads(position)?;
            }
            require(depth == 1 || !self.storage.is_folded(), &[self.id], || {
                format!("`{}` is folded", self.name())
            })?;
            within.check_fold()?;
        }

        let step = Var::axis(self.graph[self.id].all_axes().count());
        let (point, known) = self.any_point_of(&[], Ranges::from_iter([(step, steps)]), &[]);
        scope.check_covers(&[vec![step.into()], point].concat(), &known)
    }

    pub fn check_whole(&self) -> Result<(), Fault> {
        let (point, known) = self.any_point_of(&[], Ranges::default(), &[]);
        self.check_covers(&point, &known)
    }

    fn check_covers(&self, point: &[Index], known: &Known) -> Result<(), Fault> {
        let anywhere: Vec<_> = self
            .writers(self.sites.len())
            .map(|writer| Instance::of_point(writer, point, 0).conditions)
            .collect();
        require(known.proves_any(&anywhere), &[self.id], || {
            format!("all of `{}` is needed, and some may never be computed", self.name())
        })
    }
}

//! Times the best trials inside the whole program, against the schedule that it started with.

use std::time::{Duration, Instant};

use raddle_driver::Pipeline;
use raddle_ir::Array;
use raddle_schedule::Schedule;

use crate::Result;
use crate::records::Record;
use crate::task::Task;
use crate::trial::Compiled;
use crate::workload::{Partition, read_schedule};

/// How many trials of each task are timed in the program.
const FINALISTS: usize = 3;
/// A winner takes at most this share of the start's time. Less of a gain may be noise.
const MARGIN: f64 = 0.99;
const LEAST_RUNS: usize = 5;
/// A match lasts so many times as long as a trial's timing.
const MATCH_LENGTH: u32 = 40;

pub struct Arena {
    pub pipeline: Pipeline,
    pub partition: Partition,
    pub inputs: Vec<Array>,
    /// How long a trial is timed.
    pub seconds: Duration,
}

/// The program under one schedule, and each call's least time.
pub struct Contender {
    compiled: Compiled,
    least: Vec<f64>,
}

impl Contender {
    pub fn total(&self) -> f64 {
        self.least.iter().sum()
    }

    pub fn memory_bytes(&self) -> usize {
        self.compiled.loaded.memory_bytes()
    }
}

/// A task's record that is to be kept, and the times of its parts before and with it.
pub struct Standing<'a> {
    pub winner: &'a Record,
    pub before: f64,
    pub after: f64,
}

impl Arena {
    fn load(&self, schedule: &Schedule) -> Result<Contender> {
        let machine = self.pipeline.machine.clone();
        let compiled = Compiled::new(&self.partition.graph, schedule, &self.inputs, machine)?;
        Ok(Contender { compiled, least: Vec::new() })
    }

    /// The program as it starts, briefly timed.
    pub fn start(&self) -> Result<Contender> {
        let mut start = self.load(&self.partition.schedule)?;
        self.race(&mut [&mut start], 2, self.seconds * 4)?;
        Ok(start)
    }

    /// The contenders take turns, so that the machine's moods fall on all alike. A turn has two
    /// runs, since the first meets the other's data in the caches and its threads still spinning.
    fn race(&self, contenders: &mut [&mut Contender], runs: usize, time: Duration) -> Result<()> {
        let (first, mut made) = (Instant::now(), 0);
        contenders.iter_mut().for_each(|each| each.least.clear());
        while made < runs || first.elapsed() < time {
            for Contender { compiled, least } in contenders.iter_mut().map(|each| &mut **each) {
                let turn = Instant::now();
                for run in 0.. {
                    let times = compiled.time_calls(&self.inputs)?;
                    least.resize(times.len(), f64::INFINITY);
                    least.iter_mut().zip(times).for_each(|(least, time)| *least = least.min(time));
                    if run > 0 && turn.elapsed() >= self.seconds {
                        break;
                    }
                }
            }
            made += 2;
        }
        Ok(())
    }

    /// The time of each task's parts.
    pub fn shares(&self, contender: &Contender, tasks: &[Task]) -> Vec<f64> {
        let mut parts = vec![0.0; self.partition.parts.len()];
        for (call, time) in contender.compiled.loaded.module().calls.iter().zip(&contender.least) {
            self.partition.owner(&call.stages).inspect(|&part| parts[part] += time);
        }
        tasks.iter().map(|task| task.parts.iter().map(|&part| parts[part]).sum()).collect()
    }

    /// The program with a record for some tasks. One that does not fit into it is struck out.
    fn lineup(&self, tasks: &[Task], records: &mut [Option<&Record>]) -> Result<Contender> {
        let schedule = |records: &[Option<&Record>]| {
            let mut replacements = Vec::new();
            for (task, record) in tasks.iter().zip(records) {
                let Some(record) = record else { continue };
                let steps = read_schedule(&record.schedule)?;
                for &part in &task.parts {
                    let own = self.partition.parts[part].workload.adopt(&task.workload, &steps)?;
                    replacements.push((part, own));
                }
            }
            self.partition.verified(&replacements)
        };
        self.load(&schedule(records).or_else(|_| {
            for n in 0..records.len() {
                records[n] = records[n].filter(|_| schedule(&records[..=n]).is_ok());
            }
            schedule(records)
        })?)
    }

    /// Each task's standing, and the whole program's time before and after.
    pub fn decide<'t>(&self, tasks: &'t [Task]) -> Result<(Vec<Standing<'t>>, [f64; 2])> {
        let (mut start, length) = (self.start()?, self.seconds * MATCH_LENGTH);
        let finalists: Vec<_> = tasks.iter().map(|task| task.finalists(FINALISTS)).collect();
        let (mut winners, mut ratios) = (vec![None; tasks.len()], vec![MARGIN; tasks.len()]);
        for rank in 0..finalists.iter().map(Vec::len).max().unwrap_or(0) {
            let mut records: Vec<_> = finalists.iter().map(|all| all.get(rank).copied()).collect();
            let mut other = self.lineup(tasks, &mut records)?;
            self.race(&mut [&mut start, &mut other], LEAST_RUNS, length)?;
            let (before, after) = (self.shares(&start, tasks), self.shares(&other, tasks));
            for (n, record) in records.into_iter().enumerate().filter(|each| each.1.is_some()) {
                if after[n] / before[n] < ratios[n] {
                    (winners[n], ratios[n]) = (record, after[n] / before[n]);
                }
            }
        }

        // The best of several is flattered by chance, so the winners meet the start once more.
        let mut tuned = None;
        if winners.iter().any(Option::is_some) {
            let mut other = self.lineup(tasks, &mut winners)?;
            if self.partition.parts.iter().any(|part| !part.workload.is_stencil()) {
                other.compiled.check(&self.pipeline.source.graph, &self.inputs, false)?;
            }
            self.race(&mut [&mut start, &mut other], LEAST_RUNS, length)?;
            tuned = Some(other).filter(|other| other.total() < start.total());
        }
        let before = self.shares(&start, tasks);
        let after = self.shares(tuned.as_ref().unwrap_or(&start), tasks);
        let standing = |(n, task): (usize, &'t Task)| match winners[n] {
            Some(winner) if after[n] < before[n] => {
                Standing { winner, before: before[n], after: after[n] }
            }
            _ => Standing { winner: &task.start, before: before[n], after: before[n] },
        };
        let standings: Vec<_> = tasks.iter().enumerate().map(standing).collect();
        // The kernels that keep their schedules differ by chance alone.
        let total =
            start.total() - standings.iter().map(|each| each.before - each.after).sum::<f64>();
        Ok((standings, [start.total(), total]))
    }
}

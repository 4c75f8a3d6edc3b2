//! The search for one workload's schedule, and what it has found so far.

use std::time::Duration;

use raddle_driver::Machine;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::records::{FORMAT, Record, Setting, Store, Verdict};
use crate::search::{Method, Search};
use crate::space::{Sample, Space};
use crate::workers::Outcome;
use crate::workload::{Part, Workload, read_schedule};

/// Samples in a row that may be refused or already known before a space counts as spent.
const MAX_BARREN: usize = 1000;

pub struct Task {
    pub name: String,
    /// The positions of the program's parts that have this workload.
    pub parts: Vec<usize>,
    pub workload: Workload,
    pub space: Space,
    /// The time that those parts take in the program, before tuning.
    pub share: f64,
    /// The schedule that they have before tuning.
    pub start: Record,
    /// Each sample that passed, with its time.
    pub rows: Vec<(Sample, f64)>,
    /// Its trials in this space, those of earlier runs included. A refusal is none.
    pub trials: usize,
    pub spent: Duration,
    search: Search,
    /// By their schedules in this workload's names.
    known: FxHashMap<String, Record>,
    barren: usize,
}

impl Task {
    /// Takes up the search where the records leave it.
    pub fn new(
        part: &Part,
        parts: Vec<usize>,
        space: Space,
        method: Method,
        store: &Store,
        machine: &Machine,
    ) -> Result<Task> {
        let (workload, setting) = (part.workload.clone(), Setting::of(machine));
        let records = store.of(&workload.hash, &setting)?;
        let start = Record {
            format: FORMAT,
            workload: workload.hash.clone(),
            setting,
            verdict: Verdict::Refused,
            seconds: Vec::new(),
            kept: false,
            detail: String::new(),
            space: String::new(),
            sample: Vec::new(),
            schedule: part.schedule.to_string(),
            program: workload.text.clone(),
        };
        let mut task = Task {
            name: part.name.clone(),
            search: Search::new(method, machine.seed(), records.len() as u64),
            parts,
            workload,
            space,
            start,
            share: 0.0,
            rows: Vec::new(),
            trials: 0,
            spent: Duration::ZERO,
            known: FxHashMap::default(),
            barren: 0,
        };
        let mut programs = FxHashMap::default();
        for mut record in records {
            if record.program != task.workload.text {
                let other = programs.entry(record.program.clone());
                let Ok(other) = other.or_insert_with(|| Workload::read(&record.program)) else {
                    continue;
                };
                let own =
                    read_schedule(&record.schedule).and_then(|s| task.workload.adopt(other, &s));
                let Ok(own) = own else { continue };
                (record.program, record.schedule) = (task.workload.text.clone(), own.to_string());
            }
            task.learn(record);
        }
        task.start = task.known.get(&task.start.schedule).unwrap_or(&task.start).clone();
        task.barren = 0;
        Ok(task)
    }

    pub fn is_spent(&self) -> bool {
        self.barren >= MAX_BARREN
    }

    pub fn give_up(&mut self) {
        self.barren = MAX_BARREN;
    }

    /// Up to `count` records to be, whose schedules have not been tried.
    pub fn propose(&mut self, count: usize, wanted: impl Fn() -> bool) -> Vec<Record> {
        let mut batch: Vec<Record> = Vec::new();
        while batch.len() < count && !self.is_spent() && wanted() {
            let Some(sample) = self.search.propose(&self.space) else {
                self.give_up();
                break;
            };
            let schedule = self.space.schedule(&sample).map(|steps| steps.to_string()).ok();
            let known = schedule.as_ref().and_then(|text| self.known.get(text));
            match (known.map(Record::time), schedule) {
                (None, Some(schedule)) if batch.iter().all(|each| each.schedule != schedule) => {
                    let (space, start) = (self.space.name.clone(), self.start.clone());
                    let blank = Record { seconds: Vec::new(), kept: false, ..start };
                    batch.push(Record { space, sample, schedule, ..blank });
                    continue;
                }
                (None, Some(_)) => {}
                (time, _) => self.note(sample, time.unwrap_or(f64::INFINITY)),
            }
            self.barren += 1;
        }
        batch
    }

    fn note(&mut self, sample: Sample, time: f64) {
        if self.search.learn(sample.clone(), time) && time.is_finite() {
            self.rows.push((sample, time));
        }
    }

    fn learn(&mut self, record: Record) {
        let is_new = !self.known.contains_key(&record.schedule);
        let is_own = record.space == self.space.name;
        if is_new && is_own && self.space.objection(&record.sample).is_none() {
            self.note(record.sample.clone(), record.time());
            match record.verdict {
                Verdict::Refused => self.barren += 1,
                _ if self.is_spent() => self.trials += 1,
                _ => (self.trials, self.barren) = (self.trials + 1, 0),
            }
        }
        self.known.insert(record.schedule.clone(), record);
    }

    /// Gives a record its outcome, and stores it.
    pub fn finish(&mut self, record: &Record, outcome: &Outcome, store: &Store) -> Result<Record> {
        let mut record = self.known.get(&record.schedule).unwrap_or(record).clone();
        (record.verdict, record.detail) = (outcome.verdict, outcome.detail.clone());
        record.seconds.extend(outcome.seconds);
        record.kept &= record.verdict == Verdict::Passed;
        store.update(&record)?;
        if record.schedule == self.start.schedule {
            self.start = record.clone();
        }
        self.learn(record.clone());
        Ok(record)
    }

    /// The choices behind a record of this space, after a colon.
    pub fn describe(&self, record: &Record) -> String {
        let pairs = self.space.parameters.iter().zip(&record.sample);
        let chosen = pairs.filter(|each| *each.1 >= 0 && record.space == self.space.name);
        let short = |name: &str| {
            name.trim_start_matches(&self.name).trim_start_matches(['.', '_']).to_owned()
        };
        let text = String::from_iter(
            chosen.map(|(each, value)| format!(" {}={value}", short(&each.name))),
        );
        if text.is_empty() { text } else { format!(":{text}") }
    }

    /// The least time of the space's samples.
    pub fn best(&self) -> Option<f64> {
        self.rows.iter().map(|row| row.1).reduce(f64::min)
    }

    /// The earlier winner, and up to `count` in all of those that were faster than the start.
    pub fn finalists(&self, count: usize) -> Vec<&Record> {
        let is_finalist = |each: &&Record| {
            each.schedule != self.start.schedule
                && each.verdict == Verdict::Passed
                && (each.kept || each.time() < self.start.time())
        };
        let mut all: Vec<_> = self.known.values().filter(is_finalist).collect();
        all.sort_by(|a, b| b.kept.cmp(&a.kept).then(a.time().total_cmp(&b.time())));
        all.truncate(count);
        all
    }
}

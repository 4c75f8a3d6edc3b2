//! Listing records, validating them, and importing those of others.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::atomic::Ordering;

use raddle_driver::counted;
use raddle_target::{Isa, Target};

use crate::records::{ALTERED, Record, Store, Verdict};
use crate::workers::{Outcome, Trial, Workers};
use crate::workload::Workload;
use crate::{Error, ErrorKind, Result, Watch};

const MAX_LINE_BYTES: u64 = 64 << 20;

/// A table with a line for each workload.
pub fn list(store: &Store) -> Result<String> {
    let (all, mut groups) = (store.all()?, BTreeMap::<_, Vec<&Record>>::new());
    for (_, record) in &all {
        groups.entry((&record.setting, &record.workload)).or_default().push(record);
    }
    let mut table =
        "workload      records  passed   wrong     best ms     kept ms  kernel\n".to_owned();
    for ((setting, hash), own) in &groups {
        let [passed, wrong] = [Verdict::Passed, Verdict::Wrong]
            .map(|v| own.iter().filter(|each| each.verdict == v).count());
        let [best, kept] = [false, true].map(|only_kept| {
            let times = own.iter().filter(|each| each.kept || !only_kept).map(|each| each.time());
            let least = times.filter(|time| time.is_finite()).reduce(f64::min);
            least.map_or("-".into(), |time| format!("{:.4}", time * 1e3))
        });
        let kernel = Workload::read(&own[0].program).map_or("?".into(), |each| each.summary());
        let count = own.len();
        table += &format!(
            "{hash:12.12} {count:8} {passed:7} {wrong:7} {best:>11} {kept:>11}  {kernel} ({setting})\n"
        );
    }
    let (records, workloads) = (counted(all.len(), "record"), counted(groups.len(), "workload"));
    Ok(format!("{table}{records} of {workloads}"))
}

/// A GPU's record runs under emulation, which also finds races.
fn trial(record: &Record) -> Trial {
    let mut trial = Trial::from(record);
    if trial.setting.is_gpu() {
        trial.setting.target = Target::new(Isa::CudaEmulated).name().into();
    }
    trial
}

/// Checks the records from the number `from` on. Gives a summary, and whether all is well.
pub fn validate(
    store: &Store,
    from: i64,
    workers: &Workers,
    mut watch: Watch,
) -> Result<(String, Result<()>)> {
    let mut all = store.all()?;
    all.retain(|each| each.0 >= from);
    let trials = Vec::from_iter(all.iter().map(|each| trial(&each.1)));
    let is_interrupted = watch.console.interruption();
    let (mut is_done, mut next, mut mismatches) = (vec![false; all.len()], 0, 0);
    let (mut hashes, mut missing) = (BTreeMap::new(), Vec::new());
    let wanted = || !is_interrupted.load(Ordering::Relaxed);
    workers.check(&trials, None, wanted, |position, _, mut outcome| {
        let (number, stored) = &all[position];
        let hash = hashes.entry(&stored.program);
        let hash =
            hash.or_insert_with(|| Workload::read(&stored.program).ok().map(|each| each.hash));
        let is_altered = hash.as_ref() != Some(&stored.workload);
        if is_altered {
            outcome = Outcome::new(Verdict::Refused, ALTERED);
        }
        if outcome.is_missing {
            missing.push(outcome.detail);
        } else {
            let record =
                Record { verdict: outcome.verdict, detail: outcome.detail, ..stored.clone() };
            let has_fallen = stored.verdict == Verdict::Passed && record.verdict != Verdict::Passed;
            let Record { verdict, detail, .. } = &record;
            if is_altered || (has_fallen && matches!(verdict, Verdict::Refused | Verdict::TimedOut))
            {
                let text =
                    format!("error: record {number} now has the verdict {verdict}: {detail}");
                watch.console.tell(&text);
            }
            mismatches += usize::from(is_altered || has_fallen || record.verdict == Verdict::Wrong);
            watch.note(&format!("record {number}"), &record);
        }
        is_done[position] = true;
        next += is_done[next..].iter().take_while(|done| **done).count();
        let place = all.get(next).map_or(String::new(), |each| format!("; at record {}", each.0));
        let message = format!("{}{place}", watch.tally());
        watch.console.show(next as f64 / all.len() as f64, message);
        Ok(())
    })?;
    let summary =
        format!("{} validated: {}", counted(next - missing.len(), "record"), watch.tally());
    let [mismatched, unrun] = [mismatches, missing.len()].map(|count| counted(count, "record"));
    let (kind, failure) = match (mismatches, all.get(next), missing.first()) {
        (1.., ..) => (ErrorKind::Differs, format!("{}: {mismatched} failed", store.path.display())),
        (_, Some((n, _)), _) => (ErrorKind::Refused, format!("interrupted; go on with --from {n}")),
        (_, _, Some(why)) => (ErrorKind::Missing, format!("{unrun} could not run: {why}")),
        _ => return Ok((summary, Ok(()))),
    };
    Ok((summary, Err(Error::new(kind, failure))))
}

/// Adds the JSON lines of a file or of the standard input, and gives a summary. Every schedule that
/// claims to have passed is verified. Those that `--db` would use are run too.
pub fn import(db: &Path, file: Option<&Path>, workers: &Workers) -> Result<String> {
    let name = file.map_or("the standard input".into(), |path| path.display().to_string());
    let refuse = |kind, line: usize, cause: &dyn std::fmt::Display| {
        Error::new(kind, format!("{name}, line {line}: {cause}\nnothing was imported"))
    };
    let unreadable = |cause| Error::refused(format!("cannot read {name}: {cause}"));
    let mut reader: Box<dyn BufRead> = match file {
        Some(path) => Box::new(BufReader::new(File::open(path).map_err(unreadable)?)),
        None => Box::new(std::io::stdin().lock()),
    };
    db.exists().then(|| Store::open(db)).transpose()?;
    let (mut records, mut kept) = (Vec::new(), Vec::new());
    for number in 1.. {
        let mut bytes = Vec::new();
        let length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes);
        let refuse = |cause: &dyn std::fmt::Display| refuse(ErrorKind::Refused, number, cause);
        match length.map_err(unreadable)? as u64 {
            0 => break,
            MAX_LINE_BYTES => return Err(refuse(&"it is past the limit of 64 MiB")),
            _ => {}
        }
        let line =
            str::from_utf8(&bytes).map_err(|_| refuse(&"it is not UTF-8; save the file so"))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            let record = Record::from_json(line).map_err(|cause| refuse(&cause))?;
            kept.extend(record.kept.then(|| (number, trial(&record))));
            records.push(record);
        }
    }
    let (lines, trials): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
    let judge = |position: usize, _, outcome: Outcome| {
        let kind = match outcome.verdict {
            Verdict::Passed => return Ok(()),
            _ if outcome.is_missing => ErrorKind::Missing,
            Verdict::Wrong => ErrorKind::Differs,
            _ => ErrorKind::Refused,
        };
        Err(refuse(kind, lines[position], &outcome.detail))
    };
    workers.check(&trials, None, || true, judge)?;
    let new = Store::create(db)?.add(&records)?;
    Ok(format!("read {}, of which {new} new", counted(records.len(), "record")))
}

//! Trials as XTC's CSV, which can be replayed, and as a plot.

use std::collections::VecDeque;
use std::fmt::Write;
use std::path::Path;

use crate::space::{Sample, Space};
use crate::{Error, Result};

/// `ideal` is the time that the work would take at the machine's peak.
pub fn write_csv(space: &Space, rows: &[(Sample, f64)], ideal: f64) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let names = space.parameters.iter().map(|each| each.name.as_str());
    writer.write_record(names.chain(["X", "time", "peak", "backend"])).ok();
    for (sample, time) in rows {
        let values: Vec<_> = sample.iter().map(i64::to_string).collect();
        let (listed, share) = (format!("[{}]", values.join("; ")), ideal / time);
        let rest = [listed, time.to_string(), share.to_string(), "raddle".into()];
        writer.write_record(values.iter().chain(&rest)).ok();
    }
    writer.into_inner().unwrap_or_default()
}

/// The samples in column `X`.
pub fn read_csv(path: &Path, space: &Space) -> Result<VecDeque<Sample>> {
    let refuse = |cause: String| Error::refused(format!("{}: {cause}", path.display()));
    let text = raddle_lang::diagnostic::Source::read(path)?;
    let header = text.text().lines().next().unwrap_or_default();
    let delimiter =
        b",;\t".iter().copied().find(|byte| header.as_bytes().contains(byte)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .trim(csv::Trim::All)
        .flexible(true)
        .from_reader(text.text().as_bytes());
    let column = reader
        .headers()
        .ok()
        .and_then(|names| names.iter().position(|name| name.eq_ignore_ascii_case("X")));
    let column =
        column.ok_or_else(|| refuse("there is no column `X`; `tune --csv` writes one".into()))?;
    let sample = |row: csv::Result<csv::StringRecord>| {
        let row = row.map_err(|cause| refuse(cause.to_string()))?;
        let line = row.position().map_or(0, csv::Position::line);
        let words = row
            .get(column)
            .unwrap_or_default()
            .split(['[', ']', ';', ',', ' '])
            .filter(|word| !word.is_empty());
        let sample: Sample = words
            .map(str::parse)
            .collect::<std::result::Result<_, _>>()
            .map_err(|_| refuse(format!("line {line}: write the sample as `[4; 16; 16]`")))?;
        match space.objection(&sample) {
            Some(why) => {
                Err(refuse(format!("line {line}: the sample is not in `{}`: {why}", space.name)))
            }
            None => Ok(sample),
        }
    };
    let is_blank = |row: &csv::StringRecord| row.iter().all(str::is_empty);
    reader.records().filter(|row| !row.as_ref().is_ok_and(is_blank)).map(sample).collect()
}

/// The best time after each trial, in seconds, with a dashed line at the time before tuning.
pub fn plot(best: &[f64], before: f64) -> String {
    const TICKS: usize = 4;
    let times =
        || best.iter().copied().chain([before]).filter(|time| time.is_finite() && *time > 0.0);
    let (low, high) =
        (times().fold(f64::MAX, f64::min) / 1.02, times().fold(f64::MIN_POSITIVE, f64::max) * 1.02);
    let x = |trial: usize| 80.0 + 540.0 * trial as f64 / best.len().max(1) as f64;
    let y = |time: f64| 340.0 - 320.0 * (time / low).ln() / (high / low).ln();
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 400' font-family='sans-serif' font-size='12'>\n\
         <rect width='640' height='400' fill='white'/>\n<path d='M80 20V340H620' fill='none' stroke='black'/>\n\
         <text x='350' y='385' text-anchor='middle'>trials</text>\n\
         <text transform='translate(16 180) rotate(-90)' text-anchor='middle'>best time (ms)</text>\n",
    );
    for tick in 0..=TICKS {
        let time = low * (high / low).powf(tick as f64 / TICKS as f64);
        let (height, ms, trial) = (y(time) + 4.0, time * 1e3, best.len() * tick / TICKS);
        writeln!(svg, "<text x='74' y='{height:.1}' text-anchor='end'>{ms:.3}</text>").ok();
        writeln!(svg, "<text x='{:.1}' y='358' text-anchor='middle'>{trial}</text>", x(trial)).ok();
    }
    let measured = best.iter().enumerate().filter(|each| each.1.is_finite());
    let points: Vec<_> = measured
        .map(|(n, &time)| format!("{:.1},{2:.1} {:.1},{2:.1}", x(n), x(n + 1), y(time)))
        .collect();
    writeln!(svg, "<path d='M80 {:.1}H620' stroke='gray' stroke-dasharray='4'/>", y(before)).ok();
    svg + &format!(
        "<polyline points='{}' fill='none' stroke='steelblue' stroke-width='2'/>\n</svg>\n",
        points.join(" ")
    )
}

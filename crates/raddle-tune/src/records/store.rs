//! Records in an SQLite file. Each change is a transaction, so tuners may share a file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use raddle_ir::{Flag, message};
use rusqlite::{Connection, OpenFlags, Params, Row, Transaction, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{FORMAT, Record, Setting};
use crate::{Error, Result};

/// "RADL".
const APPLICATION: i64 = 0x5241_444c;
/// Version 1 lacks the checksums. It is read as it is, and gets them with its first change.
const VERSION: i64 = 2;
const PATIENCE: Duration = Duration::from_secs(60);

const TABLES: &str = "
CREATE TABLE programs (id INTEGER PRIMARY KEY, workload TEXT NOT NULL, text TEXT NOT NULL UNIQUE);
CREATE INDEX programs_by_workload ON programs (workload);
CREATE TABLE records (
  id INTEGER PRIMARY KEY, program INTEGER NOT NULL REFERENCES programs,
  target TEXT NOT NULL, threads INTEGER NOT NULL, exact INTEGER NOT NULL,
  schedule TEXT NOT NULL, digest BLOB NOT NULL,
  verdict TEXT NOT NULL, seconds TEXT NOT NULL, kept INTEGER NOT NULL, detail TEXT NOT NULL,
  space TEXT NOT NULL, sample TEXT NOT NULL, checksum TEXT,
  UNIQUE (program, target, threads, exact, digest));";

const SELECT: &str =
    "SELECT records.*, workload, text FROM records LEFT JOIN programs ON programs.id = program";
const OF_SETTING: &str = "target = ?2 AND threads = ?3 AND exact = ?4";

pub struct Store {
    connection: Connection,
    pub path: PathBuf,
}

impl Store {
    /// Opens a file that must exist.
    pub fn open(path: &Path) -> Result<Store> {
        Store::open_damaged(path)?.sound()
    }

    /// The same, whatever its records are like.
    pub fn open_damaged(path: &Path) -> Result<Store> {
        if !path.exists() {
            let advice = "there is no such file; `raddle tune` makes one";
            return Err(Error::refused(format!("{}: {advice}", path.display())));
        }
        Store::connect(path)
    }

    /// Opens a file, or makes it. One that holds anything else is not changed.
    pub fn create(path: &Path) -> Result<Store> {
        Store::connect(path)?.sound()
    }

    /// Damage may hide a record from any query, so all are read.
    pub fn sound(self) -> Result<Store> {
        self.all().map(|_| self)
    }

    fn connect(path: &Path) -> Result<Store> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        // SQLite gives some relative names a meaning of their own.
        let opened = Connection::open_with_flags(Path::new(".").join(path), flags);
        let store =
            Store { connection: opened.map_err(|e| explain(path, e))?, path: path.to_owned() };
        let refuse = |why| Err(unusable(path, why, ""));
        store.connection.busy_timeout(PATIENCE).map_err(|e| store.error(e))?;
        let header = |connection: &Connection| {
            let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                FROM pragma_application_id, pragma_user_version";
            connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))
        };
        if header(&store.connection).map_err(|e| store.error(e))? == (0, 0, 0) {
            // SQLite takes a file of one byte for an empty one.
            if path.metadata().is_ok_and(|about| about.len() == 1) {
                return refuse(NO_DATABASE);
            }
            store.change(|connection| match header(connection)? {
                (0, 0, 0) => connection.execute_batch(&format!(
                    "PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {VERSION}; {TABLES}"
                )),
                _ => Ok(()),
            })?;
        }
        match header(&store.connection).map_err(|e| store.error(e))? {
            (APPLICATION, 1..=VERSION, _) => {}
            (APPLICATION, format, _) => {
                return Err(Error::refused(format!(
                    "{}: its format is {format}, and this raddle reads {VERSION}; use a newer raddle",
                    path.display()
                )));
            }
            _ => return refuse(NO_DATABASE),
        }
        let health = store
            .connection
            .query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
        if health.map_err(|e| store.error(e))? != "ok" {
            return refuse(CORRUPT);
        }
        Ok(store)
    }

    fn error(&self, cause: rusqlite::Error) -> Error {
        explain(&self.path, cause)
    }

    fn change<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let attempt = || {
            let transaction =
                Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            upgrade(&transaction)?;
            let result = work(&transaction)?;
            transaction.commit().map(|()| result)
        };
        attempt().map_err(|e| self.error(e))
    }

    /// Adds all the records or none, and says how many were new. One that is kept replaces the
    /// workload's earlier winner.
    pub fn add(&self, records: &[Record]) -> Result<usize> {
        self.change(|connection| records.iter().map(|each| insert(connection, each, false)).sum())
    }

    /// Stores a record in place of the one with the same schedule.
    pub fn update(&self, record: &Record) -> Result<()> {
        self.change(|connection| insert(connection, record, true).map(drop))
    }

    fn select(&self, condition: &str, values: impl Params) -> Result<Vec<(i64, Record)>> {
        let rows = rows(&self.connection, condition, values).map_err(|e| self.error(e))?;
        let damaged = |number| {
            Error::refused(format!(
                "{}: record {number} is damaged, and the database was left as it is; restore it, or \
                 save the sound records with `raddle records export`, and import them into a new one",
                self.path.display()
            ))
        };
        rows.into_iter().map(|(n, record)| Ok((n, record.ok_or_else(|| damaged(n))?))).collect()
    }

    /// The records that are not damaged, oldest first.
    pub fn salvage(&self) -> Result<Vec<Record>> {
        let rows = rows(&self.connection, "", []).map_err(|e| self.error(e))?;
        Ok(rows.into_iter().filter_map(|each| each.1).collect())
    }

    /// Every record with its number, oldest first.
    pub fn all(&self) -> Result<Vec<(i64, Record)>> {
        self.select("", [])
    }

    pub fn of(&self, workload: &str, setting: &Setting) -> Result<Vec<Record>> {
        let values = params![workload, setting.target, setting.threads, setting.exact];
        let found = self.select(&format!("WHERE workload = ?1 AND {OF_SETTING}"), values)?;
        Ok(found.into_iter().map(|each| each.1).collect())
    }
}

const NO_DATABASE: &str = "this is no database of raddle's, and was left as it is;";
const CORRUPT: &str = "the database is corrupt, and was left as it is; restore it, or";

fn unusable(path: &Path, why: &str, detail: &str) -> Error {
    let path = path.display();
    Error::refused(message!("{path}: {why} give {} another file{detail}", Flag::Bare("db")))
}

fn explain(path: &Path, cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(rusqlite::ErrorCode::NotADatabase) => unusable(path, NO_DATABASE, ""),
        Some(rusqlite::ErrorCode::DatabaseCorrupt) => unusable(path, CORRUPT, ""),
        None => unusable(path, CORRUPT, &format!(" ({cause})")),
        _ => Error::refused(format!("{}: cannot use the database: {cause}", path.display())),
    }
}

fn upgrade(connection: &Connection) -> rusqlite::Result<()> {
    if connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? != 1 {
        return Ok(());
    }
    let sound = rows(connection, "", [])?.into_iter().filter_map(|(n, record)| Some((n, record?)));
    connection.execute_batch(&format!(
        "ALTER TABLE records ADD COLUMN checksum TEXT; PRAGMA user_version = {VERSION}"
    ))?;
    sound.into_iter().try_for_each(|(number, record)| seal(connection, number, &record))
}

fn seal(connection: &Connection, number: i64, record: &Record) -> rusqlite::Result<()> {
    let values = params![record.checksum(), number];
    connection.execute("UPDATE records SET checksum = ?1 WHERE id = ?2", values).map(drop)
}

/// Runs a statement, renews the checksums of the records that it changes, and counts those.
fn alter(connection: &Connection, statement: &str, values: impl Params) -> rusqlite::Result<usize> {
    let mut statement = connection.prepare(&format!("{statement} RETURNING id"))?;
    let numbers =
        statement.query_map(values, |row| row.get(0))?.collect::<rusqlite::Result<Vec<i64>>>()?;
    for &number in &numbers {
        let query = format!("{SELECT} WHERE records.id = ?1");
        seal(connection, number, &connection.query_row(&query, [number], read)?)?;
    }
    Ok(numbers.len())
}

/// Each one's number, and the record unless it is damaged.
fn rows(
    connection: &Connection,
    condition: &str,
    values: impl Params,
) -> rusqlite::Result<Vec<(i64, Option<Record>)>> {
    let mut query = connection.prepare(&format!("{SELECT} {condition} ORDER BY records.id"))?;
    let has_checksums = query.column_index("checksum").is_ok();
    let is_sound = |row: &Row, record: &Record| {
        row.get("digest") == Ok(*blake3::hash(record.schedule.as_bytes()).as_bytes())
            && (!has_checksums || row.get("checksum") == Ok(record.checksum()))
    };
    let checked = |row: &Row| Ok((row.get("id")?, read(row).ok().filter(|own| is_sound(row, own))));
    query.query_map(values, checked)?.collect()
}

fn insert(connection: &Connection, record: &Record, replaces: bool) -> rusqlite::Result<usize> {
    let Record { workload, program, setting: Setting { target, threads, exact }, .. } = record;
    connection.execute(
        "INSERT OR IGNORE INTO programs (workload, text) VALUES (?1, ?2)",
        [workload, program],
    )?;
    let digest = blake3::hash(record.schedule.as_bytes());
    if record.kept {
        let others =
            "program IN (SELECT id FROM programs WHERE workload = ?1) AND kept AND digest != ?5";
        let unkeep = format!("UPDATE records SET kept = 0 WHERE {others} AND {OF_SETTING}");
        alter(connection, &unkeep, params![workload, target, threads, exact, digest.as_bytes()])?;
    }
    let conflict = match replaces {
        true => "UPDATE SET verdict = ?7, seconds = ?8, kept = ?9, detail = ?10",
        false => "UPDATE SET kept = 1 WHERE ?9 AND NOT kept AND verdict = 'passed'",
    };
    let insert = format!(
        "INSERT INTO records (program, target, threads, exact, schedule, digest, verdict, seconds, kept,
           detail, space, sample)
         VALUES ((SELECT id FROM programs WHERE text = ?1), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
         ON CONFLICT DO {conflict}"
    );
    let Record { schedule, verdict, seconds, kept, detail, space, sample, .. } = record;
    let (digest, verdict) = (digest.as_bytes(), verdict.to_string());
    let [seconds, sample] = [json!(seconds), json!(sample)].map(|list| list.to_string());
    let values = params![
        program, target, threads, exact, schedule, digest, verdict, seconds, kept, detail, space,
        sample
    ];
    alter(connection, &insert, values)
}

fn read(row: &Row) -> rusqlite::Result<Record> {
    fn json<T: DeserializeOwned>(text: String) -> rusqlite::Result<T> {
        serde_json::from_str(&text)
            .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
    }
    let (target, threads, exact) = (row.get("target")?, row.get("threads")?, row.get("exact")?);
    Ok(Record {
        format: FORMAT,
        workload: row.get("workload")?,
        setting: Setting { target, threads, exact },
        verdict: json(format!("{:?}", row.get::<_, String>("verdict")?))?,
        seconds: json(row.get("seconds")?)?,
        kept: row.get("kept")?,
        detail: row.get("detail")?,
        space: row.get("space")?,
        sample: json(row.get("sample")?)?,
        schedule: row.get("schedule")?,
        program: row.get("text")?,
    })
}

//! Bringing a database's tables to the current format.

use super::database::{Database, Mode};
use super::error::{Error, Fault};
use super::tables::{Tables, transaction};

pub(super) fn migrate(database: &mut dyn Database) -> Result<(), Fault> {
    let migrations = database.dialect().migrations;
    // Tables that are up to date need neither a lock nor the right to create anything.
    if transaction(database, Mode::Read, format)? == migrations.len() {
        return Ok(());
    }
    transaction(database, Mode::Migrate, |tables| {
        if let Some(lock) = tables.sql.lock_migration {
            tables.database.execute(lock, &[])?;
        }
        // Another process may have been first.
        let done = format(tables)?;
        migrations[done..].iter().try_for_each(|script| tables.database.script(script))
    })
}

/// The format of the tables, or 0 if there are none.
fn format(tables: &mut Tables<'_>) -> Result<usize, Fault> {
    let sql = tables.sql;
    let mut number = |sql| {
        let mut rows = tables.rows(sql, &[], |row| row.int(0).max(0) as u64)?;
        Ok::<_, Fault>(rows.pop().unwrap_or(0))
    };
    let found = if number(sql.has_tables)? == 0 { 0 } else { number(sql.format)? };
    let supported = sql.migrations.len() as u64;
    if found > supported {
        return Err(Error::NewerFormat { found, supported }.into());
    }
    Ok(found as usize)
}

//! Bringing a database's tables to the current format.

use super::{Connection, Tables};
use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};

/// For each format, a table that it has added.
const NEW_TABLES: [&str; 2] = ["pool_factory_version", "pool_factory_queues"];

pub(crate) fn migrate(connection: &mut Connection) -> Result<(), Fault> {
    let migrations = connection.dialect().migrations;
    // Tables that are up to date need neither a lock nor the right to create anything.
    if connection.transaction(Mode::Read, |tables| tables.format())? == migrations.len() {
        return Ok(());
    }
    connection.transaction(Mode::Migrate, |tables| {
        tables.lock_migration()?;
        // Another process may have been first.
        let done = tables.format()?;
        migrations[done..].iter().try_for_each(|script| tables.database.script(script))
    })
}

/// Fails unless the tables have the current format.
pub(crate) fn check_format(connection: &mut Connection) -> Result<(), Fault> {
    let found = connection.transaction(Mode::Read, |tables| tables.format())?;
    if found < connection.dialect().migrations.len() {
        return Err(Error::NotMigrated { found: found as u64 }.into());
    }
    Ok(())
}

impl Tables<'_> {
    /// The format of the tables, or 0 if there are none.
    fn format(&mut self) -> Result<usize, Fault> {
        // The tables decide, because a copy of the schema has no rows, nor has a test's database.
        let mut format = 0;
        for table in NEW_TABLES {
            let exists = "SELECT CAST(@table_exists AS integer)";
            format += self.number(exists, params! { table: table })? as usize;
        }
        if format > 0 {
            let found = self.number("SELECT max(format) FROM pool_factory_version", params! {})?;
            let (found, supported) = (found.max(0) as u64, self.dialect.migrations.len() as u64);
            if found > supported {
                return Err(Error::NewerFormat { found, supported }.into());
            }
        }
        Ok(format)
    }
}

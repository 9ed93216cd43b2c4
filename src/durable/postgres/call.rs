//! A statement with its parameters, in the form that tokio-postgres sends.

use std::borrow::Cow;
use std::error::Error;
use std::fmt;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::durable::database::Param;

type EncodingError = Box<dyn Error + Send + Sync>;

pub(super) struct Call<'a> {
    pub(super) sql: &'static str,
    pub(super) params: Vec<(Value<'a>, Type)>,
}

impl<'a> Call<'a> {
    /// A call that is sent at once, and so needs no copy of its parameters.
    pub(super) fn borrowing(sql: &'static str, params: &'a [Param<'a>]) -> Self {
        let params = params.iter().map(|param| (Value::Borrowed(param), type_of(param)));
        Self { sql, params: params.collect() }
    }

    /// A call that can wait to be sent with others.
    pub(super) fn owning(sql: &'static str, params: &[Param<'_>]) -> Result<Self, EncodingError> {
        let mut values = Vec::with_capacity(params.len());
        for param in params {
            let mut encoded = BytesMut::new();
            encode(param, &mut encoded)?;
            values.push((Value::Encoded(encoded), type_of(param)));
        }
        Ok(Self { sql, params: values })
    }

    /// The size of the parameters that it owns.
    pub(super) fn owned_bytes(&self) -> usize {
        let size = |value: &Value<'_>| match value {
            Value::Borrowed(_) => 0,
            Value::Encoded(bytes) => bytes.len(),
        };
        self.params.iter().map(|(value, _)| size(value)).sum()
    }
}

pub(super) enum Value<'a> {
    Borrowed(&'a Param<'a>),
    Encoded(BytesMut),
}

/// tokio-postgres logs each parameter at debug level, and it may be a payload or a key.
impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, EncodingError> {
        match self {
            Self::Borrowed(param) => encode(param, out)?,
            Self::Encoded(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    /// Each statement is parsed with the types that `type_of` gives.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn type_of(param: &Param<'_>) -> Type {
    match param {
        Param::Int(_) => Type::INT8,
        Param::Text(_) => Type::TEXT,
        Param::Set(_) | Param::Ints(_) => Type::INT8_ARRAY,
        Param::Texts(_) => Type::TEXT_ARRAY,
    }
}

fn encode(param: &Param<'_>, out: &mut BytesMut) -> Result<(), EncodingError> {
    let kind = &type_of(param);
    match param {
        Param::Int(value) => value.to_sql(kind, out)?,
        Param::Text(value) => value.to_sql(kind, out)?,
        Param::Set(ids) => ids.to_sql(kind, out)?,
        Param::Ints(list) => list.to_sql(kind, out)?,
        Param::Texts(list) => {
            // A buffer that grows copies what it holds. An array's header has 20 bytes, and each
            // item has 4 for its length.
            out.reserve(
                20 + 4 * list.len() + list.iter().flatten().map(|it| it.len()).sum::<usize>(),
            );
            let texts: Vec<_> = list.iter().map(|item| item.map(text)).collect();
            texts.to_sql(kind, out)?
        }
    };
    Ok(())
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster than the lossy one.
    match str::from_utf8(bytes) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => String::from_utf8_lossy(bytes),
    }
}

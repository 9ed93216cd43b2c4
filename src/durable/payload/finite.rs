//! Refuses NaN and the infinities. serde_json writes them as `null`, which comes back as `None` or
//! not at all. Its formatter cannot tell that `null` from any other, so the check stands before it.

use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

/// Wraps a serializer, and passes on everything but a float that is not finite.
///
/// To see the floats at every depth, it also wraps each collection that the serializer opens, and
/// each value inside. Such a value then wraps the serializer that it is given.
pub(super) struct Finite<T>(pub(super) T);

impl<T: Serialize + ?Sized> Serialize for Finite<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Finite(serializer))
    }
}

fn check<E: ser::Error>(is_finite: bool) -> Result<(), E> {
    if !is_finite {
        return Err(E::custom("it holds a float that is NaN or infinite, which JSON cannot store"));
    }
    Ok(())
}

type Name = &'static str;

/// Methods for what cannot hold a float.
macro_rules! pass_on {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

/// Methods that open a collection.
macro_rules! open {
    ($($method:ident($($argument:ident: $type:ty),*) -> $collection:ident;)*) => {$(
        type $collection = Finite<S::$collection>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$collection, S::Error> {
            self.0.$method($($argument),*).map(Finite)
        }
    )*};
}

impl<S: Serializer> Serializer for Finite<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_f32(self, value: f32) -> Result<S::Ok, S::Error> {
        check(value.is_finite())?;
        self.0.serialize_f32(value)
    }

    fn serialize_f64(self, value: f64) -> Result<S::Ok, S::Error> {
        check(value.is_finite())?;
        self.0.serialize_f64(value)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Finite(value))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, &Finite(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &Finite(value))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }

    pass_on! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    open! {
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_struct(name: Name, len: usize) -> SerializeStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant;
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant;
    }
}

/// Implements a collection's trait. Each method takes a value after the arguments that are listed.
macro_rules! collection {
    ($trait:ident: $($method:ident($($argument:ident: $type:ty)?)),*) => {
        impl<C: ser::$trait> ser::$trait for Finite<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($argument: $type,)?
                value: &T,
            ) -> Result<(), C::Error> {
                self.0.$method($($argument,)? &Finite(value))
            })*

            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
            }
        }
    };
}

collection!(SerializeSeq: serialize_element());
collection!(SerializeMap: serialize_key(), serialize_value());
collection!(SerializeTuple: serialize_element());
collection!(SerializeTupleStruct: serialize_field());
collection!(SerializeStruct: serialize_field(name: Name));
collection!(SerializeTupleVariant: serialize_field());
collection!(SerializeStructVariant: serialize_field(name: Name));

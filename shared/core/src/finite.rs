//! Finding floats that JSON cannot hold. `serde_json` writes them as `null` without a word, which
//! then fails to read back, or reads back as `None`.

use serde::{
    Serialize, Serializer,
    ser::{self, Error as _},
};
use serde_json::Error;

type CheckResult = Result<(), Error>;

/// Fails if `value` holds a NaN or an infinity.
pub(crate) fn check(value: &impl Serialize) -> CheckResult {
    value.serialize(Checker)
}

struct Checker;

/// Methods that take these arguments and find nothing.
macro_rules! pass {
    ($answer:ty = $value:expr; $($method:ident($($argument:ty),*))*) => {
        $(fn $method(self, $(_: $argument),*) -> Result<$answer, Error> { Ok($value) })*
    };
}

impl Serializer for Checker {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f64(self, number: f64) -> CheckResult {
        if number.is_finite() { Ok(()) } else { Err(Error::custom(format!("JSON has no {number}"))) }
    }
    fn serialize_f32(self, number: f32) -> CheckResult {
        self.serialize_f64(number.into())
    }
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> CheckResult {
        value.serialize(self)
    }
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> CheckResult {
        value.serialize(self)
    }
    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, _: &str, value: &T) -> CheckResult {
        value.serialize(self)
    }
    pass! { () = ();
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    }
    pass! { Self = self::Checker;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
    }
}

/// For each kind of compound value, the methods that are given its parts.
macro_rules! check_parts {
    ($($compound:ident { $($method:ident($($name:ty)?))+ })*) => {$(
        impl ser::$compound for Checker {
            type Ok = ();
            type Error = Error;
            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> CheckResult {
                part.serialize(Checker)
            })+
            pass! { () = (); end() }
        }
    )*};
}

check_parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&str) }
    SerializeStructVariant { serialize_field(&str) }
}

//! Writing JSON in an order that does not depend on chance.
//!
//! A `HashSet` or `HashMap` gives its items in another order in each process, and once they are text, nothing tells
//! a set from a list. So they are sorted on their way out. Every other collection keeps its own order, which may
//! mean something, and stored hashes depend on it. Serde does not say what kind a collection is, but its type's name does.

use super::Fields;
use serde::{
    Serialize, Serializer,
    ser::{self, Error as _},
};
use serde_json::value::RawValue;
use std::any::type_name;

pub(super) fn to_string(value: &(impl Serialize + ?Sized)) -> serde_json::Result<String> {
    serde_json::to_string(&Ordered(value))
}

fn is_hashed<Collection>() -> bool {
    let name = type_name::<Collection>().trim_start_matches('&');
    name.starts_with("std::collections::hash::") || name.starts_with("hashbrown::")
}

/// Wraps a value, the serializer that it is given, and each part of a compound value in turn.
struct Ordered<T>(T);

impl<T: Serialize> Serialize for Ordered<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Ordered(serializer))
    }
}

/// Methods that only pass their arguments on.
macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $compound:ident)?;)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<forward!(@type $($compound)?), S::Error> {
            forward!(@wrap self.0.$method($($argument),*) $(, $compound)?)
        }
    )*};
    (@type) => { S::Ok };
    (@type $compound:ident) => { Self::$compound };
    (@wrap $call:expr) => { $call };
    (@wrap $call:expr, $compound:ident) => { $call.map(Ordered) };
}

impl<S: Serializer> Serializer for Ordered<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Ordered<S::SerializeSeq>;
    type SerializeTuple = Ordered<S::SerializeTuple>;
    type SerializeTupleStruct = Ordered<S::SerializeTupleStruct>;
    type SerializeTupleVariant = Ordered<S::SerializeTupleVariant>;
    type SerializeMap = SortedMap<S::SerializeMap>;
    type SerializeStruct = Ordered<S::SerializeStruct>;
    type SerializeStructVariant = Ordered<S::SerializeStructVariant>;

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        if !is_hashed::<I>() {
            return self.0.collect_seq(items.into_iter().map(Ordered));
        }
        let texts = items.into_iter().map(|item| to_string(&item)).collect::<Result<_, _>>();
        self.0.collect_seq(texts.and_then(sorted).map_err(S::Error::custom)?)
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Result<S::Ok, S::Error> {
        if !is_hashed::<I>() {
            return self.0.collect_map(entries.into_iter().map(|(key, value)| (key, Ordered(value))));
        }
        let mut map = self.serialize_map(None)?;
        entries.into_iter().try_for_each(|(key, value)| map.hold(&key, &value))?;
        ser::SerializeMap::end(map)
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        Ok(SortedMap { map: self.0.serialize_map(length)?, held: Vec::new() })
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Ordered(value))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, &Ordered(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &Ordered(value))
    }

    forward! {
        serialize_i8(v: i8); serialize_i16(v: i16); serialize_i32(v: i32); serialize_i64(v: i64); serialize_i128(v: i128);
        serialize_u8(v: u8); serialize_u16(v: u16); serialize_u32(v: u32); serialize_u64(v: u64); serialize_u128(v: u128);
        serialize_f32(v: f32); serialize_f64(v: f64); serialize_bool(v: bool); serialize_char(v: char);
        serialize_str(v: &str); serialize_bytes(v: &[u8]); serialize_none(); serialize_unit();
        serialize_unit_struct(name: &'static str);
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str);
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_tuple_struct(name: &'static str, length: usize) -> SerializeTupleStruct;
        serialize_struct(name: &'static str, length: usize) -> SerializeStruct;
        serialize_tuple_variant(name: &'static str, index: u32, variant: &'static str, length: usize) -> SerializeTupleVariant;
        serialize_struct_variant(name: &'static str, index: u32, variant: &'static str, length: usize) -> SerializeStructVariant;
    }
}

fn sorted(mut texts: Vec<String>) -> serde_json::Result<Vec<Box<RawValue>>> {
    texts.sort();
    texts.into_iter().map(RawValue::from_string).collect()
}

/// For each kind of compound value, the method that is given its parts.
macro_rules! order_parts {
    ($($compound:ident::$method:ident($($name:ident)?))*) => {$(
        impl<S: ser::$compound> ser::$compound for Ordered<S> {
            type Ok = S::Ok;
            type Error = S::Error;
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? part: &T) -> Result<(), S::Error> {
                self.0.$method($($name,)? &Ordered(part))
            }
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

order_parts! {
    SerializeSeq::serialize_element()
    SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field()
    SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(name)
    SerializeStructVariant::serialize_field(name)
}

/// An object on its way out.
struct SortedMap<M> {
    map: M,
    /// Entries that wait to be sorted, each as an object of one field.
    held: Vec<String>,
}

impl<M: ser::SerializeMap> SortedMap<M> {
    fn hold(&mut self, key: impl Serialize, value: impl Serialize) -> Result<(), M::Error> {
        let mut entry = Vec::new();
        serde_json::Serializer::new(&mut entry).collect_map([(key, Ordered(value))]).map_err(M::Error::custom)?;
        self.held.push(String::from_utf8(entry).map_err(M::Error::custom)?);
        Ok(())
    }

    fn write_held(&mut self) -> Result<(), M::Error> {
        let mut fields = Vec::new();
        for entry in &self.held {
            fields.extend(serde_json::from_str::<Fields>(entry).map_err(M::Error::custom)?.0);
        }
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        fields.iter().try_for_each(|(name, value)| self.map.serialize_entry(name, value))?;
        self.held.clear();
        Ok(())
    }
}

impl<M: ser::SerializeMap> ser::SerializeMap for SortedMap<M> {
    type Ok = M::Ok;
    type Error = M::Error;

    /// The entries of a flattened map come one by one, among the struct's own fields, and its type does not show.
    /// Only their keys are references.
    fn serialize_entry<K: Serialize + ?Sized, V: Serialize + ?Sized>(
        &mut self,
        key: &K,
        value: &V,
    ) -> Result<(), M::Error> {
        if type_name::<K>().starts_with('&') {
            return self.hold(key, value);
        }
        self.serialize_key(key)?;
        self.serialize_value(value)
    }

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), M::Error> {
        self.write_held()?;
        self.map.serialize_key(key)
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), M::Error> {
        self.map.serialize_value(&Ordered(value))
    }

    fn end(mut self) -> Result<M::Ok, M::Error> {
        self.write_held()?;
        self.map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

    #[derive(Serialize)]
    enum Hashed {
        All {
            z: Option<HashSet<u8>>,
            by_number: Vec<HashMap<u8, HashSet<u128>>>,
            #[serde(flatten)]
            rest: HashMap<String, u8>,
            a: (),
        },
    }

    #[test]
    fn hash_sets_and_hash_maps_are_sorted_wherever_they_are() {
        for _ in 0..20 {
            let by_number = vec![HashMap::from([(2, HashSet::from([u128::MAX, 1])), (1, HashSet::new())])];
            let rest = HashMap::from([("y".into(), 1), ("x".into(), 2)]);
            let value = Hashed::All { z: Some((1..=4).collect()), by_number, rest, a: () };
            let numbers = format!(r#"[{{"1":[],"2":[1,{}]}}]"#, u128::MAX);
            let expected = format!(r#"{{"All":{{"z":[1,2,3,4],"by_number":{numbers},"x":2,"y":1,"a":null}}}}"#);
            assert_eq!(to_string(&value).unwrap(), expected);
        }
    }

    #[test]
    fn all_else_is_written_as_serde_json_writes_it() {
        let raw = RawValue::from_string(r#"{"b": 1.50, "a": 2}"#.into()).unwrap();
        let value = (vec![2, 1], BTreeSet::from([9, 10]), BTreeMap::from([(9, 0.5), (10, 1.0)]), raw, Some("é"));
        assert_eq!(to_string(&value).unwrap(), serde_json::to_string(&value).unwrap());
    }
}

//! MessagePack as AMD's loader reads it: maps whose unknown keys, of any type, are skipped.

use std::fmt;
use std::marker::PhantomData;

use rmp_serde::decode::Error;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::limits;

/// Decodes the value that `input` starts with, and reads nothing past it.
pub fn read<T: DeserializeOwned>(input: impl std::io::Read) -> Result<T, Error> {
    let mut decoder = rmp_serde::Deserializer::new(input);
    decoder.set_max_depth(limits::NESTING + 1);
    T::deserialize(&mut decoder)
}

/// Decodes the value that `input` starts with, without copying strings that are skipped.
pub fn from_slice<T: DeserializeOwned>(input: &[u8]) -> Result<T, Error> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(input);
    decoder.set_max_depth(limits::NESTING + 1);
    T::deserialize(&mut decoder)
}

/// Hands a key that is a string to the function. Any other key gives `None`.
pub struct Key<F>(pub F);

impl<'de, T, F: FnOnce(&str) -> Option<T>> DeserializeSeed<'de> for Key<F> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! no_key {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Self::Value, E> {
            Ok(None)
        })*
    };
}

impl<T, F: FnOnce(&str) -> Option<T>> Visitor<'_> for Key<F> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0(key))
    }

    no_key!(visit_bytes: &[u8], visit_u64: u64, visit_i64: i64, visit_f64: f64, visit_bool: bool);
}

/// Implements `Deserialize` for a struct with a default. serde's derive would take an integer key for a field's
/// position, and an array for the whole.
macro_rules! lenient_struct {
    ($name:ident { $($field:ident: $key:literal),* $(,)? }) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                struct Fields;

                impl<'de> serde::de::Visitor<'de> for Fields {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str("a map")
                    }

                    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> std::result::Result<$name, A::Error> {
                        let mut value = $name::default();
                        let known = |key: &str| [$($key),*].into_iter().find(|known| *known == key);
                        while let Some(key) = map.next_key_seed($crate::base::message_pack::Key(known))? {
                            match key {
                                $(Some($key) => value.$field = map.next_value()?,)*
                                _ => {
                                    map.next_value::<serde::de::IgnoredAny>()?;
                                }
                            }
                        }
                        Ok(value)
                    }
                }

                deserializer.deserialize_map(Fields)
            }
        }
    };
}

pub(crate) use lenient_struct;

/// A map kept as a list. A tree for each key would cost a hundred times the key's bytes in the file.
pub struct Pairs<V>(pub Vec<(String, V)>);

impl<V> Default for Pairs<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: Serialize> Serialize for Pairs<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Pairs<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Collect(PhantomData))
    }
}

struct Collect<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Collect<V> {
    type Value = Pairs<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut pairs = Vec::with_capacity(map.size_hint().unwrap_or(0).min(16));
        while let Some(key) = map.next_key_seed(Key(|key: &str| Some(key.to_owned())))? {
            match key {
                Some(key) => pairs.push((key, map.next_value()?)),
                None => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(Pairs(pairs))
    }
}

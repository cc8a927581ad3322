//! Finds a type's structure by deserializing made-up values of it, until every variant was visited.

use std::any::type_name;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use serde::de::value::U32Deserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Error as _, Visitor};

use super::{Node, Plain};

const PASSES_MAX: usize = 20_000;
const DEPTH_MAX: usize = 100;
/// Types that check their text are offered each of these in turn.
const TEXTS: [&str; 7] = [
    "1",
    "2000-01-01T00:00:00Z",
    "2000-01-01T00:00:00",
    "2000-01-01",
    "00:00:00",
    "a://a",
    "0.0.0.0",
];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Error(String);

impl de::Error for Error {
    fn custom<T: Display>(why: T) -> Self {
        Error(why.to_string())
    }
}

#[derive(Default)]
struct Trace {
    nodes: Vec<Node>,
    /// The node of each struct and enum, by its Rust type.
    named: HashMap<&'static str, usize>,
    /// Those that are being deserialized.
    within: Vec<usize>,
    /// For each text's node, how many samples it has refused, and the node that was offered one last.
    refused: HashMap<usize, usize>,
    last_text: Option<usize>,
}

pub(super) fn trace<T: Deserialize<'static>>() -> Result<Vec<Node>, String> {
    let mut trace = Trace { nodes: vec![Node::Unknown], ..Trace::default() };
    for _ in 0..PASSES_MAX {
        (trace.within, trace.last_text) = Default::default();
        match T::deserialize(At(&mut trace, 0)) {
            Ok(_) if !trace.has_unknown(0) => return Ok(trace.nodes),
            Ok(_) => {}
            Err(Error(why)) => match trace.last_text.map(|at| trace.refused.entry(at).or_default())
            {
                Some(refused) if *refused + 1 < TEXTS.len() => *refused += 1,
                _ => return Err(why),
            },
        }
    }
    Err("some of its variants cannot be reached".to_owned())
}

impl Trace {
    /// Whether something unvisited lies below `root`, other than through what is being deserialized.
    fn has_unknown(&self, root: usize) -> bool {
        let (mut unseen, mut seen) = (vec![root], HashSet::<usize>::from_iter(self.within.clone()));
        while let Some(index) = unseen.pop() {
            match &self.nodes[index] {
                Node::Unknown => return true,
                node if seen.insert(index) => unseen.extend(node.parts().iter().map(|part| part.1)),
                _ => {}
            }
        }
        false
    }

    /// How often the innermost type that holds itself has been entered again.
    fn recursions(&self, node: usize) -> usize {
        self.within.iter().filter(|&&outer| outer == node).count() - 1
    }

    /// Inside a type that holds itself, options and lists are left empty, so that it ends.
    fn is_recursing(&self) -> bool {
        self.within.iter().any(|&node| self.recursions(node) > 0)
    }
}

/// Deserializes one value, and records its structure in one node.
struct At<'a>(&'a mut Trace, usize);

impl At<'_> {
    /// The `count` nodes within this one, which `build` puts together at the first visit.
    fn parts(&mut self, count: usize, build: impl FnOnce(Vec<usize>) -> Node) -> Vec<usize> {
        let At(Trace { nodes, .. }, index) = self;
        if nodes[*index] == Node::Unknown {
            nodes[*index] = build(Vec::from_iter(nodes.len()..nodes.len() + count));
            nodes.resize(nodes.len() + count, Node::Unknown);
        }
        nodes[*index].parts().into_iter().map(|part| part.1).collect()
    }

    fn named<V, T>(self, visit: impl FnOnce(At<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let At(trace, index) = self;
        let node = *trace.named.entry(type_name::<V>()).or_insert(index);
        if node != index {
            trace.nodes[index] = Node::Alias(node);
        }
        if trace.within.len() == DEPTH_MAX {
            return Err(Error::custom("it holds itself without an end"));
        }
        trace.within.push(node);
        let value = visit(At(trace, node))?;
        trace.within.pop();
        Ok(value)
    }

    fn fields<V: Visitor<'static>>(
        mut self,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let parts = self.parts(names.len(), |parts| Node::Struct(labelled(names, parts)));
        let mut fields = Parts(self.0, parts.into_iter());
        let value = visitor.visit_seq(&mut fields)?;
        match fields.1.len() {
            0 => Ok(value),
            _ => Err(Error::custom("a field has an alias")),
        }
    }
}

fn labelled(names: &[&str], parts: Vec<usize>) -> Vec<(String, usize)> {
    names.iter().map(ToString::to_string).zip(parts).collect()
}

macro_rules! plain {
    ($($method:ident: $plain:ident, $visit:ident($($sample:expr)?);)*) => {$(
        fn $method<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
            self.0.nodes[self.1] = Node::Plain(Plain::$plain);
            visitor.$visit($($sample)?)
        }
    )*};
}

impl Deserializer<'static> for At<'_> {
    type Error = Error;

    plain! {
        deserialize_unit: Unit, visit_unit();
        deserialize_bool: Bool, visit_bool(false);
        deserialize_u8: U8, visit_u8(1);
        deserialize_u16: U16, visit_u16(1);
        deserialize_u32: U32, visit_u32(1);
        deserialize_u64: U64, visit_u64(1);
        deserialize_u128: U128, visit_u128(1);
        deserialize_i8: I8, visit_i8(1);
        deserialize_i16: I16, visit_i16(1);
        deserialize_i32: I32, visit_i32(1);
        deserialize_i64: I64, visit_i64(1);
        deserialize_i128: I128, visit_i128(1);
        deserialize_f32: F32, visit_f32(1.0);
        deserialize_f64: F64, visit_f64(1.0);
        deserialize_char: Char, visit_char('1');
    }

    fn deserialize_str<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        (self.0.nodes[self.1], self.0.last_text) = (Node::Plain(Plain::String), Some(self.1));
        visitor.visit_borrowed_str(TEXTS[self.0.refused.get(&self.1).copied().unwrap_or(0)])
    }

    fn deserialize_string<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        (self.0.nodes[self.1], self.0.last_text) = (Node::Plain(Plain::Bytes), Some(self.1));
        // A `Value` that is null, and then the sizes of ids and hashes.
        let size = [1, 16, 32].get(self.0.refused.get(&self.1).copied().unwrap_or(0));
        visitor.visit_borrowed_bytes(&[0; 32][..*size.unwrap_or(&0)])
    }

    fn deserialize_byte_buf<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'static>>(mut self, visitor: V) -> Result<V::Value, Error> {
        let inner = self.parts(1, |parts| Node::Option(parts[0]))[0];
        if self.0.is_recursing() {
            visitor.visit_none()
        } else {
            visitor.visit_some(At(self.0, inner))
        }
    }

    fn deserialize_seq<V: Visitor<'static>>(mut self, visitor: V) -> Result<V::Value, Error> {
        let mut items = self.parts(1, |parts| Node::List(parts[0]));
        items.retain(|_| !self.0.is_recursing());
        visitor.visit_seq(Parts(self.0, items.into_iter()))
    }

    fn deserialize_map<V: Visitor<'static>>(mut self, visitor: V) -> Result<V::Value, Error> {
        let mut entry = self.parts(2, |parts| Node::Map(parts[0], parts[1]));
        entry.retain(|_| !self.0.is_recursing());
        visitor.visit_map(Parts(self.0, entry.into_iter()))
    }

    fn deserialize_tuple<V: Visitor<'static>>(
        mut self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let parts = self.parts(len, Node::Tuple);
        visitor.visit_seq(Parts(self.0, parts.into_iter()))
    }

    fn deserialize_unit_struct<V: Visitor<'static>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'static>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named::<V::Value, _>(|mut at| {
            let inner = at.parts(1, |parts| Node::Alias(parts[0]))[0];
            visitor.visit_newtype_struct(At(at.0, inner))
        })
    }

    fn deserialize_tuple_struct<V: Visitor<'static>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named::<V::Value, _>(|at| at.deserialize_tuple(len, visitor))
    }

    fn deserialize_struct<V: Visitor<'static>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named::<V::Value, _>(|at| at.fields(names, visitor))
    }

    fn deserialize_enum<V: Visitor<'static>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named::<V::Value, _>(|mut at| {
            let variants = at.parts(names.len(), |parts| Node::Enum(labelled(names, parts)));
            let At(trace, node) = at;
            let unvisited =
                variants.iter().position(|&it| !trace.is_recursing() && trace.has_unknown(it));
            // Each time round another variant is tried, until one does not hold the enum again.
            let chosen = unvisited.or(trace.recursions(node).checked_rem(variants.len()));
            let chosen = chosen.ok_or_else(|| Error::custom("an enum has no variants"))?;
            visitor.visit_enum(Variant(At(trace, variants[chosen]), chosen as u32))
        })
    }

    fn deserialize_any<V: Visitor<'static>>(self, _: V) -> Result<V::Value, Error> {
        let name = type_name::<V::Value>();
        Err(Error(format!(
            "{name} needs a format that describes itself, as tagged, untagged and flattened types do"
        )))
    }

    serde::forward_to_deserialize_any! { <W: Visitor<'static>> identifier ignored_any }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Parts<'a>(&'a mut Trace, std::vec::IntoIter<usize>);

impl de::SeqAccess<'static> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'static>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.1.next().map(|node| seed.deserialize(At(self.0, node))).transpose()
    }
}

impl de::MapAccess<'static> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'static>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'static>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next_key_seed(seed)?.ok_or_else(|| Error::custom("a map wants a value without a key"))
    }
}

struct Variant<'a>(At<'a>, u32);

impl<'a> de::EnumAccess<'static> for Variant<'a> {
    type Error = Error;
    type Variant = At<'a>;

    fn variant_seed<S: DeserializeSeed<'static>>(
        self,
        seed: S,
    ) -> Result<(S::Value, At<'a>), Error> {
        let aliased = |_: Error| Error::custom("a variant has an alias");
        Ok((seed.deserialize(U32Deserializer::new(self.1)).map_err(aliased)?, self.0))
    }
}

impl de::VariantAccess<'static> for At<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        <()>::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'static>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'static>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'static>>(
        self,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.fields(names, visitor)
    }
}

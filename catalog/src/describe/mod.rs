//! The structure of a serde type, as data. Postcard carries no names, so it would read a changed
//! struct wrongly and in silence: both ends compare descriptions first. A description also lets a
//! tool turn any value into JSON.

mod json;
mod trace;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

/// The structure of a type: the names, order and types of its fields and variants. The names of the
/// types themselves do not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    name: TypeName,
    /// The first is the type itself. Flat, so that no description can nest deeply.
    nodes: Vec<Node>,
}

/// What a type is called, for people.
pub type TypeName = String;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Node {
    Unknown,
    /// The same on the wire as another node: a newtype, or a type that was met before.
    Alias(usize),
    Plain(Plain),
    Option(usize),
    List(usize),
    Map(usize, usize),
    Tuple(Vec<usize>),
    Struct(Vec<(String, usize)>),
    Enum(Vec<(String, usize)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Plain {
    Unit,
    Bool,
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
    F32,
    F64,
    Char,
    String,
    Bytes,
}

/// A type cannot be described, and so cannot be sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the type {name} cannot be sent: {why}")]
pub struct Undescribable {
    name: TypeName,
    why: String,
}

impl Description {
    /// Describes `T`. For a type that borrows, give it the lifetime `'static`.
    pub fn of<T: Deserialize<'static>>() -> Result<Description, Undescribable> {
        let name = std::any::type_name::<T>().to_owned();
        match trace::trace::<T>() {
            Ok(nodes) => Ok(Description { name, nodes }),
            Err(why) => Err(Undescribable { name, why }),
        }
    }

    /// The type's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn node(&self, mut index: usize) -> &Node {
        for _ in &self.nodes {
            match self.nodes.get(index) {
                Some(Node::Alias(other)) => index = *other,
                node => return node.unwrap_or(&Node::Unknown),
            }
        }
        &Node::Unknown
    }

    /// The first place where `wanted` is not built as this is, in words.
    pub fn difference(&self, wanted: &Description) -> Option<String> {
        let (mut unseen, mut seen) = (vec![(0, 0, String::new())], HashSet::new());
        while let Some((found, asked, path)) = unseen.pop() {
            if !seen.insert((found, asked)) {
                continue;
            }
            let (found, asked) = (self.node(found), wanted.node(asked));
            let place = match path.trim_start_matches('.') {
                "" => "it".to_owned(),
                path => format!("`{path}`"),
            };
            if found.kind() != asked.kind() {
                return Some(format!("{place} is {}, and not {}", found.kind(), asked.kind()));
            }
            let (has, wants) = (found.parts(), asked.parts());
            let name =
                |parts: &[(String, usize)], at: usize| parts.get(at).map(|part| part.0.clone());
            let odd =
                (0..has.len().max(wants.len())).find(|&at| name(&has, at) != name(&wants, at));
            match odd.map(|at| (name(&has, at), name(&wants, at))) {
                Some((Some(has), Some(wants))) => {
                    return Some(format!("{place} has `{has}` where `{wants}` is expected"));
                }
                Some((Some(extra), None)) => return Some(format!("{place} also has `{extra}`")),
                Some((None, Some(missing))) => return Some(format!("{place} has no `{missing}`")),
                _ => {}
            }
            let inner = has.iter().zip(wants).rev();
            unseen.extend(inner.map(|((name, a), (_, b))| match &**name {
                "" => (*a, b, path.clone()),
                name => (*a, b, format!("{path}.{name}")),
            }));
        }
        None
    }
}

impl Node {
    fn kind(&self) -> String {
        match self {
            Node::Plain(plain) => return format!("{plain:?}").to_lowercase(),
            Node::Unknown | Node::Alias(_) => "unknown",
            Node::Option(_) => "an option",
            Node::List(_) => "a list",
            Node::Map(..) => "a map",
            Node::Tuple(_) => "a tuple",
            Node::Struct(_) => "a struct",
            Node::Enum(_) => "an enum",
        }
        .to_owned()
    }

    /// The nodes within it, and what each is called.
    fn parts(&self) -> Vec<(String, usize)> {
        match self {
            Node::Unknown | Node::Plain(_) => Vec::new(),
            Node::Alias(only) | Node::Option(only) | Node::List(only) => {
                vec![(String::new(), *only)]
            }
            Node::Map(key, value) => vec![("key".to_owned(), *key), ("value".to_owned(), *value)],
            Node::Tuple(parts) => (0..).map(|at: u32| at.to_string()).zip(parts.clone()).collect(),
            Node::Struct(parts) | Node::Enum(parts) => parts.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn difference<A: Deserialize<'static>, B: Deserialize<'static>>() -> Option<String> {
        Description::of::<A>().unwrap().difference(&Description::of::<B>().unwrap())
    }

    #[derive(Serialize, Deserialize)]
    struct Order<P> {
        id: std::num::NonZeroU64,
        lines: Vec<Line<P>>,
    }

    #[derive(Serialize, Deserialize)]
    enum Line<P> {
        Sum(Box<Line<P>>, Box<Line<P>>),
        Blank,
        Item { kind: Kind, price: P },
    }

    #[derive(Serialize, Deserialize)]
    enum Kind {
        Plain,
        Gift(Result<String, (char, f32)>),
    }

    #[test]
    fn a_difference_names_its_field() {
        #[derive(Serialize, Deserialize)]
        struct Cents(u32);
        #[derive(Serialize, Deserialize)]
        struct Renamed {
            id: u64,
            items: (),
        }
        assert_eq!(difference::<Order<u32>, Order<Cents>>(), None);
        assert_eq!(difference::<String, &str>(), None);
        let found = difference::<(Order<u8>, Order<u32>), (Order<u8>, Order<i32>)>().unwrap();
        assert!(found.ends_with("Item.price` is u32, and not i32"), "{found}");
        assert_eq!(
            difference::<Order<u8>, Renamed>().unwrap(),
            "it has `lines` where `items` is expected"
        );
        assert_eq!(difference::<(u8, u8), (u8,)>().unwrap(), "it also has `1`");
    }

    #[test]
    fn any_value_prints_as_serde_json_would() {
        fn check<T: Serialize + Deserialize<'static>>(value: T) {
            let (bytes, mut json) = (postcard::to_vec(&value).unwrap(), Vec::new());
            let description = Description::of::<T>().unwrap();
            assert_eq!(description.write_json(&bytes, &mut json), Some(&[][..]));
            assert_eq!(String::from_utf8(json).unwrap(), serde_json::to_string(&value).unwrap());
            assert_eq!(description.write_json(&bytes[..bytes.len() - 1], &mut Vec::new()), None);
        }
        let item = |kind| Box::new(Line::Item { kind, price: -7i128 });
        let gifts = [Ok("\"é\"".to_owned()), Err(('\n', 0.1))].map(Kind::Gift).map(item);
        let [first, second] = gifts;
        check(Order {
            id: 7.try_into().unwrap(),
            lines: vec![Line::Blank, Line::Sum(first, second), *item(Kind::Plain)],
        });
        check((BTreeMap::from([(1u8, [Some(true), None])]), std::time::Duration::MAX, f64::NAN));
    }

    #[test]
    fn a_type_that_postcard_cannot_read_is_refused() {
        let error = Description::of::<(u8, serde_json::Value)>().unwrap_err().to_string();
        assert!(error.contains("needs a format that describes itself"), "{error}");
    }
}

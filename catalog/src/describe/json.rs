//! Postcard to JSON, by a description. The JSON is what serde_json writes for the type itself.

use serde::{Deserialize, Serialize};

use super::{Description, Node, Plain};

const DEPTH_MAX: usize = 128;
/// Values that take no bytes could otherwise give JSON without end.
const JSON_BYTES_MAX: usize = 1 << 30;

struct Writer<'a, 'b> {
    description: &'b Description,
    bytes: &'a [u8],
    out: &'b mut Vec<u8>,
}

impl Description {
    /// Appends the value at the front of `bytes` as JSON, and gives the bytes after it. `None` if
    /// there is no such value.
    pub(crate) fn write_json<'a>(&self, bytes: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
        let mut writer = Writer { description: self, bytes, out };
        writer.value(0, 0).map(|()| writer.bytes)
    }
}

impl<'a> Writer<'a, '_> {
    fn take<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let value;
        (value, self.bytes) = postcard::take_from_bytes(self.bytes).ok()?;
        Some(value)
    }

    fn put(&mut self, value: impl Serialize) -> Option<()> {
        serde_json::to_writer(&mut *self.out, &value).ok()
    }

    fn copy<T: Serialize + Deserialize<'a>>(&mut self) -> Option<()> {
        self.take::<T>().and_then(|value| self.put(value))
    }

    fn list<I>(
        &mut self,
        [open, close]: &[u8; 2],
        items: impl IntoIterator<Item = I>,
        mut write: impl FnMut(&mut Self, I) -> Option<()>,
    ) -> Option<()> {
        self.out.push(*open);
        for (index, item) in items.into_iter().enumerate() {
            self.out.extend((index > 0).then_some(b','));
            write(self, item)?;
        }
        self.out.push(*close);
        Some(())
    }

    fn value(&mut self, node: usize, depth: usize) -> Option<()> {
        if depth > DEPTH_MAX || self.out.len() > JSON_BYTES_MAX {
            return None;
        }
        let inner = move |writer: &mut Self, node: &usize| writer.value(*node, depth + 1);
        let field = |writer: &mut Self, (name, node): &(String, usize)| {
            writer.put(name)?;
            writer.out.push(b':');
            inner(writer, node)
        };
        let description = self.description;
        match description.node(node) {
            Node::Unknown | Node::Alias(_) => None,
            Node::Plain(plain) => self.plain(*plain),
            Node::Option(some) if self.take()? => inner(self, some),
            Node::Option(_) => self.put(()),
            Node::List(item) => {
                let len = self.take::<usize>()?;
                self.list(b"[]", std::iter::repeat_n(item, len), inner)
            }
            Node::Tuple(parts) => self.list(b"[]", parts, inner),
            Node::Struct(fields) => self.list(b"{}", fields, field),
            Node::Enum(variants) => match variants.get(self.take::<u32>()? as usize)? {
                (name, node) if *description.node(*node) == Node::Plain(Plain::Unit) => {
                    self.put(name)
                }
                variant => self.list(b"{}", [variant], field),
            },
            Node::Map(key, value) => {
                let len = self.take::<usize>()?;
                self.list(b"{}", 0..len, |writer, _| {
                    let start = writer.out.len();
                    inner(writer, key)?;
                    if writer.out[start] != b'"' {
                        let key = writer.out.split_off(start);
                        writer.put(String::from_utf8(key).ok()?)?;
                    }
                    writer.out.push(b':');
                    inner(writer, value)
                })
            }
        }
    }

    fn plain(&mut self, plain: Plain) -> Option<()> {
        match plain {
            Plain::Unit => self.put(()),
            Plain::Bool => self.copy::<bool>(),
            Plain::U8 => self.copy::<u8>(),
            Plain::I8 => self.copy::<i8>(),
            Plain::U16 | Plain::U32 | Plain::U64 => self.copy::<u64>(),
            Plain::I16 | Plain::I32 | Plain::I64 => self.copy::<i64>(),
            Plain::U128 => self.copy::<u128>(),
            Plain::I128 => self.copy::<i128>(),
            Plain::F32 => self.copy::<f32>(),
            Plain::F64 => self.copy::<f64>(),
            Plain::Char | Plain::String => self.copy::<&str>(),
            Plain::Bytes => self.copy::<&[u8]>(),
        }
    }
}

//! Writes ONNX files, without the importer's own definitions of the format.

use raddle_ir::{Array, DType};

/// Protobuf fields, in their wire format.
#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn int(self, field: u64, value: i64) -> Message {
        self.varint(field << 3).varint(value as u64)
    }

    fn ints(self, field: u64, values: &[i64]) -> Message {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Message {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    fn texts(self, field: u64, texts: &[&str]) -> Message {
        texts.iter().fold(self, |message, text| message.bytes(field, text))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn message() -> Message {
    Message::default()
}

pub fn int(name: &str, value: i64) -> Message {
    message().bytes(1, name).int(3, value).int(20, 2)
}

pub fn ints(name: &str, values: &[i64]) -> Message {
    message().bytes(1, name).ints(8, values).int(20, 7)
}

pub fn text(name: &str, value: &str) -> Message {
    message().bytes(1, name).bytes(4, value).int(20, 3)
}

pub fn branch(name: &str, model: Model) -> Message {
    message().bytes(1, name).bytes(6, model.graph).int(20, 5)
}

/// In a function, an integer that is the call's attribute `outer`.
pub fn int_from(name: &str, outer: &str) -> Message {
    message().bytes(1, name).bytes(21, outer).int(20, 2)
}

fn type_code(dtype: DType) -> i64 {
    match dtype {
        DType::F32 => 1,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::F16 => 10,
        _ => unreachable!("the tests use no other type"),
    }
}

pub fn node(op: &str, inputs: &[&str], output: &str, attributes: &[Message]) -> Message {
    let node = message().texts(1, inputs).bytes(2, output).bytes(3, output).bytes(4, op);
    attributes.iter().fold(node, |node, attribute| node.bytes(5, attribute))
}

#[derive(Clone)]
pub struct Model {
    graph: Message,
    opset: i64,
    functions: Vec<Message>,
}

impl Model {
    pub fn new(opset: i64) -> Model {
        Model { graph: message(), opset, functions: Vec::new() }
    }

    fn with(self, field: u64, part: Message) -> Model {
        Model { graph: self.graph.bytes(field, part), ..self }
    }

    /// `shape` is like `batch 3 4`.
    pub fn input(self, name: &str, dtype: DType, shape: &str) -> Model {
        let dimension = |word: &str| match word.parse() {
            Ok(size) => message().int(1, size),
            Err(_) => message().bytes(2, word),
        };
        let shape = shape.split_whitespace().fold(message(), |all, n| all.bytes(1, dimension(n)));
        let tensor = message().int(1, type_code(dtype)).bytes(2, shape);
        self.with(11, message().bytes(1, name).bytes(2, message().bytes(1, tensor)))
    }

    pub fn output(self, name: &str) -> Model {
        self.with(12, message().bytes(1, name))
    }

    pub fn constant(self, name: &str, value: &Array) -> Model {
        let shape: Vec<_> = value.shape().iter().map(|&size| size as i64).collect();
        let tensor = message().ints(1, &shape).int(2, type_code(value.dtype())).bytes(8, name);
        self.with(5, tensor.bytes(9, value.bytes()))
    }

    /// An `f32` initializer whose data is in another file.
    pub fn external(self, name: &str, shape: &[i64], location: &str, offset: usize) -> Model {
        let entry = |key: &str, value: &str| message().bytes(1, key).bytes(2, value);
        let tensor = message().ints(1, shape).int(2, 1).bytes(8, name).int(14, 1);
        let tensor = tensor.bytes(13, entry("location", location));
        self.with(5, tensor.bytes(13, entry("offset", &offset.to_string())))
    }

    /// A node that is named like its output.
    pub fn node(self, op: &str, inputs: &[&str], output: &str, attributes: &[Message]) -> Model {
        self.with(1, node(op, inputs, output, attributes))
    }

    /// A function of the model's own, from `a` to `b`.
    pub fn function(mut self, name: &str, nodes: &[Message]) -> Model {
        let head = message().bytes(1, name).bytes(4, "a").bytes(5, "b");
        self.functions.push(nodes.iter().fold(head, |function, node| function.bytes(7, node)));
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let model =
            message().int(1, 8).bytes(7, &self.graph).bytes(8, message().int(2, self.opset));
        self.functions.iter().fold(model, |model, function| model.bytes(25, function)).0
    }
}

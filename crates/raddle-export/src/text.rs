//! Names, strings and numbers as C text. Nothing from a program gets there any other way.

use raddle_ir::{Atom, DType, Index};
use raddle_module::Buffer;

/// The first line of every exported text has this in it.
pub const MARK: &str = "Written by `raddle build`";

/// Letters, digits and single underscores between them.
pub fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

pub fn string(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b" _.,:;-+=()[]`'".contains(&byte)
    {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn element_type(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".to_owned(),
        DType::F64 => "double".to_owned(),
        _ => format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, 8 * dtype.bytes()),
    }
}

/// Defines what [`extent`] uses.
pub const FLOOR: &str = "#define FLOOR(a, b) ((a) / (b) - ((a) % (b) < 0))";

/// An extent in terms of the array `sizes`.
pub fn extent(index: &Index) -> String {
    let term = |(atom, coefficient): &(Atom, i64)| {
        let value = match atom {
            Atom::Var(var) => format!("sizes[{}]", var.as_size().expect("extents use only sizes")),
            Atom::Div(a, b) => format!("FLOOR({}, {b})", extent(a)),
            Atom::Mod(a, b) => format!("({0} - {b} * FLOOR({0}, {b}))", extent(a)),
            Atom::Product(a, b) => format!("({}) * ({})", extent(a), extent(b)),
        };
        if *coefficient == 1 { value } else { format!("{coefficient} * {value}") }
    };
    let offset =
        (index.offset() != 0 || index.terms().is_empty()).then(|| index.offset().to_string());
    index.terms().iter().map(term).chain(offset).collect::<Vec<_>>().join(" + ")
}

/// The size of a buffer, as a C expression of the sizes.
pub fn buffer_bytes(buffer: &Buffer) -> String {
    let factor = |all, own| format!("{all} * most(1, {})", extent(own));
    match &buffer.extents[..] {
        [] => buffer.bytes.to_string(),
        all => all.iter().fold(buffer.dtype.bytes().to_string(), factor),
    }
}

/// The text for each `@key@` of a template.
pub type Parts = Vec<(&'static str, String)>;

/// A template under the program's name, with its parts filled in. They are not searched again.
pub fn fill(template: &str, name: &str, parts: &[(&str, String)]) -> String {
    let rename = |text: &str| {
        let upper = format!("{}_", name.to_ascii_uppercase());
        let pieces = text.split("model_").map(|piece| piece.replace("MODEL_", &upper));
        pieces.collect::<Vec<_>>().join(&format!("{name}_"))
    };
    let piece = |(position, text): (usize, &str)| match text {
        _ if position % 2 == 0 => rename(text),
        "" => "@".to_owned(),
        "mark" => MARK.to_owned(),
        "name" => name.to_owned(),
        key => parts.iter().find(|part| part.0 == key).expect("each part is given").1.clone(),
    };
    template.split('@').enumerate().map(piece).collect()
}

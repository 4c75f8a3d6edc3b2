//! The parts of the SDK's libraries that are modelled.

use super::element::Element;
use super::value::{Fields, Scalar, Value};
use crate::csl::error::{Result, refuse, refuse_if};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Library {
    MemcpyParams,
    Memcpy,
    Layout,
    Math,
}

impl Library {
    fn path(self) -> &'static str {
        ["<memcpy/get_params>", "<memcpy/memcpy>", "<layout>", "<math>"][self as usize]
    }
}

impl Element {
    pub fn import_library(&self, path: &str, params: &Fields) -> Result<Value> {
        let all = [Library::MemcpyParams, Library::Memcpy, Library::Layout, Library::Math];
        let Some(library) = all.into_iter().find(|library| library.path() == path) else {
            refuse!("the library {path} is not modelled");
        };
        match library {
            Library::MemcpyParams => {
                params.only(&["width", "height"])?;
                self.layout.borrow_mut().memcpy_size =
                    Some((params.need("width")?.size()?, params.need("height")?.size()?));
            }
            Library::Memcpy => {
                let (column, x) =
                    (params.only(&["column"])?.need("column")?.size()?, self.coordinates()?.0);
                refuse_if!(
                    column != x,
                    "<memcpy/memcpy> was given get_params({column}), and needs get_params({x})"
                );
                self.has_memcpy.set(true);
            }
            Library::Layout | Library::Math => _ = params.only(&[])?,
        }
        Ok(Value::Library(library))
    }

    pub fn call_library(&self, library: Library, name: &str, arguments: &[Value]) -> Result<Value> {
        let coordinate = |value: usize| Value::Integer(value as i64, Some(Scalar::U16));
        Ok(match (library, name, arguments) {
            (Library::MemcpyParams, "get_params", [column]) => {
                Value::Struct(Fields::checked(vec![(Some("column".into()), column.clone())])?)
            }
            (Library::Memcpy, "unblock_cmd_stream", []) => {
                self.core.borrow_mut().release_host()?;
                Value::Void
            }
            (Library::Layout, "get_x_coord", []) => coordinate(self.coordinates()?.0),
            (Library::Layout, "get_y_coord", []) => coordinate(self.coordinates()?.1),
            (Library::Math, ..) if let Some(x) = math(name, arguments)? => Value::Float(x),
            _ => {
                let (path, count) = (library.path(), arguments.len());
                refuse!("`{name}` of {path} with {count} arguments is not modelled")
            }
        })
    }
}

fn math(name: &str, arguments: &[Value]) -> Result<Option<f32>> {
    let arguments = arguments.iter().map(Value::float).collect::<Result<Vec<_>>>()?;
    Ok(Some(match (name.strip_suffix("_f32").unwrap_or(name), &arguments[..]) {
        ("abs", [x]) => x.abs(),
        ("ceil", [x]) => x.ceil(),
        ("floor", [x]) => x.floor(),
        ("sqrt", [x]) => x.sqrt(),
        ("inv", [x]) => x.recip(),
        ("invsqrt", [x]) => x.sqrt().recip(),
        ("exp", [x]) => x.exp(),
        ("log", [x]) => x.ln(),
        ("sin", [x]) => x.sin(),
        ("cos", [x]) => x.cos(),
        ("tanh", [x]) => x.tanh(),
        ("max", [x, y]) => x.max(*y),
        ("min", [x, y]) => x.min(*y),
        ("pow", [x, y]) => x.powf(*y),
        _ => return Ok(None),
    }))
}

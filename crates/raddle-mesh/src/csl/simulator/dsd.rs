//! Data structure descriptors: the vectors that one instruction loops over.

use super::memory::Pointer;
use super::value::{Fields, Scalar, Value};
use crate::csl::error::{Result, refuse, refuse_if};

pub const MAX_LOOPS: usize = 4;

/// An index in a `tensor_access`: a constant, then the factor of each induction variable.
#[derive(Clone, Copy, Default)]
pub struct Affine(pub [i64; MAX_LOOPS + 1]);

impl Affine {
    pub fn term(position: usize, factor: i64) -> Affine {
        let mut affine = Affine::default();
        affine.0[position] = factor;
        affine
    }

    pub fn of(value: &Value) -> Result<Affine> {
        let Value::Affine(affine) = value else { return Ok(Affine::term(0, value.integer()?)) };
        Ok(**affine)
    }

    pub fn combine(self, operator: &str, other: Affine) -> Result<Affine> {
        let is_constant = |affine: Affine| affine.0[1..] == [0; MAX_LOOPS];
        let mut result = self;
        for (position, term) in result.0.iter_mut().enumerate() {
            let combined = match operator {
                "+" => term.checked_add(other.0[position]),
                "-" => term.checked_sub(other.0[position]),
                "*" if is_constant(other) => term.checked_mul(other.0[0]),
                "*" if is_constant(self) => other.0[position].checked_mul(self.0[0]),
                _ => refuse!(
                    "the index of a tensor access must be affine, and this `{operator}` is not"
                ),
            };
            let Some(combined) = combined else { refuse!("this index overflows") };
            *term = combined;
        }
        Ok(result)
    }
}

#[derive(Clone, Copy)]
pub struct Loop {
    pub extent: usize,
    pub stride: i64,
}

#[derive(Clone, Copy)]
pub struct Channel {
    /// Without one, it is that of the queue.
    pub color: Option<usize>,
    pub queue: usize,
    pub extent: usize,
}

#[derive(Clone)]
pub enum Dsd {
    /// The loops run from the outermost to the innermost.
    Memory {
        base: Pointer,
        loops: Vec<Loop>,
        is_4d: bool,
    },
    In(Channel),
    Out(Channel),
}

/// Checks a value against the width of the descriptor's field.
fn field(name: &str, scalar: Scalar, value: i64) -> Result<i64> {
    refuse_if!(
        scalar.encode(&Value::Integer(value, None)).is_err(),
        "the {name} of a DSD is of type {}, which cannot hold {value}",
        scalar.name()
    );
    Ok(value)
}

pub fn extent(value: &Value) -> Result<usize> {
    Ok(field("extent", Scalar::U16, value.integer()?)? as usize)
}

impl Dsd {
    /// `@get_dsd`.
    pub fn new(kind: &str, fields: &Fields) -> Result<Dsd> {
        let channel = |queue: &str| -> Result<Channel> {
            fields.only(&["fabric_color", "extent", queue])?;
            Ok(Channel {
                color: fields.get("fabric_color").map(|own| own.id("color")).transpose()?,
                queue: fields.need(queue)?.id(queue)?,
                extent: extent(fields.need("extent")?)?,
            })
        };
        Ok(match (kind, fields.get("tensor_access")) {
            ("fabin_dsd", _) => Dsd::In(channel("input_queue")?),
            ("fabout_dsd", _) => Dsd::Out(channel("output_queue")?),
            ("mem1d_dsd" | "mem4d_dsd", Some(access)) => {
                fields.only(&["tensor_access"])?;
                let Dsd::Memory { base, loops, .. } = Dsd::of(access)? else {
                    return access.mismatch("a tensor access");
                };
                let is_4d = kind == "mem4d_dsd";
                let is_nested = !is_4d && loops.len() != 1;
                refuse_if!(is_nested, "a mem1d_dsd has one induction variable; use a mem4d_dsd");
                for Loop { stride, .. } in loops {
                    field("stride", if is_4d { Scalar::I16 } else { Scalar::I8 }, *stride)?;
                }
                Dsd::Memory { base: base.clone(), loops: loops.clone(), is_4d }
            }
            ("mem1d_dsd", None) => {
                fields.only(&["base_address", "extent", "offset", "stride"])?;
                let optional = |name, scalar, default| {
                    field(name, scalar, fields.get(name).map_or(Ok(default), Value::integer)?)
                };
                let base = fields.need("base_address")?.pointer()?;
                let base = base.moved(optional("offset", Scalar::I16, 0)?);
                let extent = extent(fields.need("extent")?)?;
                let only = Loop { extent, stride: optional("stride", Scalar::I8, 1)? };
                Dsd::Memory { base, loops: vec![only], is_4d: false }
            }
            ("mem4d_dsd", None) => refuse!("a mem4d_dsd without `.tensor_access` is not modelled"),
            _ => refuse!("{kind} is not a type of DSD"),
        })
    }

    pub fn of(value: &Value) -> Result<&Dsd> {
        if let Value::Dsd(dsd) = value { Ok(dsd) } else { value.mismatch("a DSD") }
    }

    /// The builtins that return a changed copy.
    pub fn changed(&self, builtin: &str, arguments: &[Value]) -> Result<Dsd> {
        let mut dsd = self.clone();
        match (builtin, &mut dsd, arguments) {
            ("increment_dsd_offset", Dsd::Memory { base, .. }, [count, unit]) => {
                let (unit, held) = (unit.as_type()?.name(), base.buffer.scalar.name());
                refuse_if!(
                    unit != held,
                    "an offset counted in {unit} into an array of {held} is not modelled"
                );
                *base = base.moved(field("offset", Scalar::I16, count.integer()?)?);
            }
            ("set_dsd_base_addr", Dsd::Memory { base, .. }, [address]) => {
                *base = address.start()?
            }
            ("set_dsd_length", Dsd::Memory { loops, is_4d: false, .. }, [length]) => {
                loops[0].extent = extent(length)?
            }
            ("set_dsd_length", Dsd::In(channel) | Dsd::Out(channel), [length]) => {
                channel.extent = extent(length)?
            }
            ("set_dsd_stride", Dsd::Memory { loops, is_4d: false, .. }, [stride]) => {
                loops[0].stride = field("stride", Scalar::I8, stride.integer()?)?;
            }
            _ => refuse!("@{builtin} does not take a {} with these arguments", self.kind()),
        }
        Ok(dsd)
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Dsd::Memory { is_4d: false, .. } => "mem1d_dsd",
            Dsd::Memory { .. } => "mem4d_dsd",
            Dsd::In(_) => "fabin_dsd",
            Dsd::Out(_) => "fabout_dsd",
        }
    }

    pub fn length(&self) -> usize {
        match self {
            Dsd::Memory { loops, .. } => {
                loops.iter().fold(1, |length, each| length.saturating_mul(each.extent))
            }
            Dsd::In(channel) | Dsd::Out(channel) => channel.extent,
        }
    }
}

/// How far from its base the item at `position` of a memory DSD lies.
pub fn offset(loops: &[Loop], mut position: usize) -> i64 {
    if let [only] = loops {
        return position as i64 * only.stride;
    }
    let mut offset = 0;
    for each in loops.iter().rev() {
        offset += (position % each.extent) as i64 * each.stride;
        position /= each.extent;
    }
    offset
}

/// The length that all DSDs among `operands` share.
pub fn common_length(operands: &[Value]) -> Result<usize> {
    let mut lengths = operands.iter().filter_map(|operand| match operand {
        Value::Dsd(dsd) => Some(dsd.length()),
        _ => None,
    });
    let first = lengths.next().unwrap_or(1);
    if let Some(other) = lengths.find(|length| *length != first) {
        refuse!("operands of different lengths ({first} and {other}) are not modelled");
    }
    Ok(first)
}

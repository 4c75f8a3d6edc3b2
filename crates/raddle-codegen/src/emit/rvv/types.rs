//! The names of scalable types, and the ways between them.

use raddle_ir::DType;

use crate::emit::operations::type_name;
use crate::low::Type;

/// Such as `f32m4`: the element, and the registers of one vector.
pub fn suffix(own: Type) -> String {
    let quarters = own.group().expect("the type is scalable") * own.dtype.bytes() as u32;
    let element = type_name(own.element());
    if quarters < 4 {
        format!("{element}mf{}", 4 / quarters)
    } else {
        format!("{element}m{}", quarters / 4)
    }
}

pub fn scalable_name(own: Type) -> String {
    let suffix = suffix(own);
    let kind = match &suffix[..1] {
        "f" => "float",
        "i" => "int",
        _ => "uint",
    };
    format!("v{kind}{}_t", &suffix[1..])
}

/// An operation's name for floating-point, signed or unsigned elements.
pub fn by_kind(dtype: DType, [float, signed, unsigned]: [&'static str; 3]) -> &'static str {
    match dtype {
        DType::BF16 => unsigned,
        _ if dtype.is_float() => float,
        _ if dtype.is_signed() => signed,
        _ => unsigned,
    }
}

pub fn call(function: &str, arguments: &[&str]) -> String {
    format!("__riscv_{function}({}, vl)", arguments.join(", "))
}

pub fn splat(own: Type, scalar: &str) -> String {
    call(
        &format!("{}_{}", by_kind(own.dtype, ["vfmv_v_f", "vmv_v_x", "vmv_v_x"]), suffix(own)),
        &[scalar],
    )
}

pub fn reinterpreted(from: Type, to: DType, value: &str) -> String {
    let (old, new) = (suffix(from), suffix(from.of(to)));
    if old == new {
        value.to_owned()
    } else {
        format!("__riscv_vreinterpret_v_{old}_{new}({value})")
    }
}

pub fn integer(bytes: usize, is_signed: bool) -> DType {
    use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
    (if is_signed { [I8, I16, I32, I64] } else { [U8, U16, U32, U64] })[bytes.ilog2() as usize]
}

/// An instruction converts to at most twice or half the size, so the way may lead through others.
pub fn converted(from: Type, to: DType, value: String) -> String {
    let (own, size) = (from.dtype, from.dtype.bytes());
    let like = |bytes, dtype: DType| integer(bytes, dtype.is_signed());
    let (function, next) = match (own, to) {
        _ if own == to => return value,
        (DType::F16, _) => ("vfwcvt_f", DType::F32),
        (DType::F32, DType::F64) => ("vfwcvt_f", to),
        (DType::F32, DType::F16) | (DType::F64, DType::F32) => ("vfncvt_f", to),
        (DType::F64, DType::F16) => unreachable!("two steps would round twice"),
        // Down or up by the sign, since the instructions that truncate crash qemu 7.2.
        _ if own.is_float() => {
            let next = like(size.max(to.bytes()), to);
            let kind = if next.bytes() > size { "vfwcvt" } else { "vfcvt" };
            let function = format!("{kind}_{}", by_kind(to, ["", "x", "xu"]));
            let [down, up] =
                ["__RISCV_FRM_RDN", "__RISCV_FRM_RUP"].map(|mode| call(&function, &[&value, mode]));
            let is_negative = call("vmflt", &[&value, "0"]);
            return converted(from.of(next), to, call("vmerge", &[&down, &up, &is_negative]));
        }
        _ if size < to.bytes().max(if to.is_float() { 4 } else { 1 }) => {
            (by_kind(own, ["", "vsext_vf2", "vzext_vf2"]), like(2 * size, own))
        }
        (_, DType::F64) => ("vfcvt_f", to),
        _ if to.is_float() => (if size == 8 { "vfncvt_f" } else { "vfcvt_f" }, DType::F32),
        _ if size > to.bytes() => ("vncvt_x", like(size / 2, own)),
        _ => return reinterpreted(from, to, &value),
    };
    converted(from.of(next), to, call(function, &[&value]))
}

//! NumPy's `.npy` files: a one-line header, then the elements.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use raddle_ir::limits::MAX_AXES;
use raddle_ir::{Array, DType};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub message: String,
}

/// Reads a file of either byte order, in C or Fortran order.
pub fn read(path: &Path) -> Result<Array, Error> {
    let decoded = File::open(path).map_err(unreadable).and_then(decode);
    decoded.map_err(|message| Error { path: path.to_owned(), message })
}

pub fn write(array: &Array, mut destination: impl Write) -> io::Result<()> {
    let order = if array.dtype().bytes() == 1 { '|' } else { '<' };
    let sizes: String = array.shape().iter().map(|size| format!("{size}, ")).collect();
    let header = format!(
        "{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({}), }}",
        type_code(array.dtype()),
        sizes.trim_end()
    );
    let (version, before_header) = ([1, 0], MAGIC.len() + 4);
    let width = (before_header + header.len() + 1).next_multiple_of(ALIGNMENT) - before_header - 1;
    destination.write_all(&[MAGIC, &version, &(width as u16 + 1).to_le_bytes()].concat())?;
    destination.write_all(format!("{header:width$}\n").as_bytes())?;
    destination.write_all(array.bytes())
}

fn type_code(dtype: DType) -> String {
    format!("{}{}", dtype.numpy_kind(), dtype.bytes())
}

fn unreadable(cause: io::Error) -> String {
    format!("cannot read the file: {cause}")
}

/// The next `count` bytes. Memory grows with the data that is there, not with what is claimed.
fn take(source: impl Read, count: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    source.take(count).read_to_end(&mut bytes).map_err(unreadable)?;
    match bytes.len() as u64 {
        found if found == count => Ok(bytes),
        found => Err(format!("the file is truncated: {count} more bytes are needed, not {found}")),
    }
}

fn decode(mut source: impl Read) -> Result<Array, String> {
    let header = Header::read(&mut source)?;
    let Header { dtype, ref shape, .. } = header;
    let room = shape.iter().try_fold(dtype.bytes(), |bytes, &size| bytes.checked_mul(size.max(1)));
    let room = room.ok_or_else(|| format!("the size of shape {shape:?} overflows 64 bits"))?;
    let mut bytes = take(&mut source, if shape.contains(&0) { 0 } else { room as u64 })?;
    if source.read(&mut [0]).map_err(unreadable)? > 0 {
        return Err("more data follows the array; save one array to a file".to_owned());
    }
    if header.big_endian {
        bytes.chunks_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    if header.fortran_order {
        bytes = to_row_major(&bytes, shape, dtype.bytes());
    }
    crate::normalise(dtype, &mut bytes);
    Ok(Array::from_bytes(dtype, header.shape, bytes))
}

fn to_row_major(column_major: &[u8], shape: &[usize], element_bytes: usize) -> Vec<u8> {
    let element = |position: usize| {
        let step = |(rest, from): (usize, usize), &size| (rest / size, from * size + rest % size);
        let (_, from) = shape.iter().rev().fold((position, 0), step);
        &column_major[from * element_bytes..][..element_bytes]
    };
    (0..column_major.len() / element_bytes).flat_map(element).copied().collect()
}

struct Header {
    dtype: DType,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(mut source: impl Read) -> Result<Header, String> {
        let mut start = Vec::new();
        (&mut source).take(MAGIC.len() as u64 + 2).read_to_end(&mut start).map_err(unreadable)?;
        let length_bytes = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([major, _]) => return Err(format!(".npy version {major} is not supported")),
            _ if start.starts_with(b"PK") => {
                return Err("this is a .npz archive; unzip it, and give its .npy files".to_owned());
            }
            _ => return Err("this is not a .npy file; write it with numpy.save".to_owned()),
        };
        let digits = take(&mut source, length_bytes)?;
        let length = digits.iter().rev().fold(0, |length, &byte| length << 8 | u64::from(byte));
        if length > MAX_HEADER_BYTES {
            return Err(format!("the header is longer than the limit of {MAX_HEADER_BYTES} bytes"));
        }
        Header::parse(&String::from_utf8_lossy(&take(source, length)?))
    }

    /// `text` is a Python dictionary with three keys, in any order.
    fn parse(text: &str) -> Result<Header, String> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let damaged = |key: &str| format!("the header's `{key}` is missing or damaged");
        let between = |key: &str, open: &str, close: &[char]| {
            let (_, rest) = text.split_once(&format!("'{key}':{open}"))?;
            Some(rest.split_once(close)?.0)
        };
        let description = between("descr", "'", &['\'']).unwrap_or("a structure");
        let code = description.trim_start_matches(['<', '>', '|', '=']);
        let dtype = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code);
        let dtype = dtype.ok_or_else(|| {
            format!("the elements are {description}; use floats, integers or booleans")
        })?;
        let fortran_order = match between("fortran_order", "", &[',', '}']) {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(damaged("fortran_order")),
        };
        let sizes = between("shape", "(", &[')']).ok_or_else(|| damaged("shape"))?;
        // Python 2 wrote `3L`.
        let sizes = sizes.split_terminator(',').map(|size| size.trim_end_matches('L').parse());
        let shape = sizes.collect::<Result<Vec<usize>, _>>().map_err(|_| damaged("shape"))?;
        if shape.len() > MAX_AXES {
            return Err(format!("a rank of {} is past the limit of {MAX_AXES}", shape.len()));
        }
        Ok(Header { dtype, big_endian: description.starts_with('>'), fortran_order, shape })
    }
}

#[cfg(test)]
mod tests {
    use raddle_ir::Scalar;

    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn every_type_and_shape_round_trips() {
        for dtype in DType::ALL {
            for shape in [vec![], vec![3], vec![2, 0], vec![2, 3, 4]] {
                let count = shape.iter().product::<usize>() as i64;
                let array = Array::from_values(dtype, shape, (0..count).map(Scalar::Int));
                let mut bytes = Vec::new();
                write(&array, &mut bytes).unwrap();
                assert_eq!((bytes.len() - array.bytes().len()) % ALIGNMENT, 0);
                assert_eq!(decode(&bytes[..]), Ok(array));
            }
        }
    }

    #[test]
    fn fortran_order_and_big_endian_are_converted() {
        let header = "{\"shape\": (2L, 3L), \"fortran_order\": True, \"descr\": \">i2\"}\n";
        let array = decode(&file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0])[..]);
        let expected = [1, 2, 3, 4, 5, 256].map(Scalar::Int);
        assert_eq!(array, Ok(Array::from_values(DType::I16, vec![2, 3], expected)));
    }

    #[test]
    fn bad_files_are_refused_with_their_cause() {
        let with = |descr: &str, shape: &str, data: &[u8]| {
            file(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"), data)
        };
        let cases = [
            (b"1,2,3".to_vec(), "not a .npy file"),
            (b"PK\x03\x04".to_vec(), ".npz archive"),
            (with("'<f4'", "(2,)", &[0; 7]), "truncated"),
            (with("'<f4'", "(1000000000000,)", &[]), "truncated"),
            (with("'<f4'", "(2,)", &[0; 9]), "more data follows"),
            (with("'<f4'", "(4294967296, 4294967296)", &[]), "overflows"),
            (with("'<f4'", "(-1,)", &[]), "`shape`"),
            (with("'|O'", "(1,)", &[]), "elements are |O"),
            (with("[('x', '<f4')]", "(1,)", &[0; 4]), "a structure"),
        ];
        for (bytes, cause) in cases {
            let message = decode(&bytes[..]).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}

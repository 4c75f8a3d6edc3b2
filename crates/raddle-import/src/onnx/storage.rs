//! The model's file, and the places where a tensor's data may lie.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use raddle_ir::{Array, Constant, DType, Scalar};
use raddle_ops::formats::{Format, Specials};
use raddle_ops::shape::{check_limits, extents};
use raddle_ops::{Builder, Error, Result, Value, ensure, error};
use rustc_hash::FxHashMap;

use super::proto;

/// The limit of the protobuf format. Larger models keep their weights in other files.
const MAX_MODEL_BYTES: u64 = 1 << 31;
/// Data of this size or more stays in its file.
const LARGE_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Storage {
    /// `None` for a model in memory.
    file: Option<(PathBuf, Arc<File>)>,
    mapped: Bytes,
    external: FxHashMap<String, Arc<File>>,
}

pub fn dtype(code: i64) -> Result<DType> {
    use DType::*;
    let name = match code {
        1..=7 => return Ok([F32, U8, I8, U16, I16, I32, I64][code as usize - 1]),
        9..=13 => return Ok([Bool, F16, F64, U32, U64][code as usize - 9]),
        8 => "string".to_owned(),
        14 | 15 => "complex".to_owned(),
        16 => return Ok(BF16),
        17..=20 | 24 => "float8".to_owned(),
        21 | 22 => "4-bit integer".to_owned(),
        23 => "float4".to_owned(),
        25 | 26 => "2-bit integer".to_owned(),
        _ => format!("number {code}"),
    };
    Err(Error::UnsupportedType { name })
}

/// The types that only constants and values inside a model may have.
pub fn format(code: i64) -> Option<Format> {
    Some(match code {
        17 => Format::Float(4, 3, Specials::LastIsNan),
        18 => Format::Float(4, 3, Specials::NegativeZeroIsNan),
        19 => Format::Float(5, 2, Specials::Infinities),
        20 => Format::Float(5, 2, Specials::NegativeZeroIsNan),
        21 | 22 => Format::Integer { bits: 4, is_signed: code == 22 },
        23 => Format::Float(2, 1, Specials::None),
        24 => Format::Power,
        25 | 26 => Format::Integer { bits: 2, is_signed: code == 26 },
        _ => return None,
    })
}

impl Storage {
    pub fn open(path: &Path) -> Result<Storage> {
        // Asked before opening, which would wait for ever on a pipe.
        let metadata = path.metadata().map_err(Error::unreadable("the file"))?;
        ensure!(metadata.is_file(), "this is not a regular file");
        ensure!(metadata.len() > 0, "the file is empty, so it is not an ONNX model");
        ensure!(
            metadata.len() <= MAX_MODEL_BYTES,
            Limit,
            "an ONNX file cannot be larger than 2 GiB; export the weights as external data"
        );
        Storage::of(path, File::open(path).map_err(Error::unreadable("the file"))?)
    }

    fn of(path: &Path, file: File) -> Result<Storage> {
        // SAFETY: the map is only read, and only during the import. Like any reader of a mapped
        // file, this relies on no other process rewriting the file in that time.
        #[allow(unsafe_code)]
        let map = unsafe { memmap2::Mmap::map(&file) }.map_err(Error::unreadable("the file"))?;
        let (mapped, external) = (Bytes::from_owner(map), FxHashMap::default());
        Ok(Storage { file: Some((path.to_owned(), Arc::new(file))), mapped, external })
    }

    /// Storage with the same contents, external data included, in files that `new_file` makes.
    pub fn copied(&self, graph: &proto::Graph, new_file: NewFile) -> Result<Storage> {
        let Some((path, file)) = &self.file else { return Ok(self.clone()) };
        let copy = |mut file: &File| {
            let made = new_file().and_then(|mut new| io::copy(&mut file, &mut new).map(|_| new));
            let advice = "set RADDLE_CACHE to a folder with room for it";
            made.map_err(|error| error!(Limit, "cannot keep a copy: {error}; {advice}"))
        };
        let mut storage = Storage::of(path, copy(file)?)?;
        for location in graph.locations() {
            storage.external.insert(location.clone(), copy(&self.open_external(location)?)?.into());
        }
        Ok(storage)
    }

    pub fn in_memory(bytes: Vec<u8>) -> Result<Storage> {
        let fits = bytes.len() as u64 <= MAX_MODEL_BYTES;
        ensure!(fits, Limit, "an ONNX model cannot be larger than 2 GiB");
        Ok(Storage { file: None, mapped: bytes.into(), external: FxHashMap::default() })
    }

    /// The model, whose raw tensor data still points into the file.
    pub fn decode(&self) -> Result<proto::Model> {
        ensure!(
            !self.mapped.starts_with(b"version https://git-lfs"),
            "this is a Git LFS pointer, not an ONNX model; fetch the model with `git lfs pull`"
        );
        proto::Model::decode(self.mapped.clone())
            .map_err(|error| error!("this is not an ONNX model, or it is truncated ({error})"))
    }

    pub fn add_constant(&mut self, b: &mut Builder, tensor: &proto::Tensor) -> Result<Value> {
        let Some(format) = format(tensor.data_type.into()) else {
            return b.constant("", self.read(tensor)?);
        };
        check_limits(&extents(&tensor.dims))?;
        let (mut dims, count) = (tensor.dims.clone(), 8 / format.bits());
        match dims.last_mut() {
            Some(last) if *last % count == 0 => *last /= count,
            _ => dims = vec![(dims.iter().product::<i64>() + count - 1) / count],
        }
        let bytes = b.constant("bytes", self.read_as(tensor, DType::U8, &dims)?)?;
        format.unpack(b, &bytes, &extents(&tensor.dims))
    }

    pub fn read(&mut self, tensor: &proto::Tensor) -> Result<Constant> {
        self.read_as(tensor, dtype(tensor.data_type.into())?, &tensor.dims)
    }

    fn read_as(&mut self, tensor: &proto::Tensor, dtype: DType, dims: &[i64]) -> Result<Constant> {
        check_limits(&extents(dims))?;
        let shape: Vec<_> = dims.iter().map(|&size| size as usize).collect();
        let length = shape.iter().product::<usize>() * dtype.bytes();
        let (file, offset) = if tensor.is_external {
            self.locate_external(tensor, length as u64)?
        } else if tensor.raw_data.is_empty() {
            return from_typed_list(tensor, dtype, shape).map(Constant::Memory);
        } else {
            let found = tensor.raw_data.len();
            ensure!(found == length, "{dtype}{shape:?} needs {length} bytes, but it has {found}");
            let Some((_, file)) = &self.file else {
                return Ok(in_memory(Array::from_bytes(dtype, shape, tensor.raw_data.to_vec())));
            };
            let offset = tensor.raw_data.as_ptr().addr() - self.mapped.as_ptr().addr();
            assert!(offset + length <= self.mapped.len(), "the decoder copied raw data");
            (file.clone(), offset as u64)
        };
        let constant = Constant::File { file, offset, dtype, shape };
        if length >= LARGE_BYTES && dtype != DType::Bool {
            return Ok(constant);
        }
        constant.load().map(in_memory).map_err(Error::unreadable("its data"))
    }

    fn locate_external(&mut self, tensor: &proto::Tensor, length: u64) -> Result<(Arc<File>, u64)> {
        let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key);
        let number = |key: &str, default: u64| match entry(key) {
            None => Ok(default),
            Some(entry) => (entry.value.parse())
                .map_err(|_| error!("its {key} `{}` is not a number of bytes", entry.value)),
        };
        let location =
            &entry("location").ok_or_else(|| error!("its external data names no file"))?.value;
        let (offset, stated) = (number("offset", 0)?, number("length", length)?);
        ensure!(stated == length, "its shape needs {length} bytes, but its length is {stated}");
        if !self.external.contains_key(location) {
            self.external.insert(location.clone(), Arc::new(self.open_external(location)?));
        }
        let file = self.external[location].clone();
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        ensure!(
            offset.saturating_add(length) <= size,
            "the weights file `{location}` is truncated: it has {size} bytes, and {length} are \
             needed from offset {offset}"
        );
        Ok((file, offset))
    }

    fn open_external(&self, location: &str) -> Result<File> {
        let outside = || {
            error!(
                "the weights file `{location}` is outside the model's folder; save the model \
                 with its weights beside it"
            )
        };
        let what = format!("the weights file `{location}`, which must be beside the model");
        let unreadable = |cause| Error::Unreadable { what: what.clone(), cause };
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let (path, _) = self.file.as_ref().ok_or_else(|| error!("its data is in the file `{location}`; compile the model from its path, or load its external data into it"))?;
        let model = std::path::absolute(path).map_err(unreadable)?;
        let real = model.with_file_name(location).canonicalize().map_err(unreadable)?;
        // A download cache makes both files links into one other folder, so that folder counts.
        let folders = [
            model.with_file_name(".").canonicalize().map_err(unreadable)?,
            model.canonicalize().map_err(unreadable)?.with_file_name(""),
        ];
        if !folders.iter().any(|folder| real.starts_with(folder)) {
            return Err(outside());
        }
        ensure!(real.is_file(), "the weights file `{location}` is not a regular file");
        File::open(real).map_err(unreadable)
    }
}

/// Makes a file with no name.
pub type NewFile<'a> = &'a dyn Fn() -> io::Result<File>;

/// Generated code relies on a boolean being 0 or 1.
fn in_memory(array: Array) -> Constant {
    Constant::Memory(match array.dtype() {
        DType::Bool => Array::from_values(DType::Bool, array.shape().to_vec(), array.values()),
        _ => array,
    })
}

fn from_typed_list(tensor: &proto::Tensor, dtype: DType, shape: Vec<usize>) -> Result<Array> {
    let bytes: Vec<u8> = match dtype {
        DType::F32 => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 => tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => narrowed(dtype, tensor.int64_data.iter().copied()),
        DType::U32 | DType::U64 => narrowed(dtype, tensor.uint64_data.iter().map(|&n| n as i64)),
        // These are stored as their bits.
        DType::F16 | DType::BF16 => {
            narrowed(DType::U16, tensor.int32_data.iter().map(|&n| n.into()))
        }
        _ => narrowed(dtype, tensor.int32_data.iter().map(|&n| n.into())),
    };
    let (needed, found) = (shape.iter().product::<usize>(), bytes.len() / dtype.bytes());
    ensure!(needed == found, "{dtype}{shape:?} needs {needed} values, but it has {found}");
    Ok(Array::from_bytes(dtype, shape, bytes))
}

fn narrowed(dtype: DType, values: impl ExactSizeIterator<Item = i64>) -> Vec<u8> {
    Array::from_values(dtype, vec![values.len()], values.map(Scalar::Int)).bytes().to_vec()
}

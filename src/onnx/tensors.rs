//! The arrays of a file, whose bytes go straight from the disk to their own memory.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use prost::bytes::Bytes;

use super::proto;
use crate::base::{DType, Error, Result, Shape, Spec};
use crate::formats::open;
use crate::lowering::{Constant, check_rank};

/// ONNX's code for each element type that arrays have.
const CODES: [(i32, DType); 8] = {
    use DType::*;
    [(1, F32), (2, U8), (3, I8), (6, I32), (7, I64), (9, Bool), (10, F16), (11, F64)]
};

pub(super) fn code(dtype: DType) -> i32 {
    CODES.iter().find(|(_, own)| *own == dtype).map_or(0, |&(code, _)| code)
}

/// An array's message, without its elements.
pub(super) fn header(name: &str, spec: &Spec) -> proto::Tensor {
    let dims = spec.shape.iter().map(|&len| len as i64).collect();
    proto::Tensor { name: name.to_owned(), data_type: code(spec.dtype), dims, ..Default::default() }
}

/// The element type with this code, or what we lack.
pub(super) fn element_type(code: i64) -> Result<DType, String> {
    let found = CODES.iter().find(|(own, _)| i64::from(*own) == code);
    found.map(|&(_, dtype)| dtype).ok_or_else(|| {
        let name = match code {
            4 => "UInt16",
            5 => "Int16",
            8 => "String",
            12 => "UInt32",
            13 => "UInt64",
            14 | 15 => "Complex",
            16 => "BFloat16",
            17..=20 | 24 => "Float8",
            21 | 22 => "Int4",
            _ => return format!("the element type with code {code}"),
        };
        format!("the element type {name}")
    })
}

/// A model's file, and the others that it names.
pub(super) struct Files {
    file: File,
    /// All of the file. Only the pages that describe the model are ever touched.
    pub(super) content: Bytes,
    path: PathBuf,
    seen: HashSet<PathBuf>,
    /// How many more bytes of external data may be read. Arrays may overlap, but not without end.
    allowance: u64,
}

/// An array that has been checked against its file.
pub(super) struct Stored {
    pub(super) spec: Spec,
    source: Source,
}

enum Source {
    /// The model's file or another, from this offset on.
    File(Option<PathBuf>, u64),
    Integers(Vec<i64>),
}

impl Files {
    pub(super) fn open(path: &Path) -> Result<Files> {
        let (file, _) = open(path)?;
        // SAFETY: the map is only read, and only while the model loads. As with any mapped file,
        // another program must not cut it short meanwhile.
        let map = unsafe { memmap2::Mmap::map(&file) };
        let map =
            map.map_err(|e| Error::argument(format!("cannot read {}: {e}", path.display())))?;
        let (content, seen) = (Bytes::from_owner(map), HashSet::new());
        Ok(Files { file, content, path: path.to_owned(), seen, allowance: 0 })
    }

    /// Checks that the file has as many elements as `tensor` claims.
    pub(super) fn locate(&mut self, tensor: &proto::Tensor, dtype: DType) -> Result<Stored> {
        check_rank(tensor.dims.len())?;
        let dims: Result<Shape, _> = tensor.dims.iter().map(|&n| usize::try_from(n)).collect();
        let spec = Spec::new(dtype, dims.map_err(|_| Error::argument("it has a negative size"))?);
        let needed = spec.bytes()? as u64;
        let inline = match dtype {
            DType::F32 if tensor.raw_data.is_empty() => &tensor.float_data,
            DType::F64 if tensor.raw_data.is_empty() => &tensor.double_data,
            _ => &tensor.raw_data,
        };
        let (source, present) = if tensor.data_location == proto::EXTERNAL {
            self.external(&tensor.external_data, needed)?
        } else if inline.is_empty() {
            let narrow = tensor.int32_data.iter().map(|&value| i64::from(value));
            let values = Vec::from_iter(narrow.chain(tensor.int64_data.iter().copied()));
            let present = (values.len() * dtype.size()) as u64;
            (Source::Integers(values), present)
        } else {
            let offset = inline.as_ptr().addr() - self.content.as_ptr().addr();
            (Source::File(None, offset as u64), inline.len() as u64)
        };
        if present != needed {
            return Err(Error::argument(format!(
                "{spec} takes {needed} bytes, but the file has {present} for it"
            )));
        }
        Ok(Stored { spec, source })
    }

    /// Where external data is, and how many of the `needed` bytes are there.
    fn external(&mut self, entries: &[proto::Pair], needed: u64) -> Result<(Source, u64)> {
        let text = |key| entries.iter().find(|pair| pair.key == key).map(|pair| &*pair.value);
        let number = |key, default| {
            let refusal =
                |_| Error::argument(format!("the {key} of its external data is no number"));
            text(key).map_or(Ok(default), |text| text.parse::<u64>().map_err(refusal))
        };
        let path = self.neighbour(Path::new(text("location").unwrap_or_default()))?;
        let (len, offset) = (open(&path)?.1, number("offset", 0)?);
        if self.seen.insert(path.clone()) {
            self.allowance = self.allowance.saturating_add(len + len / 2);
        }
        let present = number("length", needed)?.min(len.saturating_sub(offset));
        let overused =
            || Error::argument(format!("the arrays in {} overlap too much", path.display()));
        self.allowance = self.allowance.checked_sub(present).ok_or_else(overused)?;
        Ok((Source::File(Some(path), offset), present))
    }

    /// The file at `location` in the model's folder. If the model is itself a link, as in a hub's
    /// cache, that may lead to the folder where the model really is.
    fn neighbour(&self, location: &Path) -> Result<PathBuf> {
        let outside = || {
            Error::argument(format!("its external data {location:?} is outside the model's folder"))
        };
        if !location
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let real = |path: &Path| {
            path.canonicalize()
                .map_err(|e| Error::argument(format!("cannot read {}: {e}", path.display())))
        };
        let folder = self.path.with_file_name(".");
        let (path, own) = (real(&folder.join(location))?, real(&self.path)?);
        let is_inside = path.starts_with(real(&folder)?) || path.parent() == own.parent();
        if is_inside { Ok(path) } else { Err(outside()) }
    }

    /// Fills the memory of an array.
    pub(super) fn fill(&self, stored: &Stored, bytes: &mut [u8]) -> Result<()> {
        let read = match &stored.source {
            Source::File(None, offset) => self.file.read_exact_at(bytes, *offset),
            Source::File(Some(path), offset) => open(path)?.0.read_exact_at(bytes, *offset),
            Source::Integers(values) => {
                let size = stored.spec.dtype.size();
                let elements = bytes.chunks_exact_mut(size).zip(values);
                elements.for_each(|(element, value)| {
                    element.copy_from_slice(&value.to_le_bytes()[..size])
                });
                Ok(())
            }
        };
        read.map_err(|error| Error::runtime(format!("cannot read it: {error}")))
    }

    pub(super) fn constant(&self, stored: &Stored) -> Result<Constant> {
        Constant::new(stored.spec.clone(), |bytes| self.fill(stored, bytes))
    }
}

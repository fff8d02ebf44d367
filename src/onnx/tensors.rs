//! The arrays of a file, whose bytes go straight from the disk to their own memory.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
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
    /// All of the file, until the model has been read. Only the pages that describe it are touched.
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
    /// A varint for each element, in this many bytes of the model's file from this offset on.
    Varints(u64, u64),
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
            _ if !tensor.raw_data.is_empty() => &tensor.raw_data,
            DType::F32 => &tensor.float_data,
            DType::F64 => &tensor.double_data,
            DType::I64 => &tensor.int64_data,
            _ => &tensor.int32_data,
        };
        let start = inline.first().map_or(&raw const self.content[0], |first| first);
        let (offset, len) =
            ((start.addr() - self.content.as_ptr().addr()) as u64, inline.len() as u64);
        let (source, present) = if tensor.data_location == proto::EXTERNAL {
            self.external(&tensor.external_data, needed)?
        } else if tensor.raw_data.is_empty() && !matches!(dtype, DType::F32 | DType::F64) {
            // They are counted as they are read, but each takes a byte at least.
            (Source::Varints(offset, len), needed.min(len * dtype.size() as u64))
        } else {
            (Source::File(None, offset), len)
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
            &Source::Varints(offset, len) => {
                let mut file = &self.file;
                let size = stored.spec.dtype.size();
                file.seek(SeekFrom::Start(offset)).and_then(|_| unpack(file.take(len), size, bytes))
            }
        };
        read.map_err(|error| Error::argument(format!("cannot read it: {error}")))
    }

    pub(super) fn constant(&self, stored: &Stored) -> Result<Constant> {
        Constant::new(stored.spec.clone(), |bytes| self.fill(stored, bytes))
    }
}

/// Fills `bytes` with the low `size` bytes of each of the varints.
fn unpack(varints: impl Read, size: usize, bytes: &mut [u8]) -> io::Result<()> {
    let misfit = || io::Error::other("its elements are not as many as its shape says");
    let (mut elements, mut value, mut shift) = (bytes.chunks_exact_mut(size), 0, 0u32);
    for byte in BufReader::new(varints).bytes() {
        let byte = byte?;
        value |= u64::from(byte & 0x7f).unbounded_shl(shift);
        shift = shift.saturating_add(7);
        if byte < 0x80 {
            elements.next().ok_or_else(misfit)?.copy_from_slice(&value.to_le_bytes()[..size]);
            (value, shift) = (0, 0);
        }
    }
    if elements.len() == 0 { Ok(()) } else { Err(misfit()) }
}

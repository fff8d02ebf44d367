//! Array files: known bytes, round trips, and damage.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::ArrayList;
use crate::base::{DType, Device, Error, Result, Spec};
use crate::engine::Blocking;
use crate::ndarray::NDArray;
use crate::operator::Context;

const EXTENSIONS: [&str; 2] = ["params", "safetensors"];
const V1: &str = "c8fa93f9";
const V2: &str = "c9fa93f9 00000000";
const V3: &str = "cafa93f9 00000000";
const CPU: &str = "01000000 00000000";

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> = text.chars().filter_map(|c| c.to_digit(16).map(|d| d as u8)).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

/// An unnamed MXNet list of these records.
fn params(records: &[String]) -> Vec<u8> {
    let header = [0x112, 0, records.len() as u64].map(u64::to_le_bytes).concat();
    [header, hex(&records.concat()), vec![0; 8]].concat()
}

fn safetensors(header: &str, values: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &hex(values)].concat()
}

fn parse(mut bytes: &[u8]) -> Result<ArrayList> {
    let len = bytes.len() as u64;
    ArrayList::read(&mut bytes, len, &Context::default().scope)
}

fn saved(list: &ArrayList, extension: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("list").with_extension(extension);
    list.save(&Context::default(), &path).map(|()| std::fs::read(path).unwrap())
}

fn contents(array: &NDArray) -> (Spec, Vec<u8>) {
    let (array, reading) = Context::default().start_read(array).unwrap();
    let _reading = reading.block().unwrap();
    // SAFETY: `_reading` holds the variable.
    (array.spec(), unsafe { array.tensor() }.unwrap().bytes().to_vec())
}

/// Every element type, with a scalar, an empty array and a transposed view among them.
fn assortment() -> Vec<NDArray> {
    let shapes: [&[usize]; 5] = [&[3], &[], &[2, 0], &[1], &[2, 3]];
    let make = |(index, dtype)| {
        let spec = Spec::new(dtype, shapes[index % 5]);
        NDArray::from_bytes(&Context::default().scope, spec, |bytes| {
            bytes.iter_mut().zip(index as u8..).for_each(|(byte, value)| *byte = value);
            Ok(())
        })
    };
    let types = DType::ALL.into_iter().cycle().take(12);
    let mut arrays: Vec<_> = types.enumerate().map(make).collect::<Result<_>>().unwrap();
    arrays.push(arrays[4].view(arrays[4].layout().permute(&[1, 0]).unwrap()));
    arrays
}

fn with_names(arrays: Vec<NDArray>) -> ArrayList {
    ArrayList::named(arrays.into_iter().enumerate().map(|(i, a)| (format!("arg:é\"{i}"), a)))
}

#[test]
fn writes_the_bytes_that_mxnet_does() {
    let w = Context::default().array(&[1f32, 2.], [2]).unwrap();
    let expected = "1201000000000000 0000000000000000 0100000000000000 \
        c9fa93f9 00000000 01000000 0200000000000000 01000000 00000000 00000000 0000803f 00000040 \
        0100000000000000 0100000000000000 77";
    assert_eq!(saved(&ArrayList::named([("w".into(), w)]), "params").unwrap(), hex(expected));
}

#[test]
fn reads_every_version_and_element_type() {
    let pair = "01000000 0200000000000000";
    let floats = "0000803f 00000040";
    let none = (Spec::new(DType::F32, [0]), "");
    let vector = |dtype, values| (Spec::new(dtype, [2]), values);
    let cases = [
        (format!("01000000 02000000 {CPU} 00000000 {floats}"), vector(DType::F32, floats)),
        (format!("{V1} {pair} 02000000 03000000 00000000 {floats}"), vector(DType::F32, floats)),
        (format!("{V3} {pair} {CPU} 0c000000 803f 0040"), vector(DType::F32, floats)),
        (format!("{V2} {pair} {CPU} 07000000 00 ff"), vector(DType::Bool, "00 01")),
        (format!("{V2} {pair} {CPU} 08000000 feff 0100"), vector(DType::I32, "feffffff 01000000")),
        (format!("{V2} {pair} {CPU} 09000000 feff 0100"), vector(DType::I32, "feff0000 01000000")),
        (
            format!("{V2} {pair} {CPU} 0a000000 feffffff 01000000"),
            vector(DType::I64, "feffffff00000000 0100000000000000"),
        ),
        (
            format!("{V3} 00000000 {CPU} 0b000000 ffffffffffffff7f"),
            (Spec::new(DType::I64, []), "ffffffffffffff7f"),
        ),
        ("00000000".into(), none.clone()),
        (format!("{V2} 00000000"), none.clone()),
        (format!("{V3} ffffffff"), none.clone()),
        (format!("{V3} 02000000 ffffffffffffffff 0200000000000000"), none),
    ];
    let (records, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let list = parse(&[params(&records), b"ignored".to_vec()].concat()).unwrap();
    assert_eq!((list.names(), list.arrays().len()), (None, expected.len()));
    for (array, (spec, values)) in list.arrays().iter().zip(expected) {
        assert_eq!(contents(array), (spec, hex(values)));
    }
}

#[test]
fn both_formats_give_back_what_was_saved() {
    let entries = |list: &ArrayList| {
        let name = |index: usize| list.names().map(|names| names[index].clone());
        let mut all: Vec<_> =
            list.arrays().iter().enumerate().map(|(i, a)| (name(i), contents(a))).collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    };
    for extension in EXTENSIONS {
        for list in [ArrayList::unnamed(assortment()), with_names(assortment()), with_names(vec![])]
        {
            let loaded = parse(&saved(&list, extension).unwrap()).unwrap();
            assert_eq!(entries(&loaded), entries(&list), "{extension}");
        }
    }
}

#[test]
fn safetensors_agree_with_the_crate() {
    let list = with_names(assortment());
    let bytes = saved(&list, "safetensors").unwrap();
    let theirs = ::safetensors::SafeTensors::deserialize(&bytes).unwrap();
    for (name, array) in list.names().unwrap().iter().zip(list.arrays()) {
        let (view, (spec, values)) = (theirs.tensor(name).unwrap(), contents(array));
        assert_eq!((view.shape(), view.data()), (&spec.shape[..], &values[..]));
        assert_eq!(format!("{:?}", spec.dtype).to_uppercase(), view.dtype().to_string());
    }
    // This header's length is MXNet's magic number.
    for space in ["", " ", "\t", "\n", "\r\n  "] {
        let json = [space, r#"{"w":{"dtype":"BF16","shape":[],"data_offsets":[0,2]}}"#].concat();
        let bytes = safetensors(&format!("{json:274}"), "c0bf");
        assert!(::safetensors::SafeTensors::deserialize(&bytes).is_ok());
        let list = parse(&bytes).unwrap();
        assert_eq!(Context::default().to_vec::<f32>(&list.arrays()[0]).unwrap(), [-1.5]);
    }
}

#[test]
fn an_error_says_what_is_wrong_and_where() {
    let record = |shape: &str, rest: &str| params(&[format!("{V2} {shape} {CPU} {rest}")]);
    let one = "01000000 0100000000000000";
    let entry = |fields: &str, values| safetensors(&format!(r#"{{"w":{{{fields}}}}}"#), values);
    let cases = [
        (vec![], "its 0 bytes start neither"),
        (b"PK\x03\x04".to_vec(), "zip archive"),
        (hex("1201000000000000 0000000000000000 ffffffffffffff0f"), "arrays at byte 24"),
        (record("01000000 0000000000010000", "00000000"), "array 1 of 1, from byte 24: the file"),
        (record("02000000 ffffffffffffff7f 0000000000000000", "00000000"), "too large"),
        (record("01000000 feffffffffffffff", "00000000"), "a dimension is -2"),
        (record("ffffff7f", ""), "2147483647 dimensions"),
        (record(one, "0d000000"), "13 is no known element type"),
        (record(one, "0b000000 0000000000000080"), "does not fit an Int64"),
        (record(one, "03000000 00 0200000000000000"), "byte 57 announces 2 names for 1 arrays"),
        (record(one, "03000000 00 0100000000000000 0100000000000000 ff"), "not UTF-8"),
        (params(&["cbfa93f9".into()]), "0xf993facb is no known version"),
        (entry(r#""dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]"#, "00"), "\"w\": elements"),
        (entry(r#""dtype":"U8","shape":[2],"data_offsets":[0,1]"#, "00"), "header is corrupt"),
        (entry(r#""dtype":"U8","shape":[1],"data_offsets":[0,1]"#, "0000"), "after its end"),
        (
            entry(r#""dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]"#, ""),
            "cut short",
        ),
    ];
    for (bytes, expected) in cases {
        let error = parse(&bytes).unwrap_err();
        assert!(matches!(&error, Error::Argument(text) if text.contains(expected)), "{error}");
    }
}

#[test]
fn what_could_not_be_loaded_is_not_saved() {
    let cx = Context::default();
    let x = cx.array(&[0.5f32], [1]).unwrap();
    for names in [&["a", "a"][..], &["a\0"], &["__metadata__"]] {
        let list = ArrayList::named(names.iter().map(|name| (name.to_string(), x.clone())));
        assert!(matches!(saved(&list, "safetensors"), Err(Error::Argument(_))), "{names:?}");
    }
    let deep = cx.array(&[0u8], vec![1; 65]).unwrap();
    assert!(matches!(saved(&ArrayList::unnamed(vec![deep]), "params"), Err(Error::Argument(_))));
}

#[test]
fn a_failed_array_leaves_the_old_file() {
    let cx = Context::default();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("list.params");
    std::fs::write(&path, "old").unwrap();
    let good = cx.full(Spec::new(DType::F32, [2]), Device::Cpu, 0.5).unwrap();
    let list = ArrayList::unnamed(vec![good.clone(), cx.convert(&good, DType::I32).unwrap()]);
    assert!(matches!(list.save(&cx, &path), Err(Error::Operator(_))));
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    let message = ArrayList::load(&cx, &path).unwrap_err().to_string();
    assert!(message.starts_with(path.to_str().unwrap()), "{message}");
}

static VALID: std::sync::LazyLock<[Vec<u8>; 2]> =
    std::sync::LazyLock::new(|| EXTENSIONS.map(|e| saved(&with_names(assortment()), e).unwrap()));

#[test]
fn every_truncation_is_an_error() {
    for bytes in VALID.iter() {
        for len in 0..bytes.len() {
            assert!(matches!(parse(&bytes[..len]), Err(Error::Argument(_))), "{len}");
        }
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_no_larger_than_its_bytes_allow(
        format in 0..2usize,
        edits in prop::collection::vec(
            (
                any::<prop::sample::Index>(),
                0..3usize,
                prop::collection::vec(prop_oneof![Just(0), Just(0xff), b'0'..=b'9', any::<u8>()], 0..5),
                any::<bool>(),
            ),
            1..4,
        ),
    ) {
        let mut bytes = VALID[format].clone();
        for (at, removed, inserted, keeps_length) in edits {
            let start = at.index(bytes.len());
            let end = start + if keeps_length { inserted.len() } else { removed };
            bytes.splice(start..end.min(bytes.len()), inserted);
        }
        match parse(&bytes) {
            Ok(list) => {
                let loaded: usize = list.arrays().iter().map(|a| a.buffer().bytes()).sum();
                prop_assert!(loaded <= 2 * bytes.len());
            }
            Err(error) => prop_assert!(matches!(error, Error::Argument(_)), "{error}"),
        }
    }
}

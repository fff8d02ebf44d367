//! The manual's table of operators.

use std::collections::BTreeMap;

use crate::onnx::registry::REGISTRY;

/// The operators of the last opset that we lack. test/peers/onnx_nodes.jl checks that these are all.
const MISSING: &str = "ConcatFromSequence DeformConv DequantizePacked GroupedMatMul ImageDecoder \
    LogCumSumExp MaxRoiPool MelWeightMatrix Multinomial Optional OptionalGetElement OptionalHasElement \
    Pack RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert \
    SequenceLength SequenceMap SplitToSequence StringConcat StringNormalizer StringSplit \
    TfIdfVectorizer Unpack";

#[test]
fn the_manual_lists_the_registry() {
    let mut rows = BTreeMap::new();
    for (name, entry) in REGISTRY.iter() {
        let attributes =
            Vec::from_iter(entry.signature().fields.keys().map(|key| format!("`{key}`")));
        rows.insert(
            name.to_lowercase(),
            format!("| `{name}` | yes | {} |\n", attributes.join(", ")),
        );
    }
    for name in MISSING.split_whitespace() {
        assert!(rows.insert(name.to_lowercase(), format!("| `{name}` | **no** | |\n")).is_none());
    }
    let manual = include_str!("../../../docs/onnx-operators.md");
    let (text, _) = manual.split_once("-->\n\n").expect("a comment stands before the table");
    let rows = String::from_iter(rows.into_values());
    let current =
        format!("{text}-->\n\n| Operator | Supported | Attributes |\n|---|---|---|\n{rows}");
    if std::env::var_os("NATIVEOPS_UPDATE_DOCS").is_some() {
        return std::fs::write("docs/onnx-operators.md", current).unwrap();
    }
    assert!(manual == current, "run NATIVEOPS_UPDATE_DOCS=1 make test-rust");
}

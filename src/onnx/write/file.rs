//! Writing the bytes of a model. Weights go from their own memory to the disk.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use prost::Message;

use super::nodes::Nodes;
use crate::base::{Error, Result, Spec, Tensor};
use crate::formats::Staged;
use crate::lowering::Constant;
use crate::onnx::proto;
use crate::onnx::tensors::header;

/// Each array in a file of external data starts at a multiple of this, so that it can be mapped.
const ALIGNMENT: usize = 4096;
/// A smaller array always stays in the model's own file, where shape inference can read it.
const LEAST_EXTERNAL: usize = 1024;

/// A model that only lacks the values of its weights.
pub(crate) struct Export {
    model: proto::Model,
    graph: proto::Graph,
    constants: Vec<(String, Constant)>,
    /// Each name, with the position of its value among those that `save` is given.
    weights: Vec<(String, usize)>,
    /// The most bytes in one message, which is the limit of protocol buffers.
    pub(in crate::onnx) limit: usize,
}

/// What goes before the `len` bytes of the field with this number.
fn prefix(number: u8, len: usize) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(len, &mut bytes).expect("a vector grows");
    bytes
}

impl Export {
    pub(super) fn from_parts(
        nodes: Nodes,
        mut graph: proto::Graph,
        weights: Vec<(String, usize)>,
        metadata: BTreeMap<String, String>,
    ) -> Export {
        // The oldest format that has the opset, so that as many readers as possible take the file.
        let ir_version = 7 + [15, 19, 21, 23, 24, 25, 28]
            .iter()
            .filter(|&&first| nodes.version() >= first)
            .count() as i64;
        let opset_import = nodes
            .versions
            .take()
            .into_iter()
            .map(|(domain, version)| proto::OperatorSet { domain, version });
        let model = proto::Model {
            ir_version,
            producer_name: "NativeOps".into(),
            opset_import: opset_import.collect(),
            metadata_props: metadata
                .into_iter()
                .map(|(key, value)| proto::Pair { key, value }.encode_to_vec().into())
                .collect(),
            ..Default::default()
        };
        graph.name = "main".into();
        graph.node.extend(nodes.list.take().iter().map(|node| node.encode_to_vec().into()));
        Export {
            model,
            graph,
            constants: nodes.initializers.take(),
            weights,
            limit: i32::MAX as usize,
        }
    }

    /// Writes the model, with its large arrays in `path.data` if it would be too large with them.
    /// Neither file is replaced until both are complete.
    pub(crate) fn save(&self, path: &Path, values: &[Tensor]) -> Result<()> {
        let weights = self.weights.iter().map(|(name, at)| {
            (name, Spec::new(values[*at].dtype(), values[*at].shape().clone()), values[*at].bytes())
        });
        let constants =
            self.constants.iter().map(|(name, value)| (name, value.spec(), value.bytes()));
        let mut arrays = Vec::from_iter(
            weights.chain(constants).map(|(name, spec, bytes)| (header(name, &spec), bytes)),
        );
        let (data_path, mut external) = (path.with_added_extension("data"), Vec::new());
        if self
            .pieces(&arrays)
            .iter()
            .map(|(start, bytes)| start.len() + bytes.len())
            .sum::<usize>()
            > self.limit
        {
            let location = data_path.file_name().and_then(|name| name.to_str());
            let location = location.ok_or_else(|| {
                Error::argument(format!("the name of {} is not UTF-8", path.display()))
            })?;
            let mut offset = 0;
            for (tensor, bytes) in
                arrays.iter_mut().filter(|(_, bytes)| bytes.len() >= LEAST_EXTERNAL)
            {
                let entries = [
                    ("location", location.to_owned()),
                    ("offset", offset.to_string()),
                    ("length", bytes.len().to_string()),
                ];
                tensor.external_data =
                    entries.map(|(key, value)| proto::Pair { key: key.into(), value }).into();
                tensor.data_location = proto::EXTERNAL;
                offset += bytes.len().next_multiple_of(ALIGNMENT);
                external.push(std::mem::take(bytes));
            }
        }
        let pieces = self.pieces(&arrays);
        if pieces.iter().map(|(start, bytes)| start.len() + bytes.len()).sum::<usize>() > self.limit
        {
            return Err(Error::argument(
                "the graph is too large for ONNX, even without its weights",
            ));
        }
        let write_data = |out: &mut dyn Write| -> io::Result<()> {
            let padding = |bytes: &[u8]| {
                &[0; ALIGNMENT][..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()]
            };
            external.iter().try_for_each(|bytes| {
                out.write_all(bytes).and_then(|()| out.write_all(padding(bytes)))
            })
        };
        let data =
            (!external.is_empty()).then(|| Staged::new(&data_path, write_data)).transpose()?;
        let model = Staged::new(path, |out| {
            pieces.iter().try_for_each(|(start, bytes)| {
                out.write_all(start).and_then(|()| out.write_all(bytes))
            })
        })?;
        data.into_iter().chain([model]).try_for_each(Staged::commit)
    }

    /// The file, as encoded bytes that alternate with those of arrays. A message's fields may come in
    /// any order, so the graph ends the model, the initializers end the graph, and its data ends each.
    fn pieces<'a>(&self, arrays: &[(proto::Tensor, &'a [u8])]) -> Vec<(Vec<u8>, &'a [u8])> {
        let initializer = |(tensor, bytes): &(proto::Tensor, &'a [u8])| {
            let mut start = tensor.encode_to_vec();
            start.extend(if bytes.is_empty() { Vec::new() } else { prefix(9, bytes.len()) });
            ([prefix(5, start.len() + bytes.len()), start].concat(), *bytes)
        };
        let (mut pieces, graph) =
            (Vec::from_iter(arrays.iter().map(initializer)), self.graph.encode_to_vec());
        let len = graph.len()
            + pieces.iter().map(|(start, bytes)| start.len() + bytes.len()).sum::<usize>();
        pieces.insert(0, ([self.model.encode_to_vec(), prefix(7, len), graph].concat(), &[]));
        pieces
    }
}

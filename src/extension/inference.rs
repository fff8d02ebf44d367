//! Asking a library about an operator's inputs and outputs. Inputs are in the library's order.

use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;

use super::abi::{InferCodes, Token};
use super::catalog::Definition;
use super::marshal::{NarrowShapes, Pairs, describe, read_list, read_type, type_code};
use crate::base::wording::wording;
use crate::base::{Error, Result, Shape, Spec, Storage};
use crate::graph::{Edge, Graph, Inference};
use crate::operator::{Specs, expect, known};

const UNKNOWN: c_int = -1;

/// More inputs or outputs than this are taken for a mistake.
pub(super) const MAX_ARITY: usize = 1 << 16;

/// A definition's own rules, for one set of attributes.
pub(super) struct Rules<'a> {
    pub(super) definition: &'a Definition,
    pub(super) attrs: &'a Pairs,
}

/// Inference for an operator that runs `body`, whose variables are its inputs.
pub(super) fn infer_from_body(body: &Graph, inputs: &mut [Option<Spec>]) -> Result<Specs> {
    let (topology, inference) =
        (body.topology()?, Inference::new(body, inputs.to_vec())?.finish()?);
    for (input, &node) in inputs.iter_mut().zip(&topology.variables) {
        *input = inference.spec(Edge { node, index: 0 }).cloned();
    }
    let outputs = topology.heads.iter().filter_map(|&head| inference.spec(head));
    outputs.map(|spec| type_code(spec.dtype).map(|_| spec.clone())).collect()
}

impl Rules<'_> {
    fn required(&self, function: Option<Token>) -> Result<Token> {
        function.filter(|_| !self.definition.runs_subgraph).ok_or_else(|| {
            Error::argument("it runs a subgraph, so only optimize_for can put it into a graph")
        })
    }

    /// How many inputs and outputs there are.
    pub(super) fn arity(&self) -> Result<(usize, usize)> {
        let (image, parse) = (self.definition.image, self.required(self.definition.parse_attrs)?);
        let ((keys, values, count), mut inputs, mut outputs) = (self.attrs.raw(), -1, -1);
        // SAFETY: the token is this library's, and the pointers outlast the call.
        let parsed = image.call(&mut || unsafe {
            (image.entry.parse_attrs)(parse, keys, values, count, &mut inputs, &mut outputs)
        });
        parsed.map_err(|fault| Error::argument(format!("parsing the attributes {fault}")))?;
        let sane = |count| usize::try_from(count).ok().filter(|count| *count <= MAX_ARITY);
        sane(inputs).zip(sane(outputs)).ok_or_else(|| {
            Error::argument(format!("it claims {inputs} inputs and {outputs} outputs"))
        })
    }

    /// Which of the `inputs` are written in place.
    pub(super) fn mutable_inputs(&self, inputs: usize) -> Result<Vec<bool>> {
        let mut mutable = vec![false; inputs];
        let Some(function) = self.definition.mutable_inputs else { return Ok(mutable) };
        let (image, (keys, values, count)) = (self.definition.image, self.attrs.raw());
        let mut indices = Vec::new();
        // SAFETY: the token is this library's, and on success the list is the host's to free.
        let listed = image.call(&mut || unsafe {
            let (mut list, mut len) = (null_mut(), 0);
            let status =
                (image.entry.mutable_inputs)(function, keys, values, count, &mut list, &mut len);
            if status != 0 {
                indices = read_list(list, len).to_vec();
                image.free(list);
            }
            status
        });
        listed.map_err(|fault| Error::argument(format!("listing the mutable inputs {fault}")))?;
        for index in indices {
            let flag = usize::try_from(index).ok().and_then(|index| mutable.get_mut(index));
            *flag.ok_or_else(|| {
                Error::argument(format!("it mutates zero-based input {index}, but has {inputs}"))
            })? = true;
        }
        Ok(mutable)
    }

    /// Fills in the unknown inputs, and describes the outputs.
    pub(super) fn infer(&self, inputs: &mut [Option<Spec>], outputs: usize) -> Result<Specs> {
        // Libraries index shapes without looking, so one that knows nothing may crash.
        if !inputs.is_empty() && inputs.iter().all(Option::is_none) {
            known(inputs, 0)?;
        }
        let shapes = self.shapes(inputs, outputs)?;
        let types = self.types(inputs, outputs)?;
        for (index, input) in inputs.iter_mut().enumerate() {
            if shapes[index].rank() > 0 || input.is_some() {
                let wanted = Spec::new(read_type(types[index])?, shapes[index].clone());
                expect(input, &format!("input {}", index + 1), wanted)?;
            }
        }
        let storage = (0..inputs.len()).map(|index| Ok(known(inputs, index)?.storage));
        let storage = self.storage(&storage.collect::<Result<Vec<_>>>()?, outputs)?;
        let described = types[inputs.len()..].iter().zip(&shapes[inputs.len()..]).zip(storage);
        described
            .map(|((&code, shape), storage)| {
                Ok(Spec::new(read_type(code)?, shape.clone()).stored_as(storage))
            })
            .collect()
    }

    /// The shapes of the inputs, then those of the outputs.
    fn shapes(&self, inputs: &[Option<Spec>], outputs: usize) -> Result<Vec<Shape>> {
        let (image, function) =
            (self.definition.image, self.required(self.definition.infer_shape)?);
        let given = NarrowShapes::new(inputs.iter().map(|spec| Some(&spec.as_ref()?.shape)))?;
        let (keys, values, count) = self.attrs.raw();
        let counts = [inputs.len() as c_int, outputs as c_int];
        let mut shapes = Vec::new();
        #[rustfmt::skip]
        // SAFETY: the token is this library's. On success it has filled both tables with as many
        // rows as it was told, and they are the host's to free.
        let inferred = image.call(&mut || unsafe {
            let [mut ins, mut outs] = [(null_mut::<*mut c_uint>(), null_mut::<c_int>()); 2];
            let status = (image.entry.infer_shape)(
                function, keys, values, count, given.rows.as_ptr(), given.ranks.as_ptr(), counts[0],
                &mut ins.0, &mut ins.1, &mut outs.0, &mut outs.1, counts[1],
            );
            for ((rows, ranks), len) in [ins, outs].into_iter().zip(counts).filter(|_| status != 0) {
                for (&row, &rank) in read_list(rows, len).iter().zip(read_list(ranks, len)) {
                    shapes.push(read_list(row, rank).iter().map(|&n| n as usize).collect());
                    image.free(row);
                }
                image.free(rows);
                image.free(ranks);
            }
            status
        });
        inferred.map_err(|fault| {
            Error::shape(format!("inferring shapes from {} {fault}", describe(inputs)))
        })?;
        if shapes.len() != inputs.len() + outputs {
            return Err(Error::runtime("inferring shapes gave no result"));
        }
        Ok(shapes)
    }

    /// The type codes of the inputs, then those of the outputs.
    fn types(&self, inputs: &[Option<Spec>], outputs: usize) -> Result<Vec<c_int>> {
        let (entry, function) =
            (self.definition.image.entry.infer_type, self.definition.infer_type);
        let function = self.required(function)?;
        let code = |spec: &Option<Spec>| spec.as_ref().map_or(Ok(UNKNOWN), |s| type_code(s.dtype));
        let mut given = inputs.iter().map(code).collect::<Result<Vec<_>>>()?;
        let mut types = self.codes(entry, function, &given, outputs);
        // Many libraries only check types. An input that they leave open is like the first known one.
        if given.contains(&UNKNOWN) && !types.as_ref().is_ok_and(|types| !types.contains(&UNKNOWN))
        {
            let usual = given.iter().copied().find(|code| *code != UNKNOWN).unwrap_or(0);
            given.iter_mut().filter(|code| **code == UNKNOWN).for_each(|code| *code = usual);
            types = self.codes(entry, function, &given, outputs);
        }
        types.map_err(|fault| {
            Error::argument(format!("inferring element types from {} {fault}", describe(inputs)))
        })
    }

    /// How the outputs are stored. This also serves a backward call, with its inputs and outputs.
    pub(super) fn storage(&self, inputs: &[Storage], outputs: usize) -> Result<Vec<Storage>> {
        let kinds = || inputs.iter().map(Storage::to_string).collect::<Vec<_>>().join(", ");
        let Some(function) = self.definition.infer_storage else {
            if inputs.iter().all(|storage| *storage == Storage::Dense) {
                return Ok(vec![Storage::Dense; outputs]);
            }
            return Err(Error::argument(format!(
                "it takes only dense arrays, but got {}; convert with {}",
                kinds(),
                wording().to_dense()
            )));
        };
        let given: Vec<c_int> = inputs.iter().map(|storage| *storage as c_int).collect();
        let codes =
            self.codes(self.definition.image.entry.infer_storage, function, &given, outputs);
        let codes = codes.map_err(|fault| {
            Error::argument(format!("inferring storage from {} {fault}", kinds()))
        })?;
        if codes[..given.len()] != given {
            return Err(Error::argument(format!("its inputs cannot be stored as {}", kinds())));
        }
        let read = |&code: &c_int| match code {
            UNKNOWN => Ok(Storage::Dense),
            _ => Storage::from_code(code.into())
                .ok_or_else(|| Error::argument(format!("it asks for unknown storage {code}"))),
        };
        codes[given.len()..].iter().map(read).collect()
    }

    /// Infers one code for each input and then each output.
    fn codes(
        &self,
        entry: InferCodes,
        function: Token,
        inputs: &[c_int],
        outputs: usize,
    ) -> Result<Vec<c_int>, String> {
        let (keys, values, count) = self.attrs.raw();
        let (mut ins, mut outs) = (inputs.to_vec(), vec![UNKNOWN; outputs]);
        let (n, m) = (ins.len() as c_int, outs.len() as c_int);
        // SAFETY: the token is this library's and fits `entry`, and the lists have these lengths.
        self.definition.image.call(&mut || unsafe {
            entry(function, keys, values, count, ins.as_mut_ptr(), n, outs.as_mut_ptr(), m)
        })?;
        ins.extend(outs);
        Ok(ins)
    }
}

//! What a library offers: its operators, partitioners and passes.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::null;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::abi::{Texts, Token};
use super::image::Image;
use super::marshal::{read_list, read_text};
use crate::base::{Device, Error, Result};

pub(super) struct Catalog {
    pub(super) operators: BTreeMap<String, Definition>,
    pub(super) partitioners: BTreeMap<String, Vec<Strategy>>,
    pub(super) passes: BTreeMap<String, Token>,
}

/// A function for each kind of device.
#[derive(Clone, Copy, Default)]
pub(super) struct ByDevice {
    pub(super) cpu: Option<Token>,
    pub(super) gpu: Option<Token>,
}

impl ByDevice {
    pub(super) fn on(&self, device: Device) -> Option<Token> {
        if device == Device::Cpu { self.cpu } else { self.gpu }
    }

    pub(super) fn any(&self) -> bool {
        self.cpu.or(self.gpu).is_some()
    }
}

/// An operator before it has attributes.
pub(super) struct Definition {
    pub(super) image: &'static Image,
    pub(super) name: String,
    /// Whether it runs a part of a graph, from which its inputs and outputs follow.
    pub(super) runs_subgraph: bool,
    pub(super) forward: ByDevice,
    pub(super) backward: ByDevice,
    /// With any of these the operator is stateful, and `forward` and `backward` are not used.
    pub(super) create_state: ByDevice,
    pub(super) parse_attrs: Option<Token>,
    pub(super) infer_type: Option<Token>,
    pub(super) infer_storage: Option<Token>,
    pub(super) infer_shape: Option<Token>,
    pub(super) mutable_inputs: Option<Token>,
    /// Whether its last call took less time than is worth handing to another thread.
    pub(super) is_quick: AtomicBool,
}

/// One way in which a partitioner picks subgraphs.
pub(super) struct Strategy {
    pub(super) name: String,
    /// The operator that replaces each subgraph.
    pub(super) operator: String,
    pub(super) chooser: Chooser,
    pub(super) review: Option<Token>,
}

#[derive(Clone, Copy)]
pub(super) enum Chooser {
    Supported(Token),
    Selector(Token),
}

fn unlisted(fault: String) -> Error {
    Error::argument(format!("listing what it offers {fault}"))
}

impl Catalog {
    /// It is read once for each image, since asking again makes a library repeat its entries.
    pub(super) fn of(image: &'static Image) -> Result<&'static Catalog> {
        static READ: Mutex<BTreeMap<usize, &OnceLock<Result<Catalog>>>> =
            Mutex::new(BTreeMap::new());
        let address = std::ptr::from_ref(image).addr();
        let slot = *READ.lock().entry(address).or_insert_with(|| Box::leak(Box::default()));
        slot.get_or_init(|| Catalog::read(image)).as_ref().map_err(Error::clone)
    }

    fn read(image: &'static Image) -> Result<Catalog> {
        let entry = &image.entry;
        let mut counts = [0; 3];
        let count = [entry.operator_count, entry.partitioner_count, entry.pass_count];
        // SAFETY: these take no arguments.
        image.run(&mut || counts = count.map(|count| unsafe { count() })).map_err(unlisted)?;
        let mut catalog = Catalog {
            operators: BTreeMap::new(),
            partitioners: BTreeMap::new(),
            passes: BTreeMap::new(),
        };
        // A name that is registered again replaces the earlier one.
        for index in 0..counts[0] {
            let definition = Definition::read(image, index)?;
            catalog.operators.insert(definition.name.clone(), definition);
        }
        for index in 0..counts[1] {
            let (name, strategies) = read_partitioner(image, index)?;
            catalog.partitioners.insert(name, strategies);
        }
        for index in 0..counts[2] {
            let (mut body, mut name) = (None, null());
            // SAFETY: the index is in range.
            let listed = image.run(&mut || unsafe { (entry.pass)(index, &mut body, &mut name) });
            listed.map_err(unlisted)?;
            // SAFETY: the library keeps its names.
            let name = unsafe { read_text(name) };
            let body =
                body.ok_or_else(|| Error::argument(format!("its pass {name} has no body")))?;
            catalog.passes.insert(name, body);
        }
        Ok(catalog)
    }
}

/// # Safety
/// Both lists hold `count` items, and the first holds strings.
unsafe fn by_device((devices, functions, count): (Texts, *const Option<Token>, c_int)) -> ByDevice {
    let mut table = ByDevice::default();
    // SAFETY: the caller's promise.
    unsafe {
        for (device, function) in read_list(devices, count).iter().zip(read_list(functions, count))
        {
            match read_text(*device).as_str() {
                "cpu" => table.cpu = *function,
                "gpu" => table.gpu = *function,
                _ => {}
            }
        }
    }
    table
}

impl Definition {
    fn read(image: &'static Image, index: c_int) -> Result<Definition> {
        let (mut name, mut runs_subgraph) = (null(), 0);
        let [mut forward, mut backward, mut create] = [(null(), null(), 0); 3];
        let [mut parse, mut dtype, mut storage, mut shape, mut mutable] = [None; 5];
        #[rustfmt::skip]
        // SAFETY: the index is in range, and every slot is valid.
        let listed = image.run(&mut || unsafe {
            (image.entry.operator)(
                index, &mut name, &mut runs_subgraph,
                &mut forward.0, &mut forward.1, &mut forward.2,
                &mut backward.0, &mut backward.1, &mut backward.2,
                &mut create.0, &mut create.1, &mut create.2,
                &mut parse, &mut dtype, &mut storage, &mut shape, &mut mutable,
            );
        });
        listed.map_err(unlisted)?;
        // SAFETY: the library keeps its names and lists until it is asked for this entry again.
        let definition = unsafe {
            Definition {
                image,
                name: read_text(name),
                runs_subgraph: runs_subgraph != 0,
                forward: by_device(forward),
                backward: by_device(backward),
                create_state: by_device(create),
                parse_attrs: parse,
                infer_type: dtype,
                infer_storage: storage,
                infer_shape: shape,
                mutable_inputs: mutable,
                is_quick: AtomicBool::new(false),
            }
        };
        definition.lacks().map_or(Ok(()), |part| {
            Err(Error::argument(format!("its operator {} has no {part}", definition.name)))
        })?;
        Ok(definition)
    }

    /// The first required function that is missing.
    fn lacks(&self) -> Option<&'static str> {
        if self.runs_subgraph {
            return (!self.create_state.any()).then_some("createOpState");
        }
        let required = [
            (self.parse_attrs.is_some(), "parseAttrs"),
            (self.infer_type.is_some(), "inferType"),
            (self.infer_shape.is_some(), "inferShape"),
            (self.forward.any() || self.create_state.any(), "forward or createOpState"),
        ];
        required.into_iter().find(|(present, _)| !present).map(|(_, part)| part)
    }
}

fn read_partitioner(image: &Image, index: c_int) -> Result<(String, Vec<Strategy>)> {
    let (mut name, mut count) = (null(), 0);
    let strategy_count = image.entry.strategy_count;
    // SAFETY: the index is in range.
    let listed = image.run(&mut || count = unsafe { strategy_count(index, &mut name) });
    listed.map_err(unlisted)?;
    // SAFETY: the library keeps its names.
    let partitioner = unsafe { read_text(name) };
    let lacking =
        |what: String| Error::argument(format!("its partitioner {partitioner} has {what}"));
    if count < 1 {
        return Err(lacking("no strategy".to_owned()));
    }
    let strategy = |number| {
        let (mut name, mut operator) = (null(), null());
        let [mut supported, mut selector, mut review] = [None; 3];
        #[rustfmt::skip]
        // SAFETY: the indices are in range, and every slot is valid.
        let listed = image.run(&mut || unsafe {
            (image.entry.strategy)(
                index, number, &mut name, &mut supported, &mut selector, &mut review, &mut operator,
            );
        });
        listed.map_err(unlisted)?;
        // SAFETY: the library keeps its names.
        let (name, operator) = unsafe { (read_text(name), read_text(operator)) };
        let chooser = (supported.map(Chooser::Supported).or(selector.map(Chooser::Selector)))
            .ok_or_else(|| lacking(format!("no supportedOps or createSelector for {name}")))?;
        Ok(Strategy { name, operator, chooser, review })
    };
    let strategies = (0..count).map(strategy).collect::<Result<_>>()?;
    Ok((partitioner, strategies))
}

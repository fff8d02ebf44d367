//! A graph's parameters as a pass or a review sees them.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::base::{Device, Error, Result, Shape, Spec};
use crate::builtins::cast_storage;
use crate::engine::{Engine, Scope};
use crate::extension::abi::{Address, Text};
use crate::extension::marshal::{Strings, Table, fresh_version, read_list, read_text, read_type};
use crate::extension::resources::answer;
use crate::graph::Graph;
use crate::ndarray::NDArray;
use crate::operator::{Context, To};

struct Parameter {
    /// A private copy on the host. Libraries do not see sparse ones.
    array: NDArray,
    is_auxiliary: bool,
    /// Where the original is.
    home: Device,
}

/// Copies of a graph's parameters, which a library may change in place once they are ready.
pub(crate) struct Parameters {
    by_name: BTreeMap<String, Parameter>,
    scope: Scope,
}

/// The arguments or the auxiliary states.
pub(super) struct Named<'a> {
    pub(super) names: Strings,
    pub(super) table: Table<'a>,
}

/// Calls `$entry` with `$head`, the two tables of `Parameters::tables`, and `$tail`.
macro_rules! call_with_parameters {
    ($entry:expr, $tables:expr; $($head:expr),*; $($tail:expr),*) => {{
        let [(a, args), (x, aux)] = $tables.each_ref().map(|named| (&named.names, &named.table));
        $entry(
            $($head,)*
            a.as_ptr(), args.len(), args.data.as_ptr(), args.shapes.as_ptr(), args.ranks.as_ptr(),
            args.types.as_ptr(), args.versions.as_ptr(), args.devices.as_ptr(),
            args.ordinals.as_ptr(),
            x.as_ptr(), aux.len(), aux.data.as_ptr(), aux.shapes.as_ptr(), aux.ranks.as_ptr(),
            aux.types.as_ptr(), aux.versions.as_ptr(), aux.devices.as_ptr(), aux.ordinals.as_ptr(),
            $($tail),*
        )
    }};
}
pub(super) use call_with_parameters;

impl Parameters {
    /// Queues the copies. `values` has an entry for each of the graph's variables.
    pub(crate) fn new(cx: &Context, graph: &Graph, values: &[Option<NDArray>]) -> Result<Self> {
        let (cx, topology) = (cx.unrecorded(), graph.topology()?);
        let mut by_name = BTreeMap::new();
        for (&node, value) in topology.variables.iter().zip(values) {
            let Some(value) = value else { continue };
            let array = if value.is_sparse() {
                cx.invoke(&cast_storage(value.storage()), std::slice::from_ref(value), To::New)?
                    .remove(0)
            } else {
                cx.copy_to(value, Device::Cpu)?
            };
            let (is_auxiliary, home) = (topology.is_auxiliary[node], value.device());
            by_name
                .insert(topology.nodes[node].name.clone(), Parameter { array, is_auxiliary, home });
        }
        Ok(Parameters { by_name, scope: cx.scope })
    }

    /// The copies, which the caller must wait for and do nothing else with.
    pub(crate) fn copies(&self) -> Vec<NDArray> {
        self.by_name.values().map(|parameter| parameter.array.clone()).collect()
    }

    pub(super) fn check_ready(&self) -> Result<()> {
        for Parameter { array, .. } in self.by_name.values().filter(|p| !p.array.is_sparse()) {
            if !Engine::global()?.is_settled(&self.scope, array.var())? {
                return Err(Error::runtime("the parameters were used before they were ready"));
            }
        }
        Ok(())
    }

    pub(super) fn tables(&self) -> Result<[Named<'_>; 2]> {
        let named = |is_auxiliary: bool| {
            let chosen = |(_, parameter): &(&String, &Parameter)| {
                parameter.is_auxiliary == is_auxiliary && !parameter.array.is_sparse()
            };
            let chosen = self.by_name.iter().filter(chosen);
            let mut table = Table::default();
            for (name, parameter) in chosen.clone() {
                let pushed = table.push(&parameter.array, fresh_version(), true);
                pushed.map_err(|error| error.at(format_args!("parameter {name}")))?;
            }
            Ok(Named { names: Strings::new(chosen.map(|(name, _)| name))?, table })
        };
        Ok::<_, Error>([named(false)?, named(true)?])
    }

    /// An empty set, to take what a pass allocates.
    pub(super) fn additions(&self) -> Additions {
        Additions { scope: self.scope.clone(), arrays: Vec::new(), failure: None }
    }

    /// Adds what a pass allocated, in place of any parameters of the same names.
    pub(super) fn extend(&mut self, additions: Additions) {
        let home = self.by_name.values().next().map_or(Device::Cpu, |parameter| parameter.home);
        for (name, array) in additions.arrays {
            self.by_name.insert(name, Parameter { array, is_auxiliary: false, home });
        }
    }

    /// Those that `graph` has a variable for, back on their devices.
    pub(super) fn used_by(mut self, cx: &Context, graph: &Graph) -> Result<Vec<(String, NDArray)>> {
        let topology = graph.topology()?;
        let names = topology.variables.iter().map(|&node| &topology.nodes[node].name);
        let used = names.filter_map(|name| self.by_name.remove_entry(name));
        used.map(|(name, p)| Ok((name, cx.on_device(p.array, p.home)?))).collect()
    }
}

/// The parameters that a pass has allocated, oldest first.
pub(super) struct Additions {
    scope: Scope,
    arrays: Vec<(String, NDArray)>,
    /// Why an allocation ended the pass.
    pub(super) failure: Option<Error>,
}

impl Additions {
    fn allocate(
        &mut self,
        name: &str,
        dims: &[i64],
        dtype: c_int,
        device: &str,
    ) -> Result<Address> {
        if device != "cpu" {
            return Err(Error::argument(format!(
                "it is on device {device:?}, but a pass sees and makes parameters on the CPU"
            )));
        }
        let shape: Result<Shape, _> = dims.iter().map(|&n| usize::try_from(n)).collect();
        let shape = shape.map_err(|_| Error::shape("it has a negative dimension"))?;
        let array =
            NDArray::from_bytes(&self.scope, Spec::new(read_type(dtype)?, shape), |bytes| {
                bytes.fill(0);
                Ok(())
            })?;
        let address = array.buffer().address()?;
        self.arrays.push((name.to_owned(), array));
        Ok(address.cast())
    }
}

/// Whether the parameter is an argument follows from the graph, so that flag is not needed.
///
/// # Safety
/// A library calls it inside `catch`, with the pass's `Additions` as `host`, as the interface says.
pub(super) unsafe extern "C-unwind" fn allocate(
    host: Address,
    shape: *const i64,
    rank: c_int,
    device: Text,
    _ordinal: c_int,
    dtype: c_int,
    name: Text,
    _is_argument: c_int,
    data: *mut Address,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (additions, name) = (&mut *host.cast::<Additions>(), read_text(name));
        let block = additions.allocate(&name, read_list(shape, rank), dtype, &read_text(device));
        let block = block.map_err(|error| error.at(format_args!("new parameter {name}")));
        *data = answer(block, &mut additions.failure);
    }
}

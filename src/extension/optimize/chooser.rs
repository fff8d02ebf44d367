//! Asking a library which nodes it wants.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use super::groups::{Labels, Selector};
use crate::base::{Error, Result};
use crate::extension::abi::Token;
use crate::extension::catalog::Chooser;
use crate::extension::image::Image;
use crate::extension::marshal::{Pairs, read_list};

/// The selector for a graph of `nodes` nodes, which `graph` describes.
pub(super) fn selector(
    image: &'static Image,
    chooser: Chooser,
    graph: &CStr,
    nodes: usize,
    options: &Pairs,
) -> Result<Box<dyn Selector>> {
    let (entry, graph, (keys, values, count)) = (&image.entry, graph.as_ptr(), options.raw());
    match chooser {
        Chooser::Supported(function) => {
            let mut labels = vec![Labels::EXCLUDED; nodes];
            // SAFETY: the token is this library's, and there is a label for each node.
            let labelled = image.call(&mut || unsafe {
                (entry.supported)(
                    function,
                    graph,
                    nodes as c_int,
                    labels.as_mut_ptr(),
                    keys,
                    values,
                    count,
                )
            });
            labelled.map_err(|fault| Error::runtime(format!("its supportedOps {fault}")))?;
            Ok(Box::new(Labels(labels)))
        }
        Chooser::Selector(function) => {
            let mut token = None;
            // SAFETY: the token is this library's, and the pointers outlast the call.
            let created = image.call(&mut || unsafe {
                (entry.create_selector)(function, graph, &mut token, keys, values, count)
            });
            created.map_err(|fault| Error::runtime(format!("its createSelector {fault}")))?;
            let token =
                token.ok_or_else(|| Error::runtime("its createSelector gave no selector"))?;
            Ok(Box::new(Foreign { image, token }))
        }
    }
}

/// A selector object of a library's. The interface has no way to free it.
struct Foreign {
    image: &'static Image,
    token: Token,
}

fn failed(fault: String) -> Error {
    Error::runtime(format!("its selector {fault}"))
}

impl Foreign {
    fn ask(&self, question: &dyn Fn(*mut c_int)) -> Result<bool> {
        let mut answer = 0;
        self.image.run(&mut || question(&raw mut answer)).map_err(failed)?;
        Ok(answer != 0)
    }
}

impl Selector for Foreign {
    fn starts(&mut self, node: usize) -> Result<bool> {
        // SAFETY: the selector is this library's, and the node is in its graph.
        self.ask(&|yes| unsafe { (self.image.entry.select)(self.token, node as c_int, yes) })
    }

    fn takes_input(&mut self, node: usize, input: usize) -> Result<bool> {
        let select = self.image.entry.select_input;
        // SAFETY: as in `starts`.
        self.ask(&|yes| unsafe { select(self.token, node as c_int, input as c_int, yes) })
    }

    fn takes_consumer(&mut self, node: usize, consumer: usize) -> Result<bool> {
        let select = self.image.entry.select_output;
        // SAFETY: as in `starts`.
        self.ask(&|yes| unsafe { select(self.token, node as c_int, consumer as c_int, yes) })
    }

    fn filter(&mut self, candidates: Vec<usize>) -> Result<Vec<usize>> {
        let ids: Vec<c_int> = candidates.iter().map(|&node| node as c_int).collect();
        let (image, mut kept) = (self.image, Vec::new());
        // SAFETY: the selector is this library's, and its list is the host's to free.
        let filtered = image.run(&mut || unsafe {
            let (mut list, mut len) = (null_mut(), 0);
            (image.entry.filter)(self.token, ids.as_ptr(), ids.len() as c_int, &mut list, &mut len);
            kept = read_list(list, len).iter().map(|&id| id.cast_unsigned() as usize).collect();
            image.free(list);
        });
        filtered.map(|()| kept).map_err(failed)
    }

    fn reset(&mut self) -> Result<()> {
        // SAFETY: the selector is this library's.
        self.image.run(&mut || unsafe { (self.image.entry.reset)(self.token) }).map_err(failed)
    }
}

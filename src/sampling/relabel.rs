//! Selects the back end that assigns local IDs to a batch's nodes.

use super::cpu::CpuRelabeler;
use super::cuda::{CudaRelabeler, DisjointRelabeler, RelabelState};
use super::params::Relabeler;
use super::relabel_bounds::RelabelBounds;
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::Graph;

/// Returns an empty relabeler for lists within `bounds`.
pub fn create_relabeler<'a>(
    executor: &'a Executor,
    graph: &Graph,
    bounds: RelabelBounds,
) -> Result<Box<dyn Relabeler + 'a>> {
    Ok(match executor.get_backend() {
        Backend::Cpu => Box::new(CpuRelabeler::new(executor, graph, bounds)?),
        Backend::Cuda(stream) => {
            let state = RelabelState::new(executor, stream, graph, bounds)?;
            match bounds.trees {
                Some(_) => Box::new(DisjointRelabeler::new(state)),
                None => Box::new(CudaRelabeler::new(state)?),
            }
        }
    })
}

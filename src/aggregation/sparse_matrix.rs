//! The sparse operand of SpMM: its validation, row order and transpose.

use super::dispatch::transpose_matrix;
use super::request::{SparseInput, SparseRequest};
use super::{cpu, cuda};
use crate::base::{Result, ensure, fail};
use crate::execution::{Backend, Executor, ScalarResult};
use crate::graph::{Csc, Graph, compute_cluster_order, validate_indptr};
use crate::primitives::{self, IdBound};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;

/// The kernels hold row and column indices in 32 bits.
pub const MAX_ROW_COUNT: usize = 4_000_000_000;
/// A smaller dense matrix stays in the caches whatever the row order.
const MIN_CLUSTERING_TABLE_BYTES: usize = 16 << 20;
/// The feature bytes that an average row must read for one call to amortize clustering, which costs
/// about as much as reading a sixth of this per row.
const MIN_CLUSTERING_READ_BYTES_PER_ROW: usize = 6000;
/// On a GPU, that call must also read this much in total, to amortize the launches.
const MIN_GPU_CLUSTERING_READ_BYTES: usize = 4 << 30;
/// The mean degree from which a graph on a GPU clusters for its later calls.
const MIN_GPU_CLUSTERING_DEGREE: usize = 8;
/// The clustering rounds for a row order that serves only one call.
const UNCACHED_CPU_CLUSTERING_ROUNDS: usize = 2;
const UNCACHED_GPU_CLUSTERING_ROUNDS: usize = 3;

/// The sparse operand, on the executor's device.
pub struct SparseMatrix<'a> {
    /// On a GPU, it may be padded. On the CPU, the padding has been sliced off.
    pub csc: Csc,
    /// The length of the caller's `indices`, with any padding.
    pub edge_capacity: usize,
    /// Whether the IDs that a GPU's kernels read are validated. Otherwise they are only clamped.
    pub validates_ids: bool,
    /// Whether `csc.indices` is known to have no invalid entry once validation has finished.
    pub has_only_valid_indices: bool,
    pub max_degree: usize,
    /// The graph that `csc` belongs to, if any. It caches the row order and the transpose.
    pub graph: Option<&'a Graph>,
    /// The result of validating `SparseInput::Arrays` on a GPU: nonzero if they are invalid.
    pub pending_validation: Option<ScalarResult>,
    column_bound: IdBound<'static>,
}

impl<'a> SparseMatrix<'a> {
    /// Validates `edges` against a dense matrix of `column_count` rows. Error messages refer to
    /// that matrix by `error_subject`, such as "x has".
    pub fn new(
        executor: &Executor,
        request: &'a SparseRequest,
        error_subject: &'static str,
        column_count: usize,
    ) -> Result<Self> {
        let edges = &request.input;
        let (csc, source_count, mut max_degree, graph) = match edges {
            SparseInput::Arrays([indptr, indices]) => {
                let indptr = transfer::to_1d_index_array(executor, "indptr", indptr)?;
                let indices = transfer::to_1d_index_array(executor, "indices", indices)?;
                ensure!(
                    indptr.len() > 0,
                    ValueError,
                    "indptr is empty; it has one entry more than there are rows"
                );
                let edge_count = indices.len();
                (Csc { indptr, indices, edge_ids: None }, 0, edge_count, None)
            }
            SparseInput::Graph(graph) => (
                graph.csc.without_edge_ids(),
                graph.csc.count_nodes(),
                graph.max_degree,
                Some(&**graph),
            ),
            SparseInput::Sample { csc, column_count, max_degree, .. } => {
                (csc.clone(), *column_count, *max_degree, None)
            }
        };
        ensure!(
            source_count <= column_count,
            ValueError,
            "the edges come from {source_count} nodes, but {error_subject} only {column_count} rows"
        );
        let (row_count, edge_capacity) = (csc.count_nodes(), csc.count_edges());
        ensure!(
            row_count <= MAX_ROW_COUNT,
            ValueError,
            "indptr has {row_count} rows; the limit is {MAX_ROW_COUNT}"
        );
        let mut csc = csc.to_device(executor, executor.get_device())?;
        let is_on_cpu = matches!(executor.get_backend(), Backend::Cpu);
        let validates_ids = is_on_cpu || (request.validates_on_gpu && !executor.is_capturing());
        let is_padded = request.is_padded || executor.is_capturing();
        let mut pending_validation = None;
        match (edges, executor.get_backend()) {
            (SparseInput::Arrays(_), Backend::Cuda(stream)) if validates_ids => {
                pending_validation =
                    Some(cuda::start_csc_validation(stream, &csc, column_count, is_padded)?)
            }
            // The caller may have modified a sample's arrays. The GPU kernels clamp their reads, so
            // only the CPU needs this check.
            (SparseInput::Arrays(_) | SparseInput::Sample { .. }, Backend::Cpu) => {
                if is_padded {
                    csc = remove_padding(executor, &csc)?;
                }
                max_degree = validate_indptr(executor, &csc.indptr, csc.count_edges())?;
            }
            _ => {}
        }
        Ok(Self {
            csc,
            edge_capacity,
            validates_ids,
            has_only_valid_indices: is_on_cpu
                || !matches!(edges, SparseInput::Arrays(_))
                || (validates_ids && !is_padded),
            max_degree,
            graph,
            pending_validation,
            column_bound: IdBound::for_rows_of("indices", error_subject, column_count),
        })
    }

    /// Returns a specific error for arrays that failed a pass/fail validation.
    pub fn report_invalid_arrays<T>(&self, executor: &Executor) -> Result<T> {
        let csc = if self.has_only_valid_indices {
            &self.csc
        } else {
            &remove_padding(executor, &self.csc)?
        };
        validate_indptr(executor, &csc.indptr, csc.count_edges())?;
        self.column_bound.validate_ids(executor, &csc.indices)?;
        fail!(ValueError, "indices changed during the call")
    }

    /// Waits for `pending_validation`, and returns its error, if any.
    pub fn finish_validation(&self, executor: &Executor) -> Result {
        match (executor.get_backend(), self.pending_validation) {
            (Backend::Cuda(stream), Some(is_invalid))
                if stream.wait_for_scalar(is_invalid)? != 0 =>
            {
                self.report_invalid_arrays(executor)
            }
            _ => Ok(()),
        }
    }

    /// Validates the column indices immediately, for steps that do not check them as they read.
    pub fn validate_columns(&self, executor: &Executor) -> Result {
        match (self.graph, executor.get_backend()) {
            (None, Backend::Cpu) => self.column_bound.validate_ids(executor, &self.csc.indices),
            _ => self.finish_validation(executor),
        }
    }

    /// Checks that the argument `name` has a row for each row of the matrix.
    pub fn validate_destination_count(&self, name: &str, rows: &Tensor) -> Result {
        let (row_count, destination_count) = (rows.shape[0] as usize, self.csc.count_nodes());
        ensure!(
            row_count >= destination_count,
            ValueError,
            "the edges go to {destination_count} nodes, but {name} has only {row_count} rows"
        );
        Ok(())
    }

    /// Returns a row order that groups rows with common sources, so that most feature reads hit a
    /// cache. It is computed where that saves time, and a graph caches it.
    pub fn get_row_order(
        &self,
        executor: &Executor,
        column_count: usize,
        row_bytes: usize,
    ) -> Result<Option<IndexArray>> {
        let (device, edge_count) = (executor.get_device(), self.csc.count_edges());
        if let Some(order) = self.graph.and_then(Graph::get_cluster_order) {
            return transfer::move_ids_to_device(executor, order, device).map(Some);
        }
        if column_count != self.csc.count_nodes()
            || column_count * row_bytes < MIN_CLUSTERING_TABLE_BYTES
        {
            return Ok(None);
        }
        let local_graph = self.graph.filter(|graph| graph.get_device() == device);
        let read_bytes = edge_count * row_bytes;
        let is_amortized = read_bytes >= column_count * MIN_CLUSTERING_READ_BYTES_PER_ROW;
        let (should_cluster, uncached_round_count) = match executor.get_backend() {
            Backend::Cpu => {
                (is_amortized && cpu::get_simd_level().is_some(), UNCACHED_CPU_CLUSTERING_ROUNDS)
            }
            Backend::Cuda(_) => {
                let saves_time = match local_graph {
                    Some(_) => edge_count >= column_count * MIN_GPU_CLUSTERING_DEGREE,
                    None => is_amortized && read_bytes >= MIN_GPU_CLUSTERING_READ_BYTES,
                };
                // Clustering waits for a kernel, and trusts `indptr`.
                let has_valid_indptr = self.graph.is_some() || self.pending_validation.is_some();
                let can_cluster = has_valid_indptr && !executor.is_capturing();
                (saves_time && can_cluster, UNCACHED_GPU_CLUSTERING_ROUNDS)
            }
        };
        match local_graph {
            _ if !should_cluster => Ok(None),
            Some(graph) => {
                graph.build_cluster_order(executor)?;
                Ok(graph.get_cluster_order().cloned())
            }
            None => {
                self.finish_validation(executor)?;
                compute_cluster_order(executor, &self.csc, uncached_round_count)
            }
        }
    }

    /// Returns the transpose, whose `edge_ids` are positions in `csc`. On the CPU, the column
    /// indices must have been validated.
    pub fn to_transposed(&self, executor: &Executor, column_count: usize) -> Result<Csc> {
        let graph = self.graph.filter(|graph| graph.csc.count_nodes() == column_count);
        match graph.map(|graph| graph.get_transposed_csc(executor)) {
            // A graph cannot build its cached transpose during a capture, so each replay computes one.
            Some(transposed) if transposed.is_ok() || !executor.is_capturing() => {
                transposed?.to_device(executor, executor.get_device())
            }
            _ => transpose_matrix(executor, &self.csc, column_count),
        }
    }
}

/// Slices off the entries of `indices` past the last offset, unless that is out of range.
fn remove_padding(executor: &Executor, csc: &Csc) -> Result<Csc> {
    let edge_count = primitives::read_value(executor, &csc.indptr, csc.count_nodes())? as usize;
    Ok(Csc { indices: csc.indices.slice_prefix(edge_count.min(csc.count_edges())), ..csc.clone() })
}

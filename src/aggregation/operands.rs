//! Validates an SpMM request, and converts its arrays to the layout that the back ends take.

use super::outputs::{OutputRequest, get_float_type};
use super::params::{DenseMatrix, ReduceOp, SpmmParams};
use super::request::SpmmRequest;
use super::sparse_matrix::{MAX_ROW_COUNT, SparseMatrix};
use crate::base::{Result, ensure};
use crate::execution::{Backend, Executor, ScalarResult};
use crate::features;
use crate::graph::Csc;
use crate::primitives::{self, IdBound};
use crate::tensor::{Dims, IndexArray, IndexType, NumericType, ShapeDisplay, Tensor};
use crate::transfer::{self, RowLayout};

/// The kernels hold feature indices in 32 bits.
const MAX_FEATURE_COUNT: usize = 1 << 24;

/// Checks that the kernels can index an array of `shape`, which has at least one axis.
pub fn validate_dense_size(name: &str, shape: &[i64]) -> Result {
    let feature_count =
        shape[1..].iter().fold(1, |count: usize, &size| count.saturating_mul(size as usize));
    ensure!(
        shape[0] as usize <= MAX_ROW_COUNT && feature_count <= MAX_FEATURE_COUNT,
        ValueError,
        "{name} has shape {}; the limits are {MAX_ROW_COUNT} rows of {MAX_FEATURE_COUNT} features",
        ShapeDisplay(shape)
    );
    Ok(())
}

/// Which rows of `x` an operation needs, if it cannot read them in place.
#[derive(Clone, Copy, PartialEq)]
enum RequiredRows {
    /// A row for each edge suffices.
    EdgeSources,
    AllColumns,
}

/// A request's arrays on the executor's device. On a GPU, validation is complete only after
/// `finish_validation`.
pub struct SpmmOperands<'a> {
    pub matrix: SparseMatrix<'a>,
    pub dense: DenseMatrix,
    /// Set if `dense` holds one gathered row per edge: `matrix` with the indices `0..edge_count`.
    edge_indexed_csc: Option<Csc>,
    /// The element type of `x`.
    pub float_type: NumericType,
    /// The row count of `x`, or of `x[nodes]`.
    pub column_count: usize,
    /// In the layout of `SpmmParams::weights`.
    pub weights: Option<Tensor>,
    pub row_order: Option<IndexArray>,
    pending_nodes_validation: Option<ScalarResult>,
}

impl<'a> SpmmOperands<'a> {
    pub fn new(executor: &Executor, request: &'a SpmmRequest) -> Result<Self> {
        let mut operands = Self::convert_request(executor, request, RequiredRows::EdgeSources)?;
        let row_bytes = operands.dense.layout.row_bytes;
        operands.row_order =
            operands.matrix.get_row_order(executor, operands.column_count, row_bytes)?;
        Ok(operands)
    }

    /// For a fused layer: `dense` has a source for each column, and validation is complete.
    pub fn for_layer(executor: &Executor, request: &'a SpmmRequest) -> Result<Self> {
        let operands = Self::convert_request(executor, request, RequiredRows::AllColumns)?;
        operands.validate_ids(executor).map(|()| operands)
    }

    fn convert_request(
        executor: &Executor,
        request: &'a SpmmRequest,
        required_rows: RequiredRows,
    ) -> Result<Self> {
        let (x, shape, is_quantized) =
            (request.x.get_array(), request.x.get_shape(), request.x.is_quantized());
        let float_type = if is_quantized { NumericType::Float32 } else { get_float_type("x", x)? };
        let nodes = request
            .nodes
            .map(|nodes| transfer::to_1d_index_array(executor, "nodes", nodes))
            .transpose()?;
        let layout = RowLayout::from_tensor(x);
        let (error_subject, column_count) = nodes
            .as_ref()
            .map_or(("x has", layout.row_count), |nodes| ("x[nodes] has", nodes.len()));
        validate_dense_size("x", &shape)?;
        validate_dense_size("nodes", &[column_count as i64])?;
        if nodes.is_none() {
            request.edges.input.ensure_source_rows("x", x)?;
        }
        let matrix = SparseMatrix::new(executor, &request.edges, error_subject, column_count)?;
        let weights = request
            .weights
            .map(|weights| {
                convert_weights_to_csc_order(executor, &matrix, &shape, float_type, weights)
            })
            .transpose()?;

        let can_gather_edge_sources = required_rows == RequiredRows::EdgeSources
            && matrix.has_only_valid_indices
            && matrix.csc.count_edges() < column_count;
        let needed_rows = nodes.as_ref().or(can_gather_edge_sources.then_some(&matrix.csc.indices));
        // A gather reads only the needed pages of a mapped file, instead of its read-ahead windows.
        let reads_uncached_file = matches!(executor.get_backend(), Backend::Cpu)
            && needed_rows.is_some_and(|rows| transfer::row_copy::may_have_uncached_rows(x, rows));
        let can_read_in_place = !reads_uncached_file
            && x.get_device() == executor.get_device()
            && !is_quantized
            && x.is_aligned()
            && layout.strided_axes.is_empty()
            && u32::try_from(layout.row_stride).is_ok();
        let nodes_bound = IdBound::for_rows_of("nodes", "x has", layout.row_count);
        let (mut pending_nodes_validation, mut edge_indexed_csc) = (None, None);
        // If `x` cannot be read in place, the rows that the edges need are copied.
        let gather_rows = |index: &IndexArray| {
            Ok(DenseMatrix::new(features::gather(executor, &request.x, index, None, None)?, None))
        };
        let dense: Result<_> = match nodes {
            Some(nodes) if can_read_in_place => {
                let nodes = transfer::move_ids_to_device(executor, &nodes, executor.get_device())?;
                if matrix.validates_ids {
                    pending_nodes_validation = nodes_bound.start_validation(executor, &nodes)?;
                }
                Ok(DenseMatrix::new(x.clone(), Some(nodes)))
            }
            None if can_read_in_place => Ok(DenseMatrix::new(x.clone(), None)),
            Some(nodes) => {
                let pending_result = nodes_bound.start_validation(executor, &nodes)?;
                nodes_bound.finish_validation(executor, &nodes, pending_result)?;
                gather_rows(&nodes)
            }
            None if can_gather_edge_sources => {
                let edge_count = matrix.csc.count_edges();
                matrix.validate_columns(executor)?;
                let indices = primitives::create_sequence(
                    executor,
                    edge_count,
                    IndexType::for_max_value(edge_count),
                )?;
                edge_indexed_csc = Some(Csc { indices, ..matrix.csc.clone() });
                gather_rows(&matrix.csc.indices)
            }
            None if is_quantized => {
                Ok(DenseMatrix::new(features::read_all_rows(executor, &request.x)?, None))
            }
            None => Ok(DenseMatrix::new(transfer::to_floats(executor, "x", x, float_type)?, None)),
        };
        Ok(Self {
            matrix,
            dense: dense?,
            edge_indexed_csc,
            float_type,
            column_count,
            weights,
            row_order: None,
            pending_nodes_validation,
        })
    }

    /// Returns the shape of `x` with its first dimension replaced by `row_count`.
    pub fn get_shape_with_rows(&self, row_count: usize) -> Dims {
        let mut shape = self.dense.array.shape.clone();
        shape[0] = row_count as i64;
        shape
    }

    pub fn to_params(&self, reduce: ReduceOp) -> SpmmParams<'_> {
        SpmmParams {
            csc: self.edge_indexed_csc.as_ref().unwrap_or(&self.matrix.csc),
            max_degree: self.matrix.max_degree,
            row_order: self.row_order.as_ref(),
            dense: &self.dense,
            weights: self.weights.as_ref(),
            reduce,
            selected_edges: None,
            pending_validation: self.matrix.pending_validation,
        }
    }

    /// Returns the array for the gradient of `x`, or of `x[nodes]`, unless that is skipped.
    pub fn resolve_feature_gradient(
        &self,
        executor: &Executor,
        request: OutputRequest,
    ) -> Result<Option<Tensor>> {
        request.resolve_gradient(
            executor,
            "x",
            self.float_type,
            &self.get_shape_with_rows(self.column_count),
        )
    }

    /// Checks that row `i` of the matrix is also source `i`, which `subject` needs.
    pub fn ensure_rows_are_sources(&self, subject: &str) -> Result {
        let (row_count, column_count) = (self.matrix.csc.count_nodes(), self.column_count);
        ensure!(
            row_count <= column_count,
            ValueError,
            "for {subject}, the destinations must be the first sources, but there are {row_count} destinations and {column_count} sources"
        );
        Ok(())
    }

    /// Completes the validation of all IDs, for steps that do not check them as they read.
    pub fn validate_ids(&self, executor: &Executor) -> Result {
        self.finish_validation(executor)?;
        self.matrix.validate_columns(executor)
    }

    /// Waits for the GPU's validation of `nodes` and of the sparse matrix.
    pub fn finish_validation(&self, executor: &Executor) -> Result {
        let nodes_bound = IdBound::for_rows_of("nodes", "x has", self.dense.layout.row_count);
        if let Some(nodes) = &self.dense.row_map {
            nodes_bound.finish_validation(executor, nodes, self.pending_nodes_validation)?;
        }
        self.matrix.finish_validation(executor)
    }
}

/// Validates `weights`, which are indexed by edge ID, and converts them to `SpmmParams::weights`.
fn convert_weights_to_csc_order(
    executor: &Executor,
    matrix: &SparseMatrix,
    x_shape: &[i64],
    float_type: NumericType,
    weights: &Tensor,
) -> Result<Tensor> {
    let head_count = weights.shape.get(1).copied().unwrap_or(1);
    let is_shape_valid = !weights.shape.is_empty()
        && weights.shape.iter().skip(2).all(|&size| size == 1)
        && (head_count == 1 || x_shape.get(1) == Some(&head_count));
    ensure!(
        is_shape_valid,
        ValueError,
        "weights has shape {} and x has shape {}; weights must be (edges,), or (edges, heads) for x of (nodes, heads, ...)",
        ShapeDisplay(&weights.shape),
        ShapeDisplay(x_shape)
    );
    matrix.read_edge_values(executor, "weights", weights, float_type.get_accumulator_type())
}

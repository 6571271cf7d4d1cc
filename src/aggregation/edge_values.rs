//! Converts per-edge arrays between the caller's edge order and that of the sparse matrix.

use super::outputs::{fill_zeros, take_leading_rows, write_as_type};
use super::sparse_matrix::SparseMatrix;
use crate::base::{Result, ensure};
use crate::execution::{Backend, Executor};
use crate::features::{self, RowTable, ScatterMode};
use crate::primitives::IdBound;
use crate::tensor::{IndexArray, NumericType, Tensor};
use crate::transfer::{self, row_copy};

impl SparseMatrix<'_> {
    /// Returns the caller's index of each edge, if that is not its position.
    fn get_edge_ids(&self) -> Option<&IndexArray> {
        self.graph?.csc.edge_ids.as_ref()
    }

    /// Whether the edge IDs may have gaps or duplicates.
    fn has_arbitrary_edge_ids(&self) -> bool {
        self.graph
            .is_some_and(|graph| graph.csc.edge_ids.is_some() && !graph.edge_ids_are_permutation)
    }

    /// Call this before computing a result with a row for each edge ID.
    pub fn ensure_contiguous_edge_ids(&self) -> Result {
        ensure!(
            !self.has_arbitrary_edge_ids(),
            ValueError,
            "the result has a row for each edge ID, but the graph's edge_ids are not declared to be a permutation; build it with numbered=True, or pass its indptr and indices"
        );
        Ok(())
    }

    /// Validates `values`, which has a row for each edge ID. Returns them in the order of `csc`, as
    /// a contiguous matrix of `float_type`.
    pub fn read_edge_values(
        &self,
        executor: &Executor,
        name: &str,
        values: &Tensor,
        float_type: NumericType,
    ) -> Result<Tensor> {
        let (row_count, edge_count) = (values.shape[0] as usize, self.edge_capacity);
        match self.get_edge_ids().filter(|_| self.has_arbitrary_edge_ids()) {
            Some(edge_ids) => {
                let subject = format!("{name} has");
                let bound = IdBound::for_rows_of("edge_ids", &subject, row_count);
                bound.finish_validation(
                    executor,
                    edge_ids,
                    bound.start_validation(executor, edge_ids)?,
                )?
            }
            None => ensure!(
                row_count == edge_count,
                ValueError,
                "{name} has {row_count} rows, for {edge_count} edges"
            ),
        }
        let width = values.shape[1..].iter().product();
        let values = transfer::to_floats(executor, name, values, float_type)?;
        match self.get_edge_ids() {
            Some(edge_ids) => {
                features::take_rows(executor, &values.reshape(&[row_count as i64, width]), edge_ids)
            }
            None => Ok(values.reshape(&[self.csc.count_edges() as i64, width])),
        }
    }

    /// Fills `output`, which has a row for each edge ID. `compute` writes a matrix of `float_type`
    /// in the order of `csc`. The rows of edges with the same ID are added.
    pub fn write_edge_values(
        &self,
        executor: &Executor,
        output: &Tensor,
        float_type: NumericType,
        compute: impl FnOnce(&Tensor) -> Result,
    ) -> Result {
        let (edge_count, width) = (self.csc.count_edges(), output.shape[1..].iter().product());
        let output = output.reshape(&[output.shape[0], width]);
        let Some(edge_ids) = self.get_edge_ids() else {
            let output = take_leading_rows(executor, &output, edge_count)?;
            return write_as_type(executor, &output, float_type, compute);
        };
        write_as_type(executor, &output, float_type, |output| {
            let values = Tensor::empty(executor, output.dtype, &[edge_count as i64, width])?;
            compute(&values)?;
            if self.has_arbitrary_edge_ids() {
                fill_zeros(executor, output)?;
                let table = RowTable::Array(output);
                return features::scatter(executor, &table, edge_ids, &values, ScatterMode::Add);
            }
            let edge_ids = transfer::move_ids_to_device(executor, edge_ids, executor.get_device())?;
            match executor.get_backend() {
                Backend::Cpu => row_copy::cpu::scatter_rows(output, &edge_ids, &values),
                Backend::Cuda(_) if values.len() == 0 => {}
                Backend::Cuda(stream) => {
                    row_copy::cuda::copy_all_rows(stream, &values, Some(&edge_ids), output)?
                }
            }
            Ok(())
        })
    }
}

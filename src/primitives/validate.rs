//! Range validation of IDs, with an error that names the first invalid one.

use super::reduce::{read_value, select_backend};
use super::{cpu, cuda};
use crate::base::{Result, fail};
use crate::execution::{Backend, Executor, ScalarResult};
use crate::tensor::IndexArray;

/// The valid range `0..count` of an argument's IDs, and the text of its error message:
/// "`argument_name`\[3\] is 9, but `owner_phrase` `count` `item_noun`, numbered from 0".
#[derive(Clone, Copy)]
pub struct IdBound<'a> {
    argument_name: &'a str,
    pub(super) count: usize,
    owner_phrase: &'a str,
    item_noun: &'a str,
}

impl<'a> IdBound<'a> {
    pub fn for_nodes(argument_name: &'a str, count: usize) -> Self {
        Self { argument_name, count, owner_phrase: "the graph has", item_noun: "nodes" }
    }

    /// For the node IDs of a graph whose node count is inferred from them.
    pub fn for_max_nodes(argument_name: &'a str, count: usize) -> Self {
        Self { argument_name, count, owner_phrase: "a graph may have up to", item_noun: "nodes" }
    }

    pub fn for_edges(argument_name: &'a str, count: usize) -> Self {
        Self { argument_name, count, owner_phrase: "the graph has", item_noun: "edges" }
    }

    pub fn for_ranks(argument_name: &'a str, count: usize) -> Self {
        Self { argument_name, count, owner_phrase: "there are", item_noun: "ranks" }
    }

    pub fn for_rows(argument_name: &'a str, count: usize) -> Self {
        Self::for_rows_of(argument_name, "the table has", count)
    }

    pub fn for_rows_of(argument_name: &'a str, owner_phrase: &'a str, count: usize) -> Self {
        Self { argument_name, count, owner_phrase, item_noun: "rows" }
    }

    /// For the IDs within one node type or edge type.
    pub fn for_type(argument_name: &'a str, count: usize, item_noun: &'a str) -> Self {
        Self { argument_name, count, owner_phrase: "that type has", item_noun }
    }

    /// Fails with an `IndexError` if an ID is out of range. For a GPU array, it waits for a kernel.
    pub fn validate_ids(self, executor: &Executor, ids: &IndexArray) -> Result {
        match select_backend(executor, ids) {
            Backend::Cpu => match cpu::find_out_of_range(ids, self.count) {
                None => Ok(()),
                Some(index) => self.report_range_error(executor, ids, index),
            },
            Backend::Cuda(stream) => {
                let launch = |result| cuda::enqueue_range_check(stream, ids, self.count, result);
                self.check_kernel_result(executor, ids, stream.compute_scalar(launch)?)
            }
        }
    }

    /// Validates a host array immediately. For a GPU array, it enqueues the check and returns the
    /// pending result for `finish_validation`, or does nothing while a CUDA graph is captured.
    pub fn start_validation(
        self,
        executor: &Executor,
        ids: &IndexArray,
    ) -> Result<Option<ScalarResult>> {
        match select_backend(executor, ids) {
            Backend::Cpu => self.validate_ids(executor, ids).map(|()| None),
            Backend::Cuda(stream) if stream.is_capturing() => Ok(None),
            Backend::Cuda(stream) => {
                let result = stream.allocate_scalar()?;
                cuda::enqueue_range_check(stream, ids, self.count, result)?;
                Ok(Some(result))
            }
        }
    }

    /// Waits for the result of `start_validation`, or of another kernel that encodes its result as
    /// `check_kernel_result` describes.
    pub fn finish_validation(
        self,
        executor: &Executor,
        ids: &IndexArray,
        pending_result: Option<ScalarResult>,
    ) -> Result {
        match (executor.get_backend(), pending_result) {
            (Backend::Cuda(stream), Some(result)) => {
                self.check_kernel_result(executor, ids, stream.wait_for_scalar(result)?)
            }
            _ => Ok(()),
        }
    }

    /// A kernel returns `ids.len() - index` for the first invalid ID, or 0 if all are valid.
    fn check_kernel_result(
        self,
        executor: &Executor,
        ids: &IndexArray,
        distance_from_end: usize,
    ) -> Result {
        match distance_from_end {
            0 => Ok(()),
            _ => self.report_range_error(executor, ids, ids.len() - distance_from_end),
        }
    }

    fn report_range_error(self, executor: &Executor, ids: &IndexArray, index: usize) -> Result {
        let Self { argument_name, count, owner_phrase, item_noun } = self;
        let id = read_value(executor, ids, index)?;
        fail!(
            IndexError,
            "{argument_name}[{index}] is {id}, but {owner_phrase} {count} {item_noun}, numbered from 0"
        );
    }
}

//! The arguments and the result of negative sampling.

use crate::base::{Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::filter::Filter;
use crate::graph::Graph;
use crate::sampling::limits::check_item_count;
use crate::tensor::{ShapeDisplay, Tensor};
use std::fmt;

pub struct NegativeRequest<'a> {
    pub src: &'a Tensor,
    pub positives: Option<PositivePairs<'a>>,
    /// The number of negatives for each source.
    pub count: i64,
    /// The key of the pairs' relation. It is required if the graph has several.
    pub relation: Option<&'a str>,
    /// The random seed. `None` takes one from the operating system.
    pub seed: Option<u64>,
    /// If set, a negative is not a self-loop, an edge in either direction, or in `positives`.
    pub strict: bool,
    /// The time of each source's link. If the graph has node times, the candidates are the nodes
    /// that exist at that time.
    pub seed_times: Option<&'a Tensor>,
}

/// Pairs that must not be sampled as negatives, although they need not be edges of the graph.
#[derive(Clone, Copy)]
pub enum PositivePairs<'a> {
    /// The destination of each entry of `src`.
    Destinations(&'a Tensor),
    /// A set from `build_pair_set`.
    PairSet(&'a Filter),
}

pub struct SampledNegatives {
    /// Destinations in per-type IDs, with the shape of `src` plus a last axis of size `count`.
    pub nodes: Tensor,
    /// `Some` if a source has no valid negative. The caller decides whether that is an error.
    pub shortage: Option<NegativeShortage>,
}

/// The reason why `source` has no valid negative.
#[derive(Clone, Copy)]
pub enum NegativeShortage {
    /// The source gets random candidates, without the `strict` constraint.
    AllNodesForbidden { source: i64 },
    /// The source gets the earliest node.
    NoNodeExists { source: i64, time: i64 },
}

impl<'a> NegativeRequest<'a> {
    pub(super) fn get_positive_destinations(&self) -> Option<&'a Tensor> {
        match self.positives {
            Some(PositivePairs::Destinations(dst)) => Some(dst),
            _ => None,
        }
    }

    /// Validates `count` and the shape of the positive destinations.
    pub(super) fn validate_sizes(&self) -> Result {
        let Self { src, count, .. } = *self;
        ensure!(count >= 0, ValueError, "count is {count}; it must not be negative");
        if let Some(dst) = self.get_positive_destinations() {
            ensure!(
                dst.shape == src.shape,
                ValueError,
                "src has shape {}, but dst has shape {}",
                ShapeDisplay(&src.shape),
                ShapeDisplay(&dst.shape)
            );
        }
        check_item_count("negatives", src.len().max(1).saturating_mul(count as usize))
    }

    /// Returns the executor for the GPU that `context` or any input selects, or else for the CPU.
    pub(super) fn create_executor(&self, context: &Context, graph: &Graph) -> Result<Executor> {
        let inputs = [("graph", graph.get_device()), ("src", self.src.get_device())]
            .into_iter()
            .chain(self.get_positive_destinations().map(|dst| ("dst", dst.get_device())))
            .chain(self.seed_times.map(|times| ("seed_times", times.get_device())));
        Executor::for_inputs(context, inputs)
    }
}

impl NegativeShortage {
    /// Returns a `ValueError` that describes the shortage and its remedy.
    pub fn into_error<T>(self) -> Result<T> {
        match self {
            Self::AllNodesForbidden { .. } => {
                fail!(ValueError, "{self}; `strict=False` allows those")
            }
            Self::NoNodeExists { .. } => {
                fail!(ValueError, "{self}; check seed_times and node_times")
            }
        }
    }
}

impl fmt::Display for NegativeShortage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AllNodesForbidden { source } => write!(
                formatter,
                "node {source} has no negative: every candidate is its neighbor or a listed positive"
            ),
            Self::NoNodeExists { source, time } => {
                write!(
                    formatter,
                    "node {source} has no negative: no candidate exists at time {time}"
                )
            }
        }
    }
}
